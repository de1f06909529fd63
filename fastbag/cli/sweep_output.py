"""What `fastbag sweep` prints and writes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli.assessment import baseline_name, metrics_of
from fastbag.cli.printing import Printer
from fastbag.cli.validation import SplitTable
from fastbag.data.problem import Problem
from fastbag.data.tables.writing import as_csv
from fastbag.evaluation.metrics import Predictions, confusion_matrix
from fastbag.files import replacing
from fastbag.plots import heatmap
from fastbag.plots import sweeps as plots
from fastbag.plots.drawing import drawing
from fastbag.plots.setting import Measure, Setting
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.refit import refit
from fastbag.sweep.search import SweepCV
from fastbag.sweep.summary import Summary
from fastbag.text import counted, number, number_like

_TABLE_ROWS = 12
_CLASSES_SHOWN = 15
_MANIFEST, _RESULTS = "sweep.json", "results.csv"
FITS = "fits"
_PLOTS = {
    "curves": "curves.png",
    "heat map": "heatmap.png",
    "effects": "effects.png",
    "steps": "steps.png",
}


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


def claim_folder(
    out: Path | None, model: Path | None, problem: Problem, search: SweepCV, groups: Any
) -> Path:
    """Return a folder that holds no results, or those of this very sweep."""
    # Any other splits show the groups by themselves.
    drawn = [groups] if search.cv == "oob" and len(np.unique(groups)) < len(groups) else []
    identity = fingerprint([problem.X, problem.y, search, *drawn])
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


def print_settings(
    printer: Printer, summary: Summary, measure: Measure, table: SplitTable, baseline: float
) -> None:
    settings, shown = summary.settings, summary.settings[:_TABLE_ROWS]
    most, best = int(shown[0].trees[-1]), shown[0].score
    columns = {
        "settings": [setting.label for setting in shown],
        counted(most, "tree"): [number(measure.shown(setting.score)) for setting in shown],
        "behind": [number_like(0 - row["difference"], best) for row in summary[:_TABLE_ROWS]],
        "± error": [number_like(row["standard_error"], best) for row in summary[:_TABLE_ROWS]],
        "nodes": [f"{setting.nodes:,.0f}".replace("nan", "-") for setting in shown],
        "lowest" if measure.is_error else "highest": [
            number(measure.shown(setting.scores[setting.peak])) for setting in shown
        ],
        "at": [str(setting.trees[setting.peak]) for setting in shown],
        "floor": [number(measure.floor(setting)) for setting in shown],
    }
    if set(columns["floor"]) != {"-"}:
        columns["trees to floor"] = [f"{s.trees_to_floor:.0f}".replace("nan", "-") for s in shown]
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    some = f", for the best {len(shown)} of {len(settings)} curves" * (len(settings) > len(shown))
    printer.say()
    printer.say(f"{measure.name[0].upper()}{measure.name[1:]}{some}:")
    printer.table(list(columns), zip(*columns.values(), strict=True))
    guess = baseline_name(table)
    printer.say(f"Baseline, always predicting {guess}: {number(measure.shown(baseline))}")
    printer.say(f"Best: {shown[0].label}, {counted(most, 'tree')}.")
    for line in summary.advice():
        printer.say(line)
    printer.say("The best scores are optimistic: they were picked on the rows that scored them.")


def print_classes(printer: Printer, table: SplitTable, found: list[Predictions]) -> dict[str, Any]:
    """Show how the best setting classifies held-out rows. Return the same for `--json`."""
    dataset, classes = table.dataset, table.dataset.outputs.classes[0]
    best, guess = metrics_of(table, found), metrics_of(table)
    rows = [
        [name, *map(number, own.values())] for name, own in [("best", best), ("baseline", guess)]
    ]
    printer.table(["", *best], rows)
    confusion = confusion_matrix(dataset.outputs, dataset.targets, found)
    if len(classes) <= _CLASSES_SHOWN:
        printer.say("Confusion matrix, with a row for each true class:")
        counts = (
            [str(c), *map("{:,}".format, row)] for c, row in zip(classes, confusion, strict=True)
        )
        printer.table(["predicted:", *map(str, classes)], counts)
    return {
        "accuracy": best["accuracy"],
        "auc": _finite(best["AUC"]),
        "classes": classes.tolist(),
        "confusion_matrix": confusion.tolist(),
    }


def write_files(
    folder: Path, search: SweepCV, settings: list[Setting], problem: Problem, steps: bool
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
    title = f"Predicting {problem.target}"
    with drawing(files["curves"], plots.curves_size(settings), title) as axes:
        search.plot_curves(axes)
    with drawing(files["heat map"], heatmap.SIZE, title) as axes:
        search.plot_heatmap(ax=axes)
    with drawing(files["effects"], plots.effects_size(settings), title) as axes:
        search.plot_effects(axes)
    if steps:
        _plot_steps(files["steps"], search, sorted(settings[:4], key=lambda s: s.index), problem)
    else:
        del files["steps"]
    return files


def _plot_steps(path: Path, search: SweepCV, settings: list[Setting], problem: Problem) -> None:
    x = problem.X.to_numpy()
    train = slice(None) if search.cv == "oob" else search.cv[0][0]
    panels = {}
    for setting in settings:
        params = {**search.cv_results_["params"][setting.index], "n_estimators": 20}
        model = refit(search.estimator, params, x[train], problem.y[train], search.n_jobs)
        stages = list(model.staged_predict(x))
        panels[setting.label] = {count: stages[count - 1] for count in (1, 10, 20)}
    plots.plot_steps(path, x[:, 0], problem.y, panels)


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def as_json(
    problem: Problem, search: SweepCV, summary: Summary, best: dict[str, Any], baseline: float
) -> Any:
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
        "best_params": best,
        "best_score": search.best_score_,
        "cheapest_params": summary.cheapest["params"],
        "edges": summary.edges,
        "baseline_score": _finite(baseline),
        "error_floor": _finite(getattr(search, "error_floor_", np.nan)),
    }
