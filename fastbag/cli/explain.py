"""`fastbag explain`: write a model's importances, SHAP values and partial dependence on a file."""

import numpy as np

from fastbag.cli.explain_files import ExplanationFiles, explained_subject
from fastbag.cli.importances import print_importance
from fastbag.cli.new_rows import FileRows
from fastbag.cli.options import ExplainOptions
from fastbag.cli.printing import Printer
from fastbag.data.columns.column import EMPTY, ID, TEXT
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.names import find_columns
from fastbag.evaluation.new_rows import TRAINING_ROWS, NewRows
from fastbag.explain.importance import ColumnGroups, held_out_importance
from fastbag.explain.importance_result import COLUMNS_SHOWN, Importance
from fastbag.explain.partial_dependence import PartialDependence, make_grids, partial_dependence
from fastbag.explain.shapley import shap_values
from fastbag.kernels.layout import F64, I64
from fastbag.model.file.reading import read_model
from fastbag.parallel.progress import progress_bar, report_nothing
from fastbag.reports.evaluate import evaluate
from fastbag.text import TableColumn, counted, format_numbers

# SHAP values and partial dependence are means, which more rows would only slow down.
_MAX_EXPLAINED_ROWS = 1000
_MAX_SHAP_VALUES = 1 << 25
_MAX_LEVELS = 20  # A panel has room to name this many, which are the most frequent.


def run(options: ExplainOptions) -> None:
    _ExplainCommand(options).run()


class _ExplainCommand:
    """One run of the command. Creating it checks the options, and reads the model and the file."""

    def __init__(self, options: ExplainOptions) -> None:
        self.options, self.printer, self.model = options, Printer(), read_model(options.model)
        self.explained = self.model.outputs.explained(options.explained_class)
        self.together = self._parse_together()
        self.column_groups = ColumnGroups.of(self.model.schema, self.together)
        self.files = ExplanationFiles(options)
        self.file = FileRows.read(self.model, options, needs_target=bool(self.together))
        self._random = np.random.default_rng(options.seed)

    def _parse_together(self) -> dict[str, list[str]]:
        names, groups = self.model.schema.column_names(), {}
        for text in self.options.together or ():
            name, equals, columns = text.partition("=")
            if not (name and equals and columns) or name in groups:
                raise ValueError(f'--together takes NAME=A,B with a new name, not "{text}".')
            groups[name] = find_columns([columns], names, "the model")
        return groups

    def _sample(self, n_rows: int, size: int) -> I64:
        return np.sort(self._random.choice(n_rows, min(size, n_rows), replace=False))

    def _as_training_rows(self) -> NewRows | None:
        """Return the whole file if it holds the training rows, which are scored only as a whole."""
        file, model = self.file, self.model
        if file.y is None or {len(file.rows)} != model.row_bags.row_counts():
            return None
        rows = file.labelled(model, file.features())
        return rows if rows.are_training_rows else None

    def run(self) -> None:
        model, printer, file = self.model, self.printer, self.file
        file.describe(printer)
        is_long = len(file.rows) > self.options.rows
        training = self._as_training_rows() if is_long else None
        if is_long and training is None:
            file = file.take(self._sample(len(file.rows), self.options.rows))
            printer.line(f"Using a random sample of {len(file.rows):,} of them.")
        X = file.features() if training is None else np.asarray(training.X)
        importance = None
        if file.y is None:
            printer.line("There are no importances, since those need the target. See --target.")
        else:
            importance = self._importance(file, training or file.labelled(model, X))
        values_per_row = model.schema.n_columns * model.outputs.n_values
        size = min(_MAX_EXPLAINED_ROWS, self.options.rows, _MAX_SHAP_VALUES // values_per_row + 1)
        X = X[self._sample(len(X), size)]
        shap = self._shap_values(X)
        leading = np.argsort(-np.abs(shap).mean(axis=(0, 2)), kind="stable")
        if importance is not None:
            by_column = importance.mean[self.column_groups.of_column]
            leading = leading[np.argsort(-by_column[leading], kind="stable")]
        curves = self._curves(X, leading)
        printer.files(self.files.write(model, importance, self.explained, X, shap, curves))

    def _importance(self, file: FileRows, rows: NewRows) -> Importance | None:
        """Print and return the importances, or say why there are none."""
        model, printer, n_jobs = self.model, self.printer, self.options.jobs
        if rows.are_training_rows:
            importance = self._out_of_bag_importance(file, rows)
        else:
            report = evaluate(model, rows, file.inputs.new_levels(), n_jobs, report_nothing)
            for note in report.notes:
                printer.line(note)
            with progress_bar(len(file.rows), "row", verbose=True) as progress:
                importance = held_out_importance(model, rows, n_jobs, self.column_groups, progress)
        if importance is not None:
            print_importance(printer, importance)
        return importance

    def _out_of_bag_importance(self, file: FileRows, rows: NewRows) -> Importance | None:
        from fastbag.estimators.explaining import importance_on_training_set  # These load slowly.
        from fastbag.estimators.loading import load

        model, start = self.model, f"{TRAINING_ROWS}, so"
        if rows.in_time:
            self.printer.line(f"{start} there are no importances. For those, use later rows.")
            return None
        estimator = load(self.options.model).set_params(n_jobs=self.options.jobs, verbose=1)
        dataset = Dataset(Features(model.schema, rows.X), model.outputs, np.asarray(file.y))
        try:
            importance = importance_on_training_set(estimator, dataset, self.together)
        except ValueError as error:
            self.printer.line(f"{start} importances can only be measured out of bag. {error}")
            return None
        self.printer.line(f"{start} the importances are measured out of bag.")
        return importance

    def _shap_values(self, X: F64) -> F64:
        """Print and return the (n_rows, n_columns, n_explained) SHAP values."""
        with progress_bar(len(X), "row", verbose=True) as progress:
            shap = shap_values(self.model, X, self.options.jobs, progress)
        shap = shap[:, :, list(self.explained)]
        sizes, names = np.abs(shap).mean(axis=(0, 2)), self.model.schema.column_names()
        order = np.argsort(-sizes, kind="stable")[:COLUMNS_SHOWN]
        subject = explained_subject(self.model.outputs, self.explained)
        meaning = f"how far the column moves the {subject}"
        self.printer.table(f"SHAP values of {counted(len(X), 'row')}", [
            TableColumn("column", [names[position] for position in order]),
            TableColumn("mean absolute value", format_numbers(sizes[order]), meaning),
        ])  # fmt: skip
        return shap

    def _curves(self, X: F64, leading: I64) -> list[PartialDependence]:
        """Return the partial dependence on the first few columns that have any values."""
        model, options, schema = self.model, self.options, self.model.schema
        has_values = np.isfinite(X).sum(axis=0) > 0
        usable = [k for k in leading if has_values[k] and schema.column(k).kind not in (ID, EMPTY)]
        curves, positions = [], usable[: options.top]
        with progress_bar(len(positions) * len(X), "row", verbose=True) as progress:
            for position in positions:
                resolution = _MAX_LEVELS if schema.column(position).kind == TEXT else None
                grids = make_grids(schema, X, [position], [None], resolution)
                curve = partial_dependence(
                    model, X, [position], grids, options.jobs,
                    target=options.explained_class, report=progress,
                )  # fmt: skip
                curves.append(curve)
        return curves
