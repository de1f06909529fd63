"""What fastbag reports, against fresh rows. It rewrites the figures in docs/validation.md.

python -m benchmarks.validation
"""

import argparse
import contextlib
import io
import json
import re
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import KFold, RepeatedKFold, ShuffleSplit

import fastbag
from benchmarks.report import ROOT, rewrite_figures, table
from benchmarks.traps import IN_TIME, TRAPS, signal
from fastbag.cli.app import main as run_command

COVERAGE = 0.9
MORE_IN_TIME = 4  # Times the tables. All the later rows of one share its drift.
NUMBER = r"(-?[\d,]+\.?\d*(?:e[+-]\d+)?)"


def loss(predictions, y):
    """The mean squared error, which for the probability of class 1 is the Brier score."""
    return float(np.nanmean((predictions - y) ** 2))


def predicted(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def on_fresh_rows(model, trap):
    found = {"fresh": loss(predicted(model, trap.new_X), trap.new_y)}
    if getattr(model, "quantiles", False):
        lower, upper = model.predict_interval(trap.new_X, COVERAGE)
        found["coverage"] = np.mean((lower <= trap.new_y) & (trap.new_y <= upper))
    return found


def estimator(family, trap, seed, **params):
    if trap.classifies:
        return getattr(fastbag, family + "Classifier")(random_state=seed, **params)
    if family != "BaggedBoosting":
        params["quantiles"] = True
    return getattr(fastbag, family + "Regressor")(random_state=seed, **params)


def false_findings(model, trap):
    """Return whether each useless column is two standard errors above zero."""
    mean, error = model.oob_permutation_importance(trap.X, trap.y)
    return (mean > 2 * error)[trap.X.columns.isin(trap.useless)]


def out_of_bag_loss(model, trap):
    means = model.oob_decision_function_[:, 1] if trap.classifies else model.oob_prediction_
    counted = slice(None) if trap.weights is None else trap.weights > 0
    return loss(means[counted], trap.y[counted])


def forest(trap, seed, **params):
    model = estimator("RandomForest", trap, seed, oob_score=True, **params)
    model.fit(trap.X, trap.y, trap.weights, groups=trap.groups)
    found = {"reported": out_of_bag_loss(model, trap), **on_fresh_rows(model, trap)}
    return found | {"false": false_findings(model, trap)}


def boosting(trap, seed, **params):
    model = estimator("BaggedBoosting", trap, seed, **params)
    model.fit(trap.X, trap.y, trap.weights, groups=trap.groups)
    return {"reported": out_of_bag_loss(model, trap), **on_fresh_rows(model, trap)}


def auto_forest(trap, seed):
    model = estimator("AutoForest", trap, seed)
    model.fit(trap.X, trap.y, trap.weights, groups=trap.groups)
    return {"reported": -model.best_score_, **on_fresh_rows(model, trap)}


def sweep_out_of_bag(trap, seed):
    model = estimator("RandomForest", trap, seed, derive="target_means")
    scoring = "neg_brier_score" if trap.classifies else "neg_mean_squared_error"
    search = fastbag.SweepCV(model, {"max_depth": [3, None]}, cv="oob", scoring=scoring)
    search.fit(trap.X, trap.y, sample_weight=trap.weights, groups=trap.groups)
    return {"reported": -search.best_score_, **on_fresh_rows(search.best_estimator_, trap)}


def command(name, trap, seed):
    """Run a command on the table as a file, without zero-weight rows since it takes no weights."""
    frame = trap.X.assign(**{} if trap.groups is None else {"group": trap.groups}, y=trap.y)
    frame = frame if trap.weights is None else frame[trap.weights > 0]
    with tempfile.TemporaryDirectory() as folder:
        file, saved, output = Path(folder, "table.csv"), Path(folder, "model"), io.StringIO()
        frame.to_csv(file, index=False)
        options = ["--save", saved, "--seed", seed, *["--intervals"] * (not trap.classifies)]
        if name == "sweep":
            options += ["--depths", "3,none", "--json", "--out", Path(folder, "out")]
        if trap.groups is not None:
            options += ["--cv", "group:group"] if name == "sweep" else ["--group", "group"]
        with (
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(errors := io.StringIO()),
        ):
            try:
                run_command([name, str(file), *map(str, options)])
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(errors.getvalue()) from None
        found = on_fresh_rows(fastbag.load(saved), trap)
    text = output.getvalue()
    if name == "sweep":
        report = json.loads(text)
        figures = -report["best_score"], -report["baseline_score"], report["better_than_baseline"]
    else:
        patterns = {
            "fit": ["On .*?(?:squared error|Brier score) ", "Baseline.*?(?:error|Brier score) "],
            "tune": [r"tuned forest \* +", "baseline: [a-z ]+"],
        }[name]
        numbers = (re.search(pattern + NUMBER, text)[1].replace(",", "") for pattern in patterns)
        figures = *map(float, numbers), "no better than the baseline" not in text
    return found | dict(zip(("reported", "baseline", "better"), figures, strict=True))


ENTRY_POINTS = {
    "Random forest": forest,
    "Forest with set splits": partial(forest, categorical_features="from_dtype"),
    "Bagged boosting": boosting,
    "Boosting with set splits": partial(boosting, categorical_features="from_dtype"),
    "AutoForest": auto_forest,
    'SweepCV(cv="oob")': sweep_out_of_bag,
    **{
        f"fastbag {name}": lambda trap, seed, name=name: command(name, trap, seed)
        for name in ("fit", "tune", "sweep")
    },
}
PLAIN_FORESTS = ("Random forest", "Forest with set splits")
ALWAYS_OUT_OF_BAG = (
    *PLAIN_FORESTS,
    "Bagged boosting",
    "Boosting with set splits",
    'SweepCV(cv="oob")',
)


def measure(trap_name, entry_name, n_rows, seeds):
    """Return a row for each seed, each with its own table."""
    with warnings.catch_warnings(action="ignore"):
        traps = ((TRAPS[trap_name](np.random.default_rng(seed), n_rows), seed) for seed in seeds)
        return pd.DataFrame([ENTRY_POINTS[entry_name](*trap) for trap in traps])


def ratio(runs):
    return runs.reported.mean() / runs.fresh.mean()


SWEEPS = {
    "5 folds": {"cv": KFold(5, shuffle=True, random_state=0)},
    "5 folds, 3 seeds": {"cv": KFold(5, shuffle=True, random_state=0), "n_seeds": 3},
    "5 folds, 4 times": {"cv": RepeatedKFold(n_splits=5, n_repeats=4, random_state=0)},
    "One split": {"cv": ShuffleSplit(1, test_size=0.3, random_state=0)},
    "Out of bag": {"cv": "oob"},
}
COMPARISONS = {
    "Leaves of 1 or 5 rows": (fastbag.RandomForestRegressor(40), {"min_samples_leaf": [1, 5]}),
    "Stumps on 1 or 2 features": (
        fastbag.RandomForestRegressor(40, max_depth=1),
        {"max_features": [1, 2]},
    ),
    "Features with or without replacement": (
        fastbag.BaggingRegressor(n_estimators=20, max_features=0.5),
        {"bootstrap_features": [False, True]},
    ),
}


def error_bars(comparison, sweep, n_rows, seeds):
    """Return a sweep's typical standard error, over the spread across new tables and seeds."""
    (model, grid), differences, errors = COMPARISONS[comparison], [], []
    for seed in seeds:
        trap = signal(np.random.default_rng(seed), n_rows)
        seeded = clone(model).set_params(random_state=100 * seed)
        search = fastbag.SweepCV(seeded, grid, scoring="neg_mean_squared_error", refit=False)
        with warnings.catch_warnings(action="ignore"):
            search.set_params(**SWEEPS[sweep]).fit(trap.X, trap.y)
        differences.append(np.diff(search.cv_results_["mean_test_score"])[0])
        errors.append(search.summary()[1]["standard_error"])
    return np.sqrt(np.mean(np.square(errors))) / np.std(differences, ddof=1)


def write_figures(n_rows, n_seeds):
    runs = {}
    for trap in TRAPS:
        seeds = range(n_seeds * (MORE_IN_TIME if trap in IN_TIME else 1))
        runs[trap] = {name: measure(trap, name, n_rows, seeds) for name in ENTRY_POINTS}
        print(trap, *(f"{ratio(own):.2f}" for own in runs[trap].values()), flush=True)

    def cell(trap, name):
        own = runs[trap][name]
        coverage = f", {own.coverage.mean():.0%}" if "coverage" in own else ""
        # These draw rows as scikit-learn does, or are asked to score out of bag whatever the order.
        is_blind = name in PLAIN_FORESTS and trap.startswith("duplicates")
        is_blind |= name in ALWAYS_OUT_OF_BAG and trap in IN_TIME
        return f"{ratio(own):.2f}{coverage}{' *' * is_blind}"

    def others(trap):
        plain, found = (
            runs[trap]["Random forest"],
            np.concatenate(runs[trap]["Random forest"].false),
        )
        commands = pd.concat(own for name, own in runs[trap].items() if "fastbag" in name)
        return [
            f"{runs[trap]['AutoForest'].fresh.mean() / plain.fresh.mean():.2f}",
            f"{found.mean():.0%}" if len(found) else "",
            f"{1 - commands.better.mean():.0%}",
        ]

    headings = ["AutoForest's error over a random forest's", "False findings", '"No better"']
    bars = [
        [
            name,
            *(
                f"{error_bars(name, sweep, n_rows // 2, range(4 * n_seeds)):.2f}"
                for sweep in SWEEPS
            ),
        ]
        for name in COMPARISONS
    ]
    scores = [[trap, *(cell(trap, name) for name in ENTRY_POINTS)] for trap in TRAPS]
    return "\n\n".join([
        "Each cell has the reported error over that on fresh rows, and the share of fresh rows in "
        f"{COVERAGE:.0%} intervals. They are means over {n_seeds} tables of {n_rows:,} rows, and "
        f"over {MORE_IN_TIME * n_seeds} for the last two.",
        table(["Table", *ENTRY_POINTS], scores),
        "False findings are the useless columns whose importance in a random forest is two "
        'standard errors above zero. "No better" is how often the commands say that a model is no '
        "better than the baseline.",
        table(["Table", *headings], [[trap, *others(trap)] for trap in TRAPS]),
        "Below is a sweep's standard error for the difference between two settings, over the "
        f"spread of that difference across {4 * n_seeds} tables of {n_rows // 2:,} rows, each with "
        "another seed. Above 1 is cautious.",
        table(["Settings", *SWEEPS], bars),
    ])  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1200)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    rewrite_figures(ROOT / "docs" / "validation.md", write_figures(options.rows, options.seeds))


if __name__ == "__main__":
    main()
