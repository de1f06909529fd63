"""What `fastbag sweep` prints and writes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli.printing import Printer
from fastbag.data.problem import Problem
from fastbag.data.tables.writing import as_csv
from fastbag.files import replacing
from fastbag.plots import sweeps as plots
from fastbag.plots.curve import Curve, Measure
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.refit import refit
from fastbag.sweep.search import SweepCV
from fastbag.text import counted, number

_TABLE_ROWS = 12
_MANIFEST, _RESULTS = "sweep.json", "results.csv"
FITS = "fits"
_PLOTS = {"curves": "curves.png", "heat map": "heatmap.png", "steps": "steps.png"}


def check_apart(folder: Path | None, model: Path | None) -> None:
    """Raise if the model would take the place of something that the sweep keeps in its folder."""
    if folder is None or model is None:
        return
    own = {str(folder.resolve() / name).casefold() for name in ("", _MANIFEST, _RESULTS, FITS)}
    own |= {str(folder.resolve() / name).casefold() for name in _PLOTS.values()}
    if str(model.resolve()).casefold() in own or model.resolve().is_relative_to(
        folder.resolve() / FITS
    ):
        raise FileExistsError(
            f"{model} is where the sweep keeps its results. Choose another --save."
        )


def claim_folder(out: Path | None, model: Path | None, problem: Problem, search: SweepCV) -> Path:
    """Return a folder that holds no results, or those of this very sweep."""
    identity = fingerprint([problem.X, problem.y, search])
    folder = out or Path(
        "fastbag-results", f"{problem.name.split('.')[0]}-{identity[:8]}".replace(" ", "-")
    )
    check_apart(folder, model)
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


def print_curves(printer: Printer, curves: list[Curve], measure: Measure, spread: bool) -> None:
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


def write_files(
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
        file.write(as_csv(table))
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
        params = {**curve.params, "n_estimators": 20}
        model = refit(search.estimator, params, x[train], problem.y[train], search.n_jobs)
        stages = list(model.staged_predict(x))
        panels[curve.label] = {count: stages[count - 1] for count in (1, 10, 20)}
    plots.plot_steps(path, x[:, 0], problem.y, panels)


def as_json(problem: Problem, search: SweepCV, baseline: float, files: dict[str, Path]) -> Any:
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
