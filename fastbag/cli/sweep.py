"""`fastbag sweep`: grid-search a random forest with `SweepCV`, and report the results."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl

from fastbag import datasets
from fastbag.cli import assessment, hyperparameters, sweep_files, sweep_output
from fastbag.cli.options import SweepOptions
from fastbag.cli.printing import Printer
from fastbag.cli.saving import check_intervals, check_saving, save_model
from fastbag.cli.validation import SplitDataset, Validation
from fastbag.data.problem import ColumnRoles, Problem, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.estimators.fitting import fit_training_set
from fastbag.estimators.forests import ForestEnsemble
from fastbag.kernels.layout import Array
from fastbag.parallel.threads import resolve_n_jobs
from fastbag.sweep.grid import check_sweep_size
from fastbag.sweep.search import SweepCV
from fastbag.sweep.wrappers import configure
from fastbag.text import counted

_CONNECT_SECONDS = 10
_CLEAR_MARGIN = 3  # In standard errors.

# The defaults of --trees, --depths and --cv for each built-in dataset, and (None) for a file.
_DEFAULTS = {
    "wine": ("100", "1,5,12", "holdout:0.3"),
    "line": ("20", "1,5", "holdout:0.3"),
    None: ("100", "1,5,12,none", None),
}


def run(options: SweepOptions) -> None:
    sweep = _SweepCommand(options)
    with _dask_backend(options.dask):
        folder = sweep.run_search()
    sweep.report_and_save(folder)


class _SweepCommand:
    """The steps of one `fastbag sweep`, and the state that they share."""

    def __init__(self, options: SweepOptions) -> None:
        """Read the data and check every option, so that mistakes are found before any fit."""
        if options.file and options.dataset:
            raise ValueError("Give a FILE or --dataset, not both.")
        self.options = options
        self.printer = Printer(quiet=options.as_json)
        built_in = None if options.file else options.dataset or "wine"
        default_trees, default_depths, default_cv = _DEFAULTS[built_in]
        roles = options.column_roles()
        validation = Validation.parse(options.cv or default_cv, roles, options.split_copies)
        resolve_n_jobs(options.jobs)  # This raises for an invalid --jobs.

        self.problem = _load_problem(options, validation.with_group(roles))
        self.forest = hyperparameters.new_forest(self.problem, options.seed)
        if built_in:
            self.forest.set_params(max_samples=0.5)
        grid = _build_grid(options, self.forest, default_trees, default_depths)
        self.data = validation.split(self.problem, options.seed, otherwise="folds")
        splits = self.data.splits

        self.n_candidates, n_fits = hyperparameters.check_grid(self.forest, grid, self.data.dataset)
        self.n_fits = n_fits * options.seeds * max(len(splits.pairs), 1)
        check_sweep_size(self.n_candidates, options.seeds)
        if splits.out_of_bag and False in grid.get("bootstrap", ()):
            raise ValueError("--cv oob needs bootstrap=true.")
        check_intervals(options.intervals, grid.get("bootstrap", ()))
        sweep_files.check_model_path(options.save, options.out)
        check_saving(options, self.problem)

        if options.intervals and splits.groups is not None:
            # This makes `SweepCV` draw whole groups, as the saved model will.
            self.forest.set_params(quantiles=True)
        self.measure = hyperparameters.parse_scoring(options.scoring, self.problem)
        self.baseline = assessment.baseline_score(self.forest, self.data, self.measure.scoring)
        self.search = SweepCV(
            self.forest, grid, scoring=self.measure.scoring, cv=splits.pairs or "oob", refit=False,
            n_jobs=options.jobs, verbose=not options.as_json, error_score="raise",
            n_seeds=options.seeds,
        )  # fmt: skip

    def run_search(self) -> Path:
        """Score every candidate, reusing any checkpoint. Return the folder for the results."""
        problem, search, printer = self.problem, self.search, self.printer
        groups = _groups_for_search(problem, self.data)
        folder = sweep_files.claim_folder(self.options, problem, search, groups)
        printer.describe(problem)
        self.data.warn_of_id_columns()
        work = f"{counted(self.n_candidates, 'candidate')} from {counted(self.n_fits, 'fit')}"
        printer.line(f"{work}, scored on {self.data.splits.description}.")
        # Setting these any earlier would change the fingerprint that existing folders have.
        # With NaN as the error score, a candidate that the scorer rejects is ranked last.
        checkpoint = folder / sweep_files.CHECKPOINT
        search.set_params(checkpoint=checkpoint, choose="settings", error_score=np.nan)
        search.fit(problem.X, problem.y, groups=groups)
        if not np.isfinite(search.best_score_):
            raise ValueError(f"{search.scoring} is undefined for every setting on these splits.")
        if search.n_resumed_:
            printer.line(f"Reused {counted(search.n_resumed_, 'fit')} from an earlier run.")
        # The best of several seeds is only luck, so the model keeps the seed of --seed.
        search.best_params_ = {k: v for k, v in search.best_params_.items() if k != "random_state"}
        return folder

    def report_and_save(self, folder: Path) -> None:
        """Print the results, write the files, and save the best model if that was asked for."""
        options, data, printer = self.options, self.data, self.printer
        summary = self.search.summary()
        sweep_output.print_settings(printer, summary, self.measure, data, self.baseline)
        best = configure(self.forest, self.search.best_params_ | {"n_jobs": options.jobs})
        draw_groups = data.splits.out_of_bag or options.intervals

        # For rows in time order, intervals calibrated out of bag would be far too narrow.
        recalibrate = options.intervals and data.splits.in_time
        held_out = None
        if recalibrate or not self._clearly_beats_baseline():
            held_out = assessment.cross_validate(
                best, data, draw_groups=draw_groups, intervals=recalibrate
            )
        report = sweep_output.as_json(self.problem, self.search, summary, self.baseline)
        report |= sweep_output.report_best_setting(printer, data, held_out)

        files = sweep_files.write_results(folder, self.search, summary, self.problem.target)
        if options.dataset == "line":
            files["steps"] = sweep_files.write_steps_plot(folder, self.search, summary, data)
        if options.save:
            if options.intervals:
                best.set_params(quantiles=True)
            fit_training_set(best, data.training_set(draw_groups))
            if recalibrate and held_out:
                assessment.calibrate_intervals(best, held_out)
            save_model(best, options.save)
            files["model"] = options.save
        printer.line()
        for name, path in files.items():
            printer.line(f"{name.capitalize() + ':':10}{path}")
        if options.as_json:
            print(json.dumps(report | {"files": {name: str(path) for name, path in files.items()}}))

    def _clearly_beats_baseline(self) -> bool:
        """Return whether a regression beats the baseline by so much that no test is needed.

        The test would fit the best setting on every split again. A mean squared error on n
        independent rows has a relative standard error of about sqrt(2 / n).
        """
        dataset, splits = self.data.dataset, self.data.splits
        if dataset.outputs.classes or self.measure.scoring != "neg_mean_squared_error":
            return False
        n_independent = len(np.unique(splits.clusters(splits.test_rows(dataset.n_rows))))
        margin = _CLEAR_MARGIN * np.sqrt(2 / n_independent)
        return bool(self.search.best_score_ > self.baseline * (1 - margin))


def _load_problem(options: SweepOptions, roles: ColumnRoles) -> Problem:
    if options.file:
        return read_problem(options.table_source(options.file), roles)
    if options.dataset != "line":
        wine = read_problem(TableSource(datasets.RED_WINE, encoding="utf-8", separator=";"), roles)
        return replace(wine, may_be_classes=False)
    if roles != ColumnRoles():
        raise ValueError("--dataset line has only x and y, and takes no options about columns.")
    X, y = datasets.make_line(np.random.RandomState(1))
    return Problem.regression("the line problem", pl.DataFrame({"x": X[:, 0]}), y, "y")


def _build_grid(
    options: SweepOptions, forest: ForestEnsemble, default_trees: str, default_depths: str
) -> dict[str, list[Any]]:
    """Return the parameter grid. A single value of `derive` is set on `forest` instead."""
    extra = hyperparameters.parse_assignments(options.grid or (), forest, "--grid")
    for name, option in (("max_depth", options.depths), ("n_estimators", options.trees)):
        if option and name in extra:
            raise ValueError(f"{name} is set twice: by --grid and by its own option.")
    # This lets `--grid derive=none` resume a sweep that ran without calendar features.
    if len(extra.get("derive", ())) == 1:
        forest.set_params(derive=extra.pop("derive")[0])
    grid = {
        "max_depth": hyperparameters.parse_values(options.depths or default_depths),
        "n_estimators": hyperparameters.parse_trees(options.trees or default_trees),
        **extra,
    }
    if all(isinstance(count, int) for count in grid["n_estimators"]):
        grid["n_estimators"].sort()
    return grid


def _groups_for_search(problem: Problem, data: SplitDataset) -> Array | None:
    """Return the `groups` to pass to `SweepCV`.

    They divide the rows as `data.splits.groups` does. But checkpoints are named after the labels,
    so groups that come only from the file, or only from duplicates, keep their original labels.
    """
    if data.splits.groups is None:
        # Out of bag, a group for each row stops `SweepCV` from grouping duplicates itself.
        return np.arange(data.dataset.n_rows) if data.splits.out_of_bag else None
    if problem.groups is None:
        return data.duplicates
    return problem.groups if data.duplicates is None else data.splits.groups


@contextmanager
def _dask_backend(address: str | None) -> Iterator[None]:
    """Send joblib's work to the Dask scheduler at this address, if there is one."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--dask needs fastbag's dask extra: pip install '.[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except OSError:
        raise ConnectionError(f"No Dask scheduler answers at {address}.") from None
    with client, joblib.parallel_config(backend="dask"):
        yield
