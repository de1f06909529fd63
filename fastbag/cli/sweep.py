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
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import cross_val_score

from fastbag import datasets
from fastbag.cli.fit import check_intervals, check_saving, save
from fastbag.cli.printing import Printer
from fastbag.cli.settings import (
    check_grid,
    forest_for,
    measure_for,
    parse_assignments,
    parse_trees,
    parse_values,
    unsuitable_scoring,
)
from fastbag.cli.splits import Splits, Validation
from fastbag.cli.sweep_output import (
    FITS,
    as_json,
    check_apart,
    claim_folder,
    print_classes,
    print_settings,
    write_files,
)
from fastbag.data.columns.column import Column
from fastbag.data.problem import Problem, Roles, read_problem
from fastbag.data.tables.source import Source
from fastbag.parallel.threads import count_jobs
from fastbag.plots.setting import Measure
from fastbag.sweep.held_out import guessed_answers, held_out_answers, score_classes
from fastbag.sweep.plan import check_seeds
from fastbag.sweep.refit import refit
from fastbag.sweep.search import SweepCV
from fastbag.sweep.settings import collect_settings
from fastbag.sweep.summary import Summary
from fastbag.sweep.wrappers import configure
from fastbag.text import counted

_CONNECT_SECONDS = 10

# Trees, depths and validation when the options are silent.
_DEFAULTS = {
    "wine": ("100", "1,5,12", "holdout:0.3"),
    "line": ("20", "1,5", "holdout:0.3"),
    None: ("100", "1,5,12,none", None),
}


@dataclass(frozen=True)
class Request:
    source: Source | None
    dataset: str | None
    roles: Roles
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


def run(request: Request) -> None:
    printer = Printer(quiet=request.as_json)
    if request.source and request.dataset:
        raise ValueError("Give a FILE or --dataset, not both.")
    dataset = None if request.source else request.dataset or "wine"
    trees, depths, cv = _DEFAULTS[dataset]
    validation = Validation.parse(request.cv or cv)
    count_jobs(request.jobs)
    problem = _load(request, dataset, validation)
    model = forest_for(
        problem, random_state=request.seed, **({"max_samples": 0.5} if dataset else {})
    )
    grid = _build_grid(request, model, trees, depths)
    join_copies = not (dataset or request.split_copies)
    splits = validation.split(problem, request.seed, bool(request.roles.order_by), join_copies)
    n_candidates, n_families = check_grid(model, grid, problem)
    check_seeds(n_candidates, request.seeds)
    _check_request(request, problem, grid, splits)
    if request.intervals and splits.groups is not None:
        model.set_params(quantiles=True)  # It then draws whole groups, here as in the saved model.
    regression = problem.task == "regression"
    measure = measure_for(problem, request.scoring)
    baseline = _score_baseline(problem, splits.cv, measure)
    search = SweepCV(
        model, grid, scoring=measure.scoring, cv=splits.cv, refit=False, n_jobs=request.jobs,
        verbose=not request.as_json, error_score="raise", n_seeds=request.seeds,
    )  # fmt: skip

    with _cluster(request.dask):
        folder = claim_folder(request.out, request.save, problem, search, splits)
        printer.describe(problem)
        n_fits = n_families * request.seeds * (1 if splits.cv == "oob" else len(splits.cv))
        fits = f"{counted(n_candidates, 'candidate')} from {counted(n_fits, 'fit')}"
        printer.say(f"{fits}, scored on {splits.words}.")
        search.set_params(checkpoint=folder / FITS, choose="settings")
        search.fit(problem.X, problem.y, groups=splits.groups)
    if not np.isfinite(search.best_score_):
        raise ValueError(f"{measure.scoring} is undefined for every setting on these splits.")
    if search.n_resumed_:
        printer.say(f"Reused {counted(search.n_resumed_, 'fit')} from an earlier run.")

    # The best seed is no finding, so the model keeps that of --seed.
    best = {name: value for name, value in search.best_params_.items() if name != "random_state"}
    settings = collect_settings(search.cv_results_, "score")
    print_settings(printer, settings, measure, baseline, regression)
    report = as_json(problem, search, Summary(settings, measure), best, baseline)
    if not regression:
        candidate = configure(model, best | {"n_jobs": request.jobs})
        answers = held_out_answers(candidate, problem, splits.cv, splits.groups)
        report |= print_classes(printer, problem, score_classes(problem.y, answers), splits.cv)
    files = write_files(folder, search, settings, problem, dataset == "line")
    if request.save:
        params = best | ({"quantiles": True} if request.intervals else {})
        by_row: dict[str, Any] = {"groups": splits.groups, "out_of_bag": splits.cv == "oob"}
        save(
            refit(model, params, problem.X, problem.y, request.jobs, **by_row),
            problem,
            request.save,
        )
        files["model"] = request.save
    printer.say()
    for name, path in files.items():
        printer.say(f"{name.capitalize() + ':':10}{path}")
    if request.as_json:
        print(json.dumps(report | {"files": {name: str(path) for name, path in files.items()}}))


def _check_request(
    request: Request, problem: Problem, grid: dict[str, Any], splits: Splits
) -> None:
    """Raise now what would otherwise be raised after the sweep."""
    if splits.cv == "oob" and False in grid.get("bootstrap", ()):
        raise ValueError("--cv oob needs bootstrap=true.")
    check_intervals(request.intervals, grid.get("bootstrap", ()))
    check_apart(request.out, request.save)
    check_saving(request.save, request.source, problem, request.intervals)


def _load(request: Request, dataset: str | None, validation: Validation) -> Problem:
    roles = replace(request.roles, group=validation.amount if validation.kind == "group" else None)
    if request.source:
        return read_problem(request.source, roles)
    if dataset == "wine":
        wine = read_problem(Source(datasets.RED_WINE, encoding="utf-8", separator=";"), roles)
        return replace(wine, may_be_classes=False)
    if roles != Roles():
        raise ValueError("--dataset line has only x and y, and takes no options about columns.")
    X, y = datasets.make_line(np.random.RandomState(1))
    return Problem(
        "the line problem", pl.DataFrame({"x": X[:, 0]}), y, "y", "regression", [Column()]
    )


def _build_grid(request: Request, model: Any, trees: str, depths: str) -> dict[str, list[Any]]:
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


def _score_baseline(problem: Problem, splits: Any, measure: Measure) -> float:
    """Score a constant guess, which also shows at once whether the scorer suits the task."""
    if measure.scoring == "neg_brier_score" and problem.task == "classification":
        return -score_classes(problem.y, guessed_answers(problem.y, splits)).brier
    rows = np.arange(len(problem.y))
    guess = DummyRegressor() if problem.task == "regression" else DummyClassifier()
    settings = {"cv": [(rows, rows)] if splits == "oob" else splits, "error_score": "raise"}
    with unsuitable_scoring(problem, measure):
        scores = cross_val_score(
            guess, rows[:, None], problem.y, scoring=measure.scoring, **settings
        )
    return float(scores.mean())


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
