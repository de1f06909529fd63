"""`fastbag sweep`: grid-search an ensemble of trees with `SweepCV`, and report the results."""

import json
from dataclasses import replace

import numpy as np
import polars as pl

from fastbag import datasets
from fastbag.cli import assessment, hyperparameters, sweep_output
from fastbag.cli.cluster import dask_backend
from fastbag.cli.interruption import reporting_interruption
from fastbag.cli.options import SweepOptions
from fastbag.cli.output_folder import CHECKPOINT
from fastbag.cli.printing import Printer
from fastbag.cli.saving import check_intervals, check_saving, save_model
from fastbag.cli.sweep_files import SweepFiles
from fastbag.cli.validation import Validation, groups_for_search
from fastbag.data.problem import ColumnRoles, Problem, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.estimators.base import update_model
from fastbag.estimators.fitting import fit_training_set
from fastbag.model.fit_records import ValidationScores
from fastbag.parallel.threads import resolve_n_jobs
from fastbag.studies.bias_variance import bias_variance
from fastbag.studies.decomposition import BiasVariance
from fastbag.sweep.grid import check_sweep_size
from fastbag.sweep.search import SweepCV
from fastbag.sweep.wrappers import configure
from fastbag.text import counted

_CLEAR_MARGIN = 3  # In standard errors.

# The defaults of --trees, --depths and --cv for each built-in dataset, and (None) for a file.
_DEFAULTS = {
    "wine": ("100", "1,5,12", "holdout:0.3"),
    "line": ("20", "1,5", "holdout:0.3"),
    None: ("100", "1,5,12,none", None),
}


def run(options: SweepOptions) -> None:
    sweep = _SweepCommand(options)
    with dask_backend(options.dask):
        sweep.run_search()
    sweep.report_and_save()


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
        self.forest = hyperparameters.new_forest(self.problem, options.seed, options.family)
        if built_in:
            self.forest.set_params(max_samples=0.5)
        grid = hyperparameters.parse_grid(options, [self.forest], default_trees, default_depths)
        # This lets `--grid derive=none` resume a sweep that ran without calendar features.
        if len(grid.get("derive", ())) == 1:
            self.forest.set_params(derive=grid.pop("derive")[0])
        if any(isinstance(value, str) for value in grid.get("threshold", ())):
            raise ValueError("--grid threshold takes numbers. fit and tune take a scorer's name.")
        self.data = validation.split(self.problem, options.seed, otherwise="folds")
        splits = self.data.splits

        self.n_candidates, n_fits = hyperparameters.check_grid(self.forest, grid, self.data.dataset)
        self.n_fits = n_fits * options.seeds * max(len(splits.pairs), 1)
        check_sweep_size(self.n_candidates, options.seeds)
        bootstraps = grid.get("bootstrap", [self.forest.bootstrap])
        has_subsamples = None not in grid.get("max_samples", [self.forest.max_samples])
        if splits.out_of_bag and not (all(bootstraps) or has_subsamples):
            raise ValueError("--cv oob needs --grid bootstrap=true.")
        check_intervals(options.intervals, bootstraps)
        self.files = SweepFiles(options)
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

    def run_search(self) -> None:
        """Score every candidate, reusing any checkpoint."""
        problem, search, printer = self.problem, self.search, self.printer
        groups = groups_for_search(problem, self.data)
        self.files.claim_folder(problem, search, groups)
        printer.describe(problem)
        self.data.warn_of_id_columns()
        work = f"{counted(self.n_candidates, 'candidate')} from {counted(self.n_fits, 'fit')}"
        printer.line(f"{work}, scored on {self.data.splits.description}.")
        # Setting these any earlier would change the fingerprint that existing folders have.
        # With NaN as the error score, a candidate that the scorer rejects is ranked last.
        folder, race = self.files.folder, self.options.race
        search.set_params(checkpoint=folder.path / CHECKPOINT, choose="settings")
        search.set_params(error_score=np.nan, race=race)
        with reporting_interruption(folder, search.param_grid, printer):
            search.fit(problem.X, problem.y, groups=groups)
        if not np.isfinite(search.best_score_):
            raise ValueError(f"{search.scoring} is undefined for every setting on these splits.")
        if search.n_fits_ < self.n_fits:
            printer.line(
                f"Some settings give the same trees, so that took only {search.n_fits_:,}."
            )
        printer.reused_fits(search.n_resumed_, search.n_fits_)
        # The best of several seeds is only luck, so the model keeps the seed of --seed.
        search.best_params_ = {k: v for k, v in search.best_params_.items() if k != "random_state"}

    def report_and_save(self) -> None:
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
        threshold = getattr(best, "threshold", None)
        report = sweep_output.as_json(self.problem, self.search, summary, self.baseline)
        report |= sweep_output.report_best_setting(printer, data, held_out, threshold)

        files = self.files.write_results(self.search, summary, self.problem.target)
        if options.dataset == "line":
            files["steps"] = self.files.write_steps_plot(self.search, summary, data)
        if options.bias_variance:
            report["bias_variance"] = records = self._bias_variance()
            printer.table("Bias and variance, with a third of the rows", records.table_columns())
            files |= self.files.write_bias_variance(records, self.search, self.problem.target)
        files["manifest"] = self.files.finish(files.values())
        if options.save:
            if options.intervals:
                best.set_params(quantiles=True)
            fit_training_set(best, data.training_set(draw_groups))
            if recalibrate and held_out:
                assessment.calibrate_intervals(best, held_out)
            if held_out:
                assessment.record_scores(best, data, held_out.predictions)
            else:
                scores = {self.measure.scoring: float(self.search.best_score_)}
                update_model(best, validation=ValidationScores(data.splits.description, scores, {}))
            save_model(best, options.save)
            files["model"] = options.save
        printer.files(files)
        if options.as_json:
            print(json.dumps(report | {"files": {name: str(path) for name, path in files.items()}}))

    def _bias_variance(self) -> BiasVariance:
        options, problem = self.options, self.problem
        return bias_variance(
            self.forest, self.search.param_grid, problem.X, problem.y, groups=problem.groups,
            n_jobs=options.jobs, verbose=not options.as_json, random_state=options.seed,
        )  # fmt: skip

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
