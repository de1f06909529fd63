"""Set splits against scikit-learn 1.10's, and in an AutoForest. It rewrites docs/set-splits.md.

python -m benchmarks.set_splits --tables DIR
"""

import argparse
import sys
import time
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import ensemble

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.report import ROOT, duration, rewrite_figures, table
from benchmarks.traps import level_slopes
from benchmarks.tuning import OF_VALUES, measure, read_tables
from benchmarks.tuning_peers import MODELS, SKLEARN, TUNED, answering, error, kind, ours
from benchmarks.workloads import WORKLOADS, Settings, held_out, read_table
from fastbag.sklearn_private import MAX_CATEGORIES, sklearn_has_set_splits

TIMED_TABLES = ("adult", "bank", "diamonds", "flights")
FAMILIES = {"RandomForest": "random forest", "ExtraTrees": "extra trees"}
WITHOUT_SETS = "AutoForest without sets"


def with_few_levels(X):
    """Return X and its text columns. Those with too many levels for scikit-learn become codes."""
    text = X.select_dtypes(exclude="number").nunique()
    codes = {
        name: pd.factorize(X[name], sort=True)[0] for name in text.index[text >= MAX_CATEGORIES]
    }
    return X.assign(**codes), text.index[text < MAX_CATEGORIES].tolist()


def time_forests(models, data, classes, rounds):
    """Return each model's median seconds to fit and to predict, and its error. They take turns."""
    found = {name: [] for name in models}
    for _ in range(rounds):
        for name, model in models.items():
            began = time.perf_counter()
            answer = answering(model.fit(data.X, data.y), classes)
            fitted = time.perf_counter()
            answers = answer(data.X_test)
            seconds = fitted - began, time.perf_counter() - fitted
            found[name].append((*seconds, error(answers, data.y_test)))
    return {name: np.median(runs, axis=0) for name, runs in found.items()}


def speed_row(name, family, folder, rounds):
    workload, (X, y) = WORKLOADS[name], read_table(name, Settings(1, folder))
    (X, columns), classes = with_few_levels(X), workload.classifies
    data = held_out(X, np.unique(y, return_inverse=True)[1] if classes else y)

    def forest(library, features):
        settings = {"n_jobs": THREADS, "random_state": 0, "categorical_features": features}
        return kind(library, family, classes)(workload.trees, **settings)

    models = {"sets": forest(fastbag, columns), "codes": forest(fastbag, None)}
    time_forests(models, data, classes, 1)  # Loads the machine code.
    found = time_forests(models | {SKLEARN: forest(ensemble, columns)}, data, classes, rounds)
    fits = (f"{duration(found[model][0])} ({found[model][2]:.4g})" for model in found)
    ratios = (f"{ratio:.1f}×" for ratio in (found[SKLEARN] / found["sets"])[:2])
    return [f"{workload.title}, {FAMILIES[family]}", *fits, *ratios]


def tables_with_text(folder):
    """Yield the tables on which an AutoForest tries set splits, and one generated to need them."""
    for _, name, X, y in read_tables(folder):
        if name != "flights" and (X.select_dtypes(exclude="number").nunique() > 2).any():
            yield name, X, y, name not in OF_VALUES
    generated = level_slopes(np.random.default_rng(0), 3000)
    yield "slopes by level (generated)", generated.X, generated.y, False


def compare_tuning(X, y, classes, n_splits):
    """Return an AutoForest's three ratios: error and time without sets, and scikit-learn's time."""
    models = {name: MODELS[name] for name in (TUNED, SKLEARN)}
    models[WITHOUT_SETS] = partial(ours, "AutoForest", categorical_features=None)
    found = measure(X, y, classes, n_splits, models)
    ratios = found[TUNED] / found[WITHOUT_SETS]
    return ratios.error, ratios.seconds, found[TUNED].seconds / found[SKLEARN].seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--splits", type=int, default=8)
    options = parser.parse_args()
    if not sklearn_has_set_splits():
        sys.exit("This benchmark needs scikit-learn 1.10 or later.")
    speeds = [
        speed_row(name, family, options.tables, options.rounds)
        for family in FAMILIES
        for name in TIMED_TABLES
    ]
    tuned = {
        name: compare_tuning(*problem, options.splits)
        for name, *problem in tables_with_text(options.tables)
    }
    *real, _ = tuned.values()
    tuned["Geometric mean of the real tables"] = gmean(real)
    figures = [
        table(["Forest", "Sets", "Thresholds on codes", SKLEARN, "Fit", "Predict"], speeds),
        "The next table divides an AutoForest's figures by those with `categorical_features=None`, "
        f"and its time also by that of one scikit-learn forest, over {options.splits} splits.",
        table(
            ["Table", "Error", "Time", "Time over scikit-learn's"],
            [[name, f"{e:.3f}", f"{t:.2f}", f"{s:.2f}"] for name, (e, t, s) in tuned.items()],
        ),
        f"scikit-learn's version is {metadata.version('scikit-learn')}.",
    ]
    rewrite_figures(ROOT / "docs" / "set-splits.md", "\n\n".join(figures))


if __name__ == "__main__":
    main()
