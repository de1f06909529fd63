"""The folder that `fastbag sweep` writes: its manifest, results and plots."""

import json
from pathlib import Path

import numpy as np

from fastbag.cli.options import SweepOptions
from fastbag.cli.validation import SplitDataset
from fastbag.data.problem import Problem
from fastbag.data.tables.writing import as_csv
from fastbag.files import atomic_write
from fastbag.kernels.layout import Array
from fastbag.plots import heatmap, sweeps
from fastbag.plots.drawing import saved_figure
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.search import SweepCV
from fastbag.sweep.summary import Summary
from fastbag.sweep.wrappers import configure

CHECKPOINT = "fits"
_MANIFEST = "sweep.json"
_FILES = {
    "results": "results.csv",
    "curves": "curves.png",
    "heat map": "heatmap.png",
    "effects": "effects.png",
    "steps": "steps.png",
}


def check_model_path(model_path: Path | None, folder: Path | None) -> None:
    """Raise if saving the model would replace the sweep's folder, or anything that it writes."""
    if model_path is None or folder is None:
        return
    path, folder = model_path.resolve(), folder.resolve()
    names = ("", _MANIFEST, CHECKPOINT, *_FILES.values())
    reserved = {str(folder / name).casefold() for name in names}  # File systems may ignore case.
    if str(path).casefold() in reserved or path.is_relative_to(folder / CHECKPOINT):
        raise FileExistsError(
            f"{model_path} is where the sweep keeps its results. Choose another --save."
        )


def claim_folder(
    options: SweepOptions, problem: Problem, search: SweepCV, groups: Array | None
) -> Path:
    """Return the folder for this sweep, and raise if it holds the results of another.

    A manifest in the folder identifies the sweep by a fingerprint of the data and the search.
    """
    parts = [problem.X, problem.y, search]
    # Explicit splits already reflect the groups, so these count only out of bag.
    if search.cv == "oob" and groups is not None and len(np.unique(groups)) < len(groups):
        parts.append(groups)
    digest = fingerprint(parts)
    default_name = f"{problem.name.split('.')[0]}-{digest[:8]}".replace(" ", "-")
    folder = options.out or Path("fastbag-results", default_name)
    check_model_path(options.save, folder)
    manifest = json.dumps({"format": 1, "fingerprint": digest}).encode()
    if (folder / _MANIFEST).exists():
        if (folder / _MANIFEST).read_bytes() != manifest:
            raise FileExistsError(
                f"{folder} holds results of other data or settings. Choose another --out."
            )
        return folder
    for name in _FILES.values():
        if (folder / name).exists():
            raise FileExistsError(f"{folder} already holds a {name}. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot make {folder}: {error.strerror}. Choose another --out.") from None
    with atomic_write(folder / _MANIFEST) as file:
        file.write(manifest)
    return folder


def write_results(folder: Path, search: SweepCV, summary: Summary, target: str) -> dict[str, Path]:
    """Write the CSV file and the three plots, and return their paths by name.

    The CSV file leaves out the timings, so the same sweep always writes the same bytes.
    """
    results = search.cv_results_
    candidates = results["params"]
    table = {name: [str(params[name]) for params in candidates] for name in search.param_grid}
    for name in ("mean_test_score", "std_test_score", "rank_test_score", *results):
        if "time" not in name and not name.startswith("param"):
            table[name] = results[name]
    paths = {name: folder / file for name, file in _FILES.items() if name != "steps"}
    with atomic_write(paths["results"]) as file:
        file.write(as_csv(table))
    title = f"Predicting {target}"
    with saved_figure(paths["curves"], sweeps.curves_size(summary.settings), title) as axes:
        search.plot_curves(axes)
    with saved_figure(paths["heat map"], heatmap.SIZE, title) as axes:
        search.plot_heatmap(ax=axes)
    with saved_figure(paths["effects"], sweeps.effects_size(summary.settings), title) as axes:
        search.plot_effects(axes)
    return paths


def write_steps_plot(folder: Path, search: SweepCV, summary: Summary, data: SplitDataset) -> Path:
    """Plot the best four settings' predictions for data with one column. Return the path."""
    X, y = np.asarray(data.dataset.X), data.dataset.y[:, 0]
    train = slice(None) if data.splits.out_of_bag else data.splits.pairs[0][0]
    panels = {}
    for setting in sorted(summary.settings[:4], key=lambda setting: setting.index):
        forest = configure(search.estimator, search.cv_results_["params"][setting.index])
        forest.set_params(n_estimators=20, n_jobs=search.n_jobs).fit(X[train], y[train])
        stages = list(forest.staged_predict(X))
        panels[setting.label] = {n_trees: stages[n_trees - 1] for n_trees in (1, 10, 20)}
    sweeps.plot_steps(folder / _FILES["steps"], X[:, 0], y, panels)
    return folder / _FILES["steps"]
