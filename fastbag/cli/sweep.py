"""`fastbag sweep`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl

from fastbag import datasets
from fastbag.cli import assessment
from fastbag.cli.fit import check_intervals, check_saving
from fastbag.cli.printing import Printer
from fastbag.cli.settings import (
    check_grid,
    forest_for,
    measure_for,
    parse_assignments,
    parse_trees,
    parse_values,
)
from fastbag.cli.sweep_output import (
    FITS,
    as_json,
    check_apart,
    claim_folder,
    print_classes,
    print_settings,
    write_files,
)
from fastbag.cli.validation import SplitTable, Validation, note_id_columns
from fastbag.data.columns.column import Column
from fastbag.data.problem import ColumnRoles, Problem, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.estimators.fitting import fit_training_set
from fastbag.evaluation.baselines import compare_with_baseline
from fastbag.evaluation.splits import ValidationSplits
from fastbag.parallel.threads import count_jobs
from fastbag.plots.setting import Measure
from fastbag.sweep.plan import check_seeds
from fastbag.sweep.search import SweepCV
from fastbag.sweep.wrappers import configure
from fastbag.text import counted
from fastbag.training.training_set import TrainingSet

_CONNECT_SECONDS = 10
_FAR = 3  # Standard errors.

# Trees, depths and validation when the options are silent.
_DEFAULTS = {
    "wine": ("100", "1,5,12", "holdout:0.3"),
    "line": ("20", "1,5", "holdout:0.3"),
    None: ("100", "1,5,12,none", None),
}


@dataclass(frozen=True)
class SweepOptions:
    source: TableSource | None
    dataset: str | None
    roles: ColumnRoles
    trees: str | None
    depths: str | None
    grid: Sequence[str]
    cv: str | None
    split_copies: bool
    scoring: str | None
    seed: int
    seeds: int
    jobs: int | None
    out: Path | None
    dask: str | None
    save: Path | None
    intervals: bool
    as_json: bool


def run(request: SweepOptions) -> None:
    printer = Printer(quiet=request.as_json)
    if request.source and request.dataset:
        raise ValueError("Give a FILE or --dataset, not both.")
    dataset = None if request.source else request.dataset or "wine"
    trees, depths, cv = _DEFAULTS[dataset]
    validation = Validation.parse(request.cv or cv, request.roles, request.split_copies)
    count_jobs(request.jobs)
    problem = _load(request, dataset, validation.with_group(request.roles))
    model = forest_for(
        problem, random_state=request.seed, **({"max_samples": 0.5} if dataset else {})
    )
    grid = _build_grid(request, model, trees, depths)
    table = validation.split(problem, request.seed, otherwise="folds")
    splits, groups = table.splits, _groups_for_search(problem, table)
    n_candidates, n_families = check_grid(model, grid, table.dataset)
    check_seeds(n_candidates, request.seeds)
    _check_request(request, problem, grid, splits)
    if request.intervals and splits.groups is not None:
        model.set_params(quantiles=True)  # It then draws whole groups, here as in the saved model.
    measure = measure_for(problem, request.scoring)
    baseline = assessment.score_baseline(model, table, measure)
    search = SweepCV(
        model, grid, scoring=measure.scoring, cv=splits.pairs or "oob", refit=False,
        n_jobs=request.jobs, verbose=not request.as_json, error_score="raise",
        n_seeds=request.seeds,
    )  # fmt: skip

    with _cluster(request.dask):
        folder = claim_folder(request.out, request.save, problem, search, groups)
        printer.describe(problem)
        note_id_columns(table)
        n_fits = n_families * request.seeds * max(len(splits.pairs), 1)
        fits = f"{counted(n_candidates, 'candidate')} from {counted(n_fits, 'fit')}"
        printer.say(f"{fits}, scored on {splits.description}.")
        # A candidate that cannot be scored, as by a deviance when it predicts zero, just loses.
        search.set_params(checkpoint=folder / FITS, choose="settings", error_score=np.nan)
        search.fit(problem.X, problem.y, groups=groups)
    if not np.isfinite(search.best_score_):
        raise ValueError(f"{measure.scoring} is undefined for every setting on these splits.")
    if search.n_resumed_:
        printer.say(f"Reused {counted(search.n_resumed_, 'fit')} from an earlier run.")

    # The best seed is no finding, so the model keeps that of --seed.
    best = {name: value for name, value in search.best_params_.items() if name != "random_state"}
    summary = search.summary()
    print_settings(printer, summary, measure, table, baseline)
    report = as_json(problem, search, summary, best, baseline)
    # In time, out-of-bag rows would make the intervals far too narrow.
    calibrates, held_out = request.intervals and splits.in_time, None
    if calibrates or not _is_far_beyond_chance(measure, search.best_score_, baseline, table):
        candidate = configure(model, best | {"n_jobs": request.jobs})
        draws_groups = splits.out_of_bag or request.intervals
        held_out = assessment.assess(candidate, table, draws_groups, calibrates)
    report |= _print_verdict(printer, table, held_out)
    files = write_files(folder, search, summary.settings, problem, dataset == "line")
    if request.save:
        params = best | ({"quantiles": True} if request.intervals else {})
        final = configure(model, params | {"n_jobs": request.jobs})
        draws_groups = splits.out_of_bag or request.intervals
        fit_training_set(
            final, TrainingSet(problem.dataset, groups=splits.groups if draws_groups else None)
        )
        if calibrates and held_out:
            assessment.calibrate_intervals(final, held_out)
        final.set_params(n_jobs=None).save(request.save)
        files["model"] = request.save
    printer.say()
    for name, path in files.items():
        printer.say(f"{name.capitalize() + ':':10}{path}")
    if request.as_json:
        print(json.dumps(report | {"files": {name: str(path) for name, path in files.items()}}))


def _print_verdict(
    printer: Printer, table: SplitTable, held_out: assessment.Assessment | None
) -> dict[str, Any]:
    """Compare the best setting with the baseline, and return the same for `--json`."""
    if held_out is None:  # Its scores left no doubt.
        return {"better_than_baseline": True}
    report = {}
    if table.dataset.outputs.classes:
        report = print_classes(printer, table, held_out.predictions)
    verdict = compare_with_baseline(table.dataset, table.splits, held_out.predictions)
    assessment.say_verdict(printer, verdict)
    return report | {"better_than_baseline": any(verdict)}


def _groups_for_search(problem: Problem, table: SplitTable) -> Any:
    """Return the splits' groups, under the labels that stored sweeps are named after."""
    if table.splits.groups is None:  # Out of bag, `SweepCV` would look for duplicates itself.
        return np.arange(len(problem.y)) if table.splits.out_of_bag else None
    if problem.groups is None or table.duplicates is None:
        return table.duplicates if problem.groups is None else problem.groups
    return table.splits.groups


def _is_far_beyond_chance(
    measure: Measure, score: float, baseline: float, table: SplitTable
) -> bool:
    """Return whether a regression beats the baseline so clearly that no refit need test it.

    A mean squared error on n rows has a relative standard error of about sqrt(2 / n).
    """
    if table.dataset.outputs.classes or measure.scoring != "neg_mean_squared_error":
        return False
    tested = table.splits.tested(table.dataset.n_rows)
    chance = _FAR * np.sqrt(2 / len(np.unique(table.splits.clusters(tested))))
    return bool(score > baseline * (1 - chance))


def _check_request(
    request: SweepOptions, problem: Problem, grid: dict[str, Any], splits: ValidationSplits
) -> None:
    """Raise now what would otherwise be raised after the sweep."""
    if splits.out_of_bag and False in grid.get("bootstrap", ()):
        raise ValueError("--cv oob needs bootstrap=true.")
    check_intervals(request.intervals, grid.get("bootstrap", ()))
    check_apart(request.out, request.save)
    check_saving(request.save, request.source, problem, request.intervals)


def _load(request: SweepOptions, dataset: str | None, roles: ColumnRoles) -> Problem:
    if request.source:
        return read_problem(request.source, roles)
    if dataset == "wine":
        wine = read_problem(TableSource(datasets.RED_WINE, encoding="utf-8", separator=";"), roles)
        return replace(wine, may_be_classes=False)
    if roles != ColumnRoles():
        raise ValueError("--dataset line has only x and y, and takes no options about columns.")
    X, y = datasets.make_line(np.random.RandomState(1))
    return Problem(
        "the line problem", pl.DataFrame({"x": X[:, 0]}), y, "y", "regression", [Column()]
    )


def _build_grid(request: SweepOptions, model: Any, trees: str, depths: str) -> dict[str, list[Any]]:
    extra = parse_assignments(request.grid, model, "--grid")
    for name, given in (("max_depth", request.depths), ("n_estimators", request.trees)):
        if given and name in extra:
            raise ValueError(f"{name} is set twice: by --grid and by its own option.")
    if len(extra.get("derive", ())) == 1:  # So that "none" resumes a sweep that had no calendar.
        model.set_params(derive=extra.pop("derive")[0])
    grid = {
        "max_depth": parse_values(request.depths or depths),
        "n_estimators": parse_trees(request.trees or trees),
        **extra,
    }
    if all(isinstance(count, int) for count in grid["n_estimators"]):
        grid["n_estimators"].sort()
    return grid


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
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
