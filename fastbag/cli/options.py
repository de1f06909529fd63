"""The options of each command, as dataclasses whose fields Typer turns into arguments and flags.

Options that several commands share are declared once, in a base class. `fastbag --help` imports
this module, so it must import nothing that loads slowly.
"""

# ruff: noqa: RUF009
# As in any Typer command, a default declares the option, and Typer always passes the real value.

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from fastbag.data.problem import ColumnRoles
    from fastbag.data.tables.source import TableSource

ARGUMENTS: ContextVar[Sequence[str]] = ContextVar("arguments", default=())  # As they were typed.


def _option(metavar: str | None, help: str, *names: str, default: Any = None, **limits: Any) -> Any:
    """Declare an option. A `default` of `...` makes it required."""
    return Option(default, *names, help=help, metavar=metavar, **limits)


def _flag(name: str, help: str, default: bool | None = False) -> Any:
    return Option(default, name, help=help, show_default=False)


_FILE_HELP = "A table: delimited text (which may be gzipped), .xlsx or Parquet."
_CV_HELP = (
    "A number of folds, repeated folds such as 5x3, oob (out of bag), holdout:0.3, time:3 or "
    "group:COLUMN."
)
_SCORING = _option(
    "NAME", "A scikit-learn scorer. Default: neg_mean_squared_error or neg_brier_score."
)
_SPLIT_COPIES = _flag("--split-copies", "Allow duplicate rows on both sides of a train/test split.")
_MODEL = Argument(help="A saved model.")
_JSON = _flag("--json", "Print only one JSON object.")
_PLOT_FORMAT = _option(None, "The file format of the plots.", default="png")
_OTHER_THRESHOLD = _option(
    "P", "Predict the second of two classes from this probability. Default: the model's own rule."
)
_CLASS = _option("LABEL", "The class to explain. Default: the second of two.", "--class")
_JOBS = _option("N", "The number of threads. Default: all cores.")
_SEED = _option("N", "The random seed.", default=0, min=0, max=2**32 - 1)


@dataclass(frozen=True)
class ReadingOptions:
    """How to read a table file. Each field is passed to the `TableSource` field of its name."""

    header: bool | None = _flag(
        "--header/--no-header",
        "Whether the table has column names. Default: detected.",
        default=None,
    )
    encoding: str | None = _option("NAME", "The encoding, if it is not Unicode or Windows-1252.")
    decimal: str | None = _option("MARK", "The decimal mark, if it is ambiguous.")
    separator: str | None = _option("MARK", "One character, tab or space. Default: detected.")
    skip: int = _option("N", "The number of lines to skip at the top.", default=0, min=0)
    missing: list[str] | None = _option("TEXTS", "More markers of missing values, such as -999.")
    date_format: str | None = _option("PATTERN", "How dates are written, such as %d/%m/%Y.")

    def table_source(self, path: Path) -> "TableSource":
        from fastbag.data.tables.source import TableSource

        values = {field.name: getattr(self, field.name) for field in fields(ReadingOptions)}
        values["missing"] = self.missing or ()
        return TableSource(path, **values)


@dataclass(frozen=True)
class TrainingOptions:
    """The options that `sweep`, `fit` and `tune` share."""

    target: str | None = _option(
        "COLUMN", "The column to predict, by name or position from 0. Default: the last."
    )
    drop: list[str] | None = _option("COLUMNS", "Columns to leave out, separated by commas.")
    categorical: list[str] | None = _option("COLUMNS", "Columns to read as categories.")
    task: Literal["regression", "classification"] | None = _option(
        None, "Default: classification if the target is text or has two values."
    )
    cv: str | None = _option(
        "HOW",
        f"{_CV_HELP} Default: time order if the rows follow a date column, else 5 folds for sweep "
        "and oob for fit and tune.",
    )
    order_by: str | None = _option("COLUMN", "Sort the rows by this, for --cv time or holdout.")
    intervals: bool = _flag("--intervals", "Let the saved model give prediction intervals.")
    seed: int = _SEED
    jobs: int | None = _JOBS

    def column_roles(self, group: str | None = None) -> "ColumnRoles":
        from fastbag.data.problem import ColumnRoles

        return ColumnRoles(
            target=self.target,
            drop=self.drop or (),
            categorical=self.categorical or (),
            task=self.task,
            group=group,
            order_by=self.order_by,
        )


@dataclass(frozen=True)
class GridOptions:
    """The options that `sweep` and `study` share."""

    trees: str | None = _option(
        "N", "Try 1 to N trees, or a list such as 10,50,200. Default: to 100."
    )
    depths: str | None = _option("LIST", "The maximum depths. Default for a file: 1,5,12,none.")
    grid: list[str] | None = _option("NAME=V1,V2", "Values of another parameter. Repeatable.")
    split_copies: bool = _SPLIT_COPIES
    seeds: int = _option("N", "Average the scores over this many seeds.", default=1, min=1)
    out: Path | None = _option("DIR", "The folder for results. Default: one in ./fastbag-results.")
    plot_format: Literal["png", "pdf", "svg"] = _PLOT_FORMAT
    dask: str | None = _option("ADDRESS", "Run on the cluster of this Dask scheduler.")
    as_json: bool = _JSON


@dataclass(frozen=True)
class SweepOptions(ReadingOptions, GridOptions, TrainingOptions):
    file: Path | None = Argument(None, help=_FILE_HELP)
    dataset: Literal["wine", "line"] | None = _option(None, "Built-in data to use. Default: wine.")
    family: Literal["bagging", "forest", "extra"] = _option(
        None, "Bagged trees, a random forest or extra trees.", default="forest"
    )
    scoring: str | None = _SCORING
    race: bool = _flag("--race", "Drop the settings that are behind after a few trees.")
    bias_variance: bool = _flag("--bias-variance", "Also split the error into bias and variance.")
    save: Path | None = _option("MODEL", "Refit the best setting on all rows, and save it here.")


@dataclass(frozen=True)
class StudyOptions(ReadingOptions, GridOptions):
    files: list[Path] = Argument(help="Tables: delimited text, .xlsx or Parquet.")
    family: str = _option(
        "LIST", "Any of bagging, forest and extra (trees).", default="bagging,forest,extra"
    )
    target: list[str] | None = _option(
        "[TABLE=]COLUMN", "The column to predict, in all tables or in one. Default: the last."
    )
    task: list[str] | None = _option(
        "[TABLE=]TASK",
        "regression or classification. Default: the latter for text or for two values.",
    )
    cv: str | None = _option(
        "HOW", f"{_CV_HELP} Default: time order if the rows follow a date column, else 5 folds."
    )
    scoring: str | None = _option(
        "NAMES", "scikit-learn scorers. The first that is for a table's task ranks its settings."
    )
    seed: int = _SEED
    jobs: int | None = _JOBS


@dataclass(frozen=True)
class SingleModelOptions(ReadingOptions, TrainingOptions):
    """The options that `fit` and `tune` share."""

    file: Path = Argument(help=_FILE_HELP)
    save: Path = _option("MODEL", "The model file to write.", default=...)
    group: str | None = _option("COLUMN", "Keep rows with equal values together in bags and folds.")
    trees: int = _option("N", "The number of trees.", default=100, min=1, max=1_000_000)
    threshold: str | None = _option(
        "P|NAME",
        "Predict the second of two classes from this probability, or from the one that is best by "
        "a scorer such as f1.",
    )


@dataclass(frozen=True)
class FitOptions(SingleModelOptions):
    depth: str = _option("N", "The maximum depth of a tree.", default="none")
    assignments: list[str] | None = _option("NAME=VALUE", "Another parameter. Repeatable.", "--set")
    split_copies: bool = _SPLIT_COPIES


@dataclass(frozen=True)
class TuneOptions(SingleModelOptions):
    scoring: str | None = _SCORING
    no_boosting: bool = _flag("--no-boosting", "Tune a forest alone, which is smaller and faster.")
    no_set_splits: bool = _flag("--no-set-splits", "Split text columns only on thresholds.")


@dataclass(frozen=True)
class PredictOptions(ReadingOptions):
    model: Path = _MODEL
    file: Path = Argument(help=_FILE_HELP)
    out: Path | None = _option("OUT", "A CSV or .parquet file. Default: stdout.", "-o", "--out")
    keep: list[str] | None = _option("COLUMNS", "Columns to copy to the output.")
    proba: bool = _flag("--proba", "Add the probability of each class.")
    interval: float | None = _option("COVERAGE", "Add a prediction interval, such as 0.9 for 90%.")
    explain: bool = _flag("--explain", "Add each column's contribution (its SHAP value).")
    explained_class: str | None = _CLASS
    threshold: float | None = _OTHER_THRESHOLD
    jobs: int | None = _JOBS


@dataclass(frozen=True)
class NewRowsOptions(ReadingOptions):
    """The options that `score` and `explain` share."""

    model: Path = _MODEL
    file: Path = Argument(help=_FILE_HELP)
    target: list[str] | None = _option("COLUMN", "The true values. Default: as in training.")
    group: str | None = _option("COLUMN", "Rows with equal values count as one in standard errors.")
    jobs: int | None = _JOBS


@dataclass(frozen=True)
class ScoreOptions(NewRowsOptions):
    threshold: float | None = _OTHER_THRESHOLD
    interval: float | None = _option("COVERAGE", "The intervals' coverage. Default: 0.9.")
    plot: Path | None = _option("IMAGE", "Also draw the plots, in a .png, .pdf or .svg file.")
    as_json: bool = _JSON


@dataclass(frozen=True)
class ExplainOptions(NewRowsOptions):
    out: Path | None = _option("DIR", "The folder for results. Default: one in ./fastbag-results.")
    explained_class: str | None = _CLASS
    together: list[str] | None = _option(
        "NAME=A,B", "Measure the importance of these columns as one. Repeatable."
    )
    top: int = _option("N", "How many columns get a curve.", default=6, min=1, max=60)
    rows: int = _option("N", "Use a sample of at most this many.", default=20_000, min=2)
    seed: int = _SEED
    plot_format: Literal["png", "pdf", "svg"] = _PLOT_FORMAT


@dataclass(frozen=True)
class InfoOptions:
    model: Path = _MODEL
    as_json: bool = _JSON


@dataclass(frozen=True)
class ExportOptions:
    model: Path = _MODEL
    out: Path = _option("OUT", "The ONNX file to write.", "-o", "--out", default=...)
    threshold: float | None = _OTHER_THRESHOLD
