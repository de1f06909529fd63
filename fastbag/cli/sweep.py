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
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import cross_val_score

from fastbag import datasets
from fastbag.cli import plots
from fastbag.cli.cells import CellReader
from fastbag.cli.fit import check_compiled, check_saving
from fastbag.cli.printing import Printer, as_csv, counted, number
from fastbag.cli.problem import Problem, Roles, Source, make_problem, read_problem
from fastbag.cli.settings import (
    Validation,
    check_grid,
    parse_assignments,
    parse_trees,
    parse_values,
)
from fastbag.cli.summary import Curve, Measure, collect_curves, describe
from fastbag.engine.threads import count_jobs
from fastbag.files import replacing
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.plan import configure
from fastbag.sweep.search import SweepCV

_TABLE_ROWS = 12
_CONNECT_SECONDS = 10
_MANIFEST, _RESULTS = "sweep.json", "results.csv"
_PLOTS = {"curves": "curves.png", "heat map": "heatmap.png", "steps": "steps.png"}

# Trees, depths and validation when the options are silent.
_DEFAULTS = {
    "wine": ("100", "1,5,12", "holdout:0.3"),
    "line": ("20", "1,5", "holdout:0.3"),
    None: ("100", "1,5,12,none", "5"),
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
    scoring: str | None
    seed: int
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
    model = problem.forest(random_state=request.seed, **({"max_samples": 0.5} if dataset else {}))
    grid = _build_grid(request, model, trees, depths)
    splits, scored_on = validation.splits(problem, request.seed, bool(request.roles.order_by))
    n_candidates, n_families = check_grid(model, grid, problem)
    if splits == "oob" and False in grid.get("bootstrap", ()):
        raise ValueError("--cv oob needs bootstrap=true.")
    if request.save:
        for criterion in grid.get("criterion", ()):
            check_compiled(problem.forest(criterion=criterion))
    check_saving(request.save, request.source, problem, request.intervals)
    regression = problem.task == "regression"
    measure = Measure(request.scoring or ("neg_mean_squared_error" if regression else "accuracy"))
    baseline = _score_baseline(problem, splits, measure)
    search = SweepCV(
        model, grid, scoring=measure.scoring, cv=splits, refit=False, n_jobs=request.jobs,
        verbose=not request.as_json, error_score="raise",
    )  # fmt: skip

    with _cluster(request.dask):
        folder = _claim_folder(request.out, problem, search)
        printer.describe(problem)
        n_fits = n_families * (1 if splits == "oob" else len(splits))
        fits = f"{counted(n_candidates, 'candidate')} from {counted(n_fits, 'fit')}"
        printer.say(f"{fits}, scored on {scored_on}.")
        search.set_params(checkpoint=folder / "fits").fit(problem.X, problem.y)
    if not np.isfinite(search.best_score_):
        raise ValueError(f"{measure.scoring} is undefined for every candidate on these splits.")
    if search.n_resumed_:
        printer.say(f"Reused {counted(search.n_resumed_, 'fit')} from an earlier run.")

    curves = collect_curves(search.cv_results_, grid, measure)
    _print_curves(printer, curves, measure, search.n_splits_ > 1)
    guess = "the mean" if regression else "the commonest class"
    printer.say(f"Baseline, always predicting {guess}: {number(measure.shown(baseline))}")
    best = describe(search.best_params_, [name for name in grid if name != "n_estimators"])
    printer.say(f"Best: {best}, {counted(search.best_params_['n_estimators'], 'tree')}.")
    printer.say(
        "The best point of a curve is optimistic: it was picked on the rows that scored it."
    )
    files = _write_files(folder, search, curves, measure, problem, dataset == "line")
    if request.save:
        extra = {"quantiles": True} if request.intervals else {}
        refitted = configure(model, {**search.best_params_, **extra, "n_jobs": request.jobs})
        refitted.fit(problem.X, problem.y, groups=problem.groups).set_params(n_jobs=None)
        refitted.save(request.save)
        files["model"] = request.save
    for name, path in files.items():
        printer.say(f"{name.capitalize() + ':':10}{path}")
    if request.as_json:
        print(json.dumps(_as_json(problem, search, baseline, files)))


def _load(request: Request, dataset: str | None, validation: Validation) -> Problem:
    roles = replace(request.roles, group=validation.amount if validation.kind == "group" else None)
    if request.source:
        return read_problem(request.source, roles)
    if dataset == "wine":
        frame = pl.read_csv(datasets.RED_WINE.read_bytes(), separator=";", infer_schema_length=None)
        return make_problem(
            frame, np.arange(len(frame)) + 2, CellReader(datasets.RED_WINE.name), roles
        )
    if roles != Roles():
        raise ValueError("--dataset line has only x and y, and takes no options about columns.")
    X, y = datasets.make_line(np.random.RandomState(1))
    return Problem("the line problem", pl.DataFrame({"x": X[:, 0]}), y, "y", "regression")


def _build_grid(request: Request, model: Any, trees: str, depths: str) -> dict[str, list[Any]]:
    extra = parse_assignments(request.grid, model, "--grid")
    for name, given in (("max_depth", request.depths), ("n_estimators", request.trees)):
        if given and name in extra:
            raise ValueError(f"{name} is set twice: by --grid and by its own option.")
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
    if measure.scoring not in get_scorer_names():
        raise ValueError(
            f"--scoring takes the name of a scikit-learn scorer, such as r2, accuracy, roc_auc or "
            f'neg_mean_absolute_error, not "{measure.scoring}".'
        )
    rows = np.arange(len(problem.y))
    guess = DummyRegressor() if problem.task == "regression" else DummyClassifier()
    settings = {"cv": [(rows, rows)] if splits == "oob" else splits, "error_score": "raise"}
    try:
        scores = cross_val_score(
            guess, rows[:, None], problem.y, scoring=measure.scoring, **settings
        )
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(
            f"--scoring {measure.scoring} does not suit this {problem.task}: {error}"
        ) from None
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


def _claim_folder(out: Path | None, problem: Problem, search: SweepCV) -> Path:
    """Return a folder that holds no results, or those of this very sweep."""
    identity = fingerprint([problem.X, problem.y, search])
    folder = out or Path(
        "fastbag-results", f"{problem.name.split('.')[0]}-{identity[:8]}".replace(" ", "-")
    )
    manifest = json.dumps({"format": 1, "fingerprint": identity}).encode()
    if (folder / _MANIFEST).exists():
        if (folder / _MANIFEST).read_bytes() != manifest:
            raise FileExistsError(
                f"{folder} holds results of other data or settings. Choose another --out."
            )
        return folder
    if taken := [name for name in (_RESULTS, *_PLOTS.values()) if (folder / name).exists()]:
        raise FileExistsError(f"{folder} already holds a {taken[0]}. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot make {folder}: {error.strerror}. Choose another --out.") from None
    with replacing(folder / _MANIFEST) as file:
        file.write(manifest)
    return folder


def _print_curves(printer: Printer, curves: list[Curve], measure: Measure, spread: bool) -> None:
    shown = sorted(curves, key=lambda curve: curve.rank)[:_TABLE_ROWS]
    ends = sorted({0, len(shown[0].trees) - 1})
    floors = not all(np.isnan(curve.floor) for curve in shown)
    headings = [
        "settings",
        "lowest" if measure.is_error else "highest",
        *["± splits"] * spread,
        "at trees",
    ]
    headings += [counted(shown[0].trees[end], "tree") for end in ends]
    headings += ["floor", "trees to floor"] * floors
    rows = [
        [
            curve.label,
            number(curve.values[curve.best]),
            *[number(curve.spread)] * spread,
            str(curve.trees[curve.best]),
            *(number(curve.values[end]) for end in ends),
            *[number(curve.floor), f"{curve.trees_to_floor:.0f}".replace("nan", "-")] * floors,
        ]
        for curve in shown
    ]
    printer.say()
    some = (
        f", for the best {len(shown)} of {len(curves)} curves" if len(curves) > len(shown) else ""
    )
    printer.say(f"{measure.name[0].upper()}{measure.name[1:]}{some}:")
    printer.table(headings, rows)


def _write_files(
    folder: Path,
    search: SweepCV,
    curves: list[Curve],
    measure: Measure,
    problem: Problem,
    steps: bool,
) -> dict[str, Path]:
    results = search.cv_results_
    table = {
        name: [str(params[name]) for params in results["params"]] for name in search.param_grid
    }
    for name in ("mean_test_score", "std_test_score", "rank_test_score", *results):
        if "time" not in name and not name.startswith("param"):
            table[name] = results[name]
    files = {"results": folder / _RESULTS} | {name: folder / file for name, file in _PLOTS.items()}
    with replacing(files["results"]) as file:
        file.write(as_csv(pl.DataFrame(table)))
    plots.plot_curves(files["curves"], curves, measure, problem.target)
    plots.plot_heat_map(files["heat map"], curves, measure, problem.target)
    if steps:
        _plot_steps(files["steps"], search, curves[:4], problem)
    else:
        del files["steps"]
    return files


def _plot_steps(path: Path, search: SweepCV, curves: list[Curve], problem: Problem) -> None:
    x = problem.X.to_numpy()
    train = slice(None) if search.cv == "oob" else search.cv[0][0]
    panels = {}
    for curve in curves:
        model = configure(search.estimator, {**curve.params, "n_estimators": 20})
        stages = list(model.fit(x[train], problem.y[train]).staged_predict(x))
        panels[curve.label] = {count: stages[count - 1] for count in (1, 10, 20)}
    plots.plot_steps(path, x[:, 0], problem.y, panels)


def _as_json(problem: Problem, search: SweepCV, baseline: float, files: dict[str, Path]) -> Any:
    floor = getattr(search, "error_floor_", np.nan)
    return {
        "task": problem.task,
        "target": problem.target,
        "rows": len(problem.y),
        "dropped_rows": problem.dropped_rows,
        "columns": problem.column_kinds(),
        "candidates": len(search.cv_results_["params"]),
        "fits": search.n_fits_,
        "resumed_fits": search.n_resumed_,
        "scoring": search.scoring,
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "baseline_score": baseline if np.isfinite(baseline) else None,
        "error_floor": floor if np.isfinite(floor) else None,
        "files": {name: str(path) for name, path in files.items()},
    }
