"""The commands and their options. Each imports its work only when it runs, to keep --help quick."""

import functools
import gc
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from fastbag import __version__
from fastbag.cli.printing import Printer

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
_TABLE = "A table: delimited text, which may be gzipped, .xlsx or Parquet."


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Target = Annotated[
    str | None,
    _option("The column to predict, by name or position from 0. Default: the last.", "COLUMN"),
]
Drop = Annotated[list[str] | None, _option("Columns to leave out, separated by commas.", "COLUMNS")]
Categorical = Annotated[list[str] | None, _option("Columns to read as categories.", "COLUMNS")]
Task = Annotated[
    Literal["regression", "classification"] | None,
    _option("Default: classification if the target is text or has two values."),
]
Header = Annotated[
    bool | None,
    _option(
        "Whether the table begins with names. Default: detected.", None, "--header/--no-header"
    ),
]
Encoding = Annotated[str | None, _option("Needed if it is not Unicode or Windows-1252.", "NAME")]
Decimal = Annotated[str | None, _option("The decimal mark, where it is ambiguous.", "MARK")]
Separator = Annotated[
    str | None, _option("One character, tab or space. Default: detected.", "MARK")
]
Skip = Annotated[
    int, Option(help="Lines to skip at the top.", metavar="N", min=0, show_default=False)
]
Missing = Annotated[
    list[str] | None, _option("More cells that are missing, such as -999.", "TEXTS")
]
DateFormat = Annotated[str | None, _option("How dates are written, such as %d/%m/%Y.", "PATTERN")]
Seed = Annotated[
    int, Option(help="Seeds the bags and the splits.", metavar="N", min=0, max=2**32 - 1)
]
Intervals = Annotated[bool, _option("Let the saved model give intervals.", None, "--intervals")]
Saved = Annotated[Path, _option("The model file to write.", "MODEL")]
Group = Annotated[str | None, _option("Draw whole groups of related rows.", "COLUMN")]
Trees = Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="The number of trees.")]
Splitting = Annotated[
    str | None,
    _option(
        "5 (folds), oob, holdout:0.3, time:3 or group:COLUMN. Default: to suit the rows.", "HOW"
    ),
]
SplitCopies = Annotated[
    bool, _option("Let duplicate rows fall on both sides of a split.", None, "--split-copies")
]
OrderBy = Annotated[str | None, _option("Sort the rows first, for time and holdout.", "COLUMN")]
Scoring = Annotated[
    str | None,
    _option("A scikit-learn scorer. Default: neg_mean_squared_error or neg_brier_score.", "NAME"),
]
Jobs = Annotated[int | None, _option("Threads. Default: all cores.", "N")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastbag {__version__}")
        raise typer.Exit


@app.callback()
def fastbag(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact random forests, fast."""


@app.command()
def sweep(
    file: Annotated[Path | None, Argument(help=_TABLE)] = None,
    dataset: Annotated[
        Literal["wine", "line"] | None, _option("A built-in problem. Default: wine.")
    ] = None,
    target: Target = None,
    drop: Drop = None,
    categorical: Categorical = None,
    task: Task = None,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    separator: Separator = None,
    skip: Skip = 0,
    missing: Missing = None,
    date_format: DateFormat = None,
    trees: Annotated[
        str | None, _option("Every count up to N, or a list such as 10,50,200. Default: 100.", "N")
    ] = None,
    depths: Annotated[str | None, _option("Default for a file: 1,5,12,none.", "LIST")] = None,
    grid: Annotated[
        list[str] | None, _option("Values of another forest parameter. Repeatable.", "NAME=V1,V2")
    ] = None,
    cv: Splitting = None,
    split_copies: SplitCopies = False,
    order_by: OrderBy = None,
    scoring: Scoring = None,
    seed: Seed = 0,
    seeds: Annotated[int, Option(help="Average over this many seeds.", metavar="N", min=1)] = 1,
    jobs: Jobs = None,
    out: Annotated[Path | None, _option("Default: a folder in ./fastbag-results.", "DIR")] = None,
    dask: Annotated[str | None, _option("Run on the cluster of this scheduler.", "ADDRESS")] = None,
    save: Annotated[
        Path | None, _option("Refit the best setting on all rows, and save it.", "MODEL")
    ] = None,
    intervals: Intervals = False,
    as_json: Annotated[bool, _option("Print only one JSON object.", None, "--json")] = False,
) -> None:
    """Find the best settings for a forest. Run it again to resume."""
    from fastbag.cli.sweep import SweepOptions, run
    from fastbag.data.problem import ColumnRoles
    from fastbag.data.tables.source import TableSource

    spelling = (header, encoding, decimal, separator, skip, missing or (), date_format)
    source = TableSource(file, *spelling) if file else None
    roles = ColumnRoles(target, drop or (), categorical or (), task, order_by=order_by)
    request = SweepOptions(
        source, dataset, roles, trees, depths, grid or (), cv, split_copies, scoring, seed, seeds,
        jobs, out, dask, save, intervals, as_json,
    )  # fmt: skip
    run(request)


@app.command()
def fit(
    file: Annotated[Path, Argument(help=_TABLE)],
    save: Saved,
    target: Target = None,
    intervals: Intervals = False,
    drop: Drop = None,
    categorical: Categorical = None,
    task: Task = None,
    group: Group = None,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    separator: Separator = None,
    skip: Skip = 0,
    missing: Missing = None,
    date_format: DateFormat = None,
    trees: Trees = 100,
    depth: Annotated[str, Option(metavar="N", help="The greatest depth.")] = "none",
    assignments: Annotated[
        list[str] | None, _option("Another forest parameter. Repeatable.", "NAME=VALUE", "--set")
    ] = None,
    cv: Splitting = None,
    split_copies: SplitCopies = False,
    order_by: OrderBy = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Fit a forest, save it, score it, and show which columns matter."""
    from fastbag.cli.fit import FitOptions, run
    from fastbag.data.problem import ColumnRoles
    from fastbag.data.tables.source import TableSource

    source = TableSource(
        file, header, encoding, decimal, separator, skip, missing or (), date_format
    )
    roles = ColumnRoles(target, drop or (), categorical or (), task, group, order_by)
    request = FitOptions(
        save, intervals, trees, depth, assignments or (), cv, split_copies, seed, jobs
    )
    run(source, roles, request)


@app.command()
def tune(
    file: Annotated[Path, Argument(help=_TABLE)],
    save: Saved,
    target: Target = None,
    intervals: Intervals = False,
    drop: Drop = None,
    categorical: Categorical = None,
    task: Task = None,
    group: Group = None,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    separator: Separator = None,
    skip: Skip = 0,
    missing: Missing = None,
    date_format: DateFormat = None,
    trees: Trees = 100,
    cv: Splitting = None,
    order_by: OrderBy = None,
    scoring: Scoring = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Fit a forest that tunes itself, save it, and compare it with a default one."""
    from fastbag.cli.tune import TuneOptions, run
    from fastbag.data.problem import ColumnRoles
    from fastbag.data.tables.source import TableSource

    source = TableSource(
        file, header, encoding, decimal, separator, skip, missing or (), date_format
    )
    roles = ColumnRoles(target, drop or (), categorical or (), task, group, order_by)
    run(source, roles, TuneOptions(save, intervals, trees, cv, scoring, seed, jobs))


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A saved model.")],
    file: Annotated[Path, Argument(help=_TABLE)],
    out: Annotated[
        Path | None,
        _option("A CSV or .parquet file. Default: standard output.", "OUT", "-o", "--out"),
    ] = None,
    keep: Annotated[list[str] | None, _option("Columns to copy to the output.", "COLUMNS")] = None,
    proba: Annotated[bool, _option("Add the probability of each class.", None, "--proba")] = False,
    interval: Annotated[
        float | None, _option("Add bounds with this coverage, such as 0.9.", "SHARE")
    ] = None,
    explain: Annotated[
        bool, _option("Add each column's contribution to the prediction.", None, "--explain")
    ] = False,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    separator: Separator = None,
    skip: Skip = 0,
    missing: Missing = None,
    date_format: DateFormat = None,
    jobs: Jobs = None,
) -> None:
    """Predict each row of a table. Columns are matched by name."""
    from fastbag.cli.predict import PredictOptions, run
    from fastbag.data.tables.source import TableSource

    source = TableSource(
        file, header, encoding, decimal, separator, skip, missing or (), date_format
    )
    run(model, source, out, PredictOptions(keep or (), proba, interval, explain, jobs))


@app.command()
def export(
    model: Annotated[Path, Argument(help="A saved model.")],
    out: Annotated[Path, _option("The ONNX file to write.", "OUT", "-o", "--out")],
) -> None:
    """Write a model as ONNX, from raw columns to prediction."""
    from fastbag.cli.export import run

    run(model, out)


@contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """Turn the signals that end a process into an exit, so that unfinished files are removed."""
    ending = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    unclaimed = [
        number for number in ending if is_main and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in unclaimed:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in unclaimed:
            signal.signal(number, signal.SIG_DFL)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake gives one line and a non-zero exit."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A name that the terminal cannot show is no error.
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    printer = Printer(stderr=True)
    with warnings.catch_warnings(), _unwinding_when_terminated():
        say_once = functools.cache(printer.say)  # Several fits may have the same to say.
        warnings.showwarning = lambda message, *_, **__: say_once(f"Note: {message}")
        try:
            status = app(list(arguments) or ["--help"], prog_name="fastbag", standalone_mode=False)
        except (typer.TyperException, ValueError, OSError, MemoryError, ImportError) as error:
            cause = error.format_message() if hasattr(error, "format_message") else str(error)
            printer.say(f"Error: {' '.join(cause.split()) or type(error).__name__}")
            status = 2
    sys.exit(status or 0)


def run_as_process(arguments: Sequence[str] | None = None) -> None:
    """Run a command in a process of its own, where the garbage collector is ours to set.

    Searching imported code for garbage would take a third of a short run, partly at exit.
    """
    gc.set_threshold(100_000)
    try:
        main(arguments)
    finally:
        gc.freeze()
