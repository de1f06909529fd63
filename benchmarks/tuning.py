"""Error against time for forests that tune themselves. It rewrites the figures in docs/tuning.md.

python -m benchmarks.tuning --tables DIR     # DIR holds small/, medium/ and the other tables.
"""

import argparse
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks.report import ROOT, duration, rewrite_figures, table
from benchmarks.tuning_peers import (
    ALONE,
    CATBOOST,
    CHIMERA,
    DEFAULT,
    MODELS,
    OTHER_FORESTS,
    SKLEARN,
    STOPPED,
    TUNED,
    error,
)
from benchmarks.workloads import MEDIUM, Settings, read_table

SETS = ("small", "medium", "other")
OTHER = ("wine", "california", "diamonds", "adult", "letter", "flights")
OF_VALUES = {"abalone", "concrete", "izmir", "laser", "power-plant", "quake"}
OF_VALUES |= {"air-quality", "bike", "parkinsons", "sarah-diamonds"}
OF_VALUES |= {"wine", "california", "diamonds", "flights"}
BOOSTING = (CATBOOST, CHIMERA, "LightGBM", STOPPED)
LOWEST_ERROR = 0.01  # One table that a model gets entirely right would make its mean zero.
PACKAGES = ("scikit-learn", "catboost", "chimeraboost", "lightgbm", "optuna", "fastforest", "ydf")


def measure(X, y, classes, n_splits, models=MODELS):
    """Return each model's mean error on a quarter of the rows, and its median time to fit."""
    runs = {name: [] for name in models}
    for seed in range(n_splits):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
        target = y
        if classes:  # Numbered as in the training rows, where a rare class may be lacking.
            target = pd.Index(np.unique(y[train])).get_indexer(y)
        for name, fit in models.items():
            rows = X.iloc[train]
            began = time.perf_counter()
            answer = fit(rows, target[train], classes, seed)
            seconds = time.perf_counter() - began
            runs[name].append((error(np.asarray(answer(X.iloc[test])), target[test]), seconds))
    return pd.DataFrame(
        {name: [np.mean(run, axis=0)[0], np.median(run, axis=0)[1]] for name, run in runs.items()},
        index=["error", "seconds"],
    )


def read_tables(folder):
    for path in sorted((folder / "small").glob("*.csv")):
        frame = pd.read_csv(path)
        yield "small", path.stem, frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    for name in (*sorted(MEDIUM), *OTHER):
        yield "medium" if name in MEDIUM else "other", name, *read_table(name, Settings(1, folder))


def ratios(results):
    """Return errors over the default forest's, and times over scikit-learn's, by table."""
    errors, seconds = (results.xs(key, level=2) for key in ("error", "seconds"))
    errors = errors.div(errors[DEFAULT], axis=0).clip(LOWEST_ERROR)
    return errors, seconds.div(seconds[SKLEARN], axis=0), seconds


def figure(value):
    return "" if np.isnan(value) else f"{value:.2f}"


def against(peer, errors, seconds):
    """Return a row of the AutoForest's error and time over a peer's, on each set of tables."""
    cells = [peer]
    for name in SETS:
        error_ratios, time_ratios = (
            r.loc[name, TUNED] / r.loc[name, peer] for r in (errors, seconds)
        )
        cells += [
            f"{gmean(error_ratios):.2f} ({error_ratios.max():.2f})",
            figure(gmean(time_ratios)),
        ]
    return cells


def write_figures(results):
    errors, times, seconds = ratios(results)
    headings = [f"{name.title()}: {kind}" for name in SETS for kind in ("error", "time")]
    parts = [ratio.loc[name] for name in SETS for ratio in (errors, times)]
    means = [[name, *(figure(gmean(part[name])) for part in parts)] for name in errors]
    shown = (TUNED, ALONE, *BOOSTING)
    by_table = [
        [key[1], *(f"{errors.loc[key, n]:.2f} ({duration(seconds.loc[key, n])})" for n in shown)]
        for key in errors.index
    ]
    wins = (
        f"- {peer}: {', '.join(name for _, name in errors.index[errors[peer] < errors[TUNED]])}."
        for peer in BOOSTING
    )
    return "\n\n".join([
        table(["Model", *headings], means),
        "The next table divides the AutoForest's figures by each boosting library's. The ratio on "
        "its worst table is in brackets.",
        table(["AutoForest over", *headings], [against(p, errors, seconds) for p in BOOSTING]),
        f"Of the {len(errors)} tables, these are the ones on which a library has the lower error.",
        "\n".join(wins),
        table(["Table", *shown], by_table),
        f"Versions: {', '.join(f'{name} {metadata.version(name)}' for name in PACKAGES)}.",
    ])  # fmt: skip


def draw_chart(results, path):
    errors, times, _ = ratios(results)
    chart = Figure((12, 4), layout="constrained")
    for axes, size in zip(chart.subplots(1, 3, sharex=True, sharey=True), SETS, strict=True):
        for name, marker in zip(errors, "*posD^v<PXh", strict=True):
            point = gmean(times.loc[size, name]), gmean(errors.loc[size, name])
            axes.plot(*point, marker, markersize=16 if name == TUNED else 8, label=name)
        axes.set(xscale="log", xlabel="time to fit, over scikit-learn's")
        axes.set(title=f"{len(errors.loc[size])} {size} tables")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    chart.axes[0].set_ylabel("held-out error, over the default forest's")
    chart.legend(handles=chart.axes[0].lines, loc="outside right center", frameon=False)
    chart.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--results", type=Path, help="A CSV file to write, or if it exists to use.")
    options = parser.parse_args()
    if options.results and options.results.exists():
        results = pd.read_csv(options.results, index_col=[0, 1, 2])
    else:
        found = {}
        for size, name, X, y in read_tables(options.tables):
            classes = name not in OF_VALUES
            some = np.random.default_rng(0).permutation(len(y))[:1500]
            compiled = {name: MODELS[name] for name in (TUNED, CHIMERA)}
            measure(X.iloc[some], y[some], classes, 1, compiled)  # Loads their machine code.
            models = MODELS | OTHER_FORESTS if size == "small" else MODELS
            found[size, name] = measure(X, y, classes, options.splits, models)
            print(name, found[size, name], sep="\n", flush=True)
        results = pd.concat(found)
        if options.results:
            results.to_csv(options.results)
    rewrite_figures(ROOT / "docs" / "tuning.md", write_figures(results))
    draw_chart(results, ROOT / "docs" / "images" / "tuning.png")


if __name__ == "__main__":
    main()
