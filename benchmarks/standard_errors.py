"""Standard errors against refits, and their speed. It rewrites docs/standard-errors.md's figures.

python -m benchmarks.standard_errors
"""

import importlib
import time
import warnings
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble
from sklearn.datasets import make_friedman1

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.report import ROOT, duration, rewrite_figures, table

N_TEST_ROWS, N_REFITS, N_ESTIMATES, N_TIMINGS = 100, 100, 10, 5
SIZES = ((300, 1000), (300, 100), (3000, 1600), (3000, 100))  # Rows and trees.
TIMED = ((300, 1000, 1000), (3000, 2000, 3000), (20_000, 500, 5000))  # And rows to predict.


class Case(NamedTuple):
    """An estimator, and how its data is generated. Rows of one group are nearly equal."""

    kind: Any = fastbag.RandomForestRegressor
    params: dict[str, Any] = {}  # noqa: RUF012
    signal: float = 1.0
    group_size: int = 1

    def fit(self, n_rows, n_trees, seed):
        random = np.random.default_rng(seed)
        X, y = make_friedman1(n_rows // self.group_size, 6, random_state=seed)
        y = self.signal * (y - 14) + 2 * random.normal(size=len(y))
        groups = np.arange(len(y)).repeat(self.group_size)
        X, y = X[groups] + random.normal(size=(len(groups), 6)) / 100, y[groups]
        model = self.kind(n_estimators=n_trees, random_state=seed, **self.params)
        is_classifier = hasattr(model, "predict_proba")
        return model.fit(X, y > 0 if is_classifier else y, groups=groups)


CASES = {
    "Random forest": Case(),
    "The same, on pure noise": Case(signal=0),
    "One feature at each node, on pure noise": Case(params={"max_features": 1}, signal=0),
    "Trees of depth 3": Case(params={"max_depth": 3}),
    "Two classes": Case(fastbag.RandomForestClassifier),
    "Groups of 5 rows": Case(group_size=5),
    "Extra trees on half of the rows": Case(fastbag.ExtraTreesRegressor, {"max_samples": 0.5}),
}


def variance_ratio(case, n_rows, n_trees, n_refits=N_REFITS, n_estimates=N_ESTIMATES):
    """Return the mean squared standard error, over the variance of refits to fresh samples."""
    X, predictions, estimates = np.random.default_rng(0).random((N_TEST_ROWS, 6)), [], []
    for seed in range(n_refits):
        model = case.fit(n_rows, n_trees, seed + 1)
        predictions.append(getattr(model, "predict_proba", model.predict)(X))
        if seed < n_estimates:
            with warnings.catch_warnings(action="ignore"):
                estimates.append(model.predict_standard_error(X) ** 2)
    return np.mean(estimates) / np.var(predictions, axis=0, ddof=1).mean()


def median_seconds(call):
    times = []
    for _ in range(N_TIMINGS + 1):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return np.median(times[1:])


def timing(n_rows, n_trees, n_predicted):
    """Time each library on its own forest, and forestci with and without its calibration."""
    X, y = make_friedman1(n_rows + n_predicted, 6, noise=2, random_state=0)
    options = {"n_estimators": n_trees, "n_jobs": THREADS, "random_state": 0}
    ours, theirs = (
        module.RandomForestRegressor(**options).fit(X[:n_rows], y[:n_rows])
        for module in (fastbag, ensemble)
    )
    new, error = X[n_rows:], importlib.import_module("forestci").random_forest_error
    with warnings.catch_warnings(action="ignore"):
        own = median_seconds(lambda: ours.predict_standard_error(new))
        peers = [
            median_seconds(lambda c=calibrate: error(theirs, (n_rows, 6), new, calibrate=c))
            for calibrate in (True, False)
        ]
    sizes = (f"{size:,}" for size in (n_rows, n_trees, n_predicted))
    return [*sizes, duration(own), *(f"{seconds / own:.1f}×" for seconds in peers)]


def main():
    ratios = []
    for name, case in CASES.items():
        refits = (
            N_REFITS if n_rows * n_trees < 1e6 else N_REFITS // 5 for n_rows, n_trees in SIZES
        )
        found = (variance_ratio(case, *size, n) for size, n in zip(SIZES, refits, strict=True))
        ratios.append([name, *(f"{ratio:.2f}" for ratio in found)])
        print(*ratios[-1], flush=True)
    headings = ["Rows", "Trees", "Rows predicted", "Time", "forestci", "forestci, uncalibrated"]
    figures = "\n\n".join([
        table(["Model", *(f"{rows:,} rows, {trees:,} trees" for rows, trees in SIZES)], ratios),
        f"The next table has fastbag's time, and that of forestci {metadata.version('forestci')} "
        "divided by it. Without its calibration, forestci's variances can be negative.",
        table(headings, [timing(*sizes) for sizes in TIMED]),
    ])  # fmt: skip
    rewrite_figures(ROOT / "docs" / "standard-errors.md", figures)


if __name__ == "__main__":
    main()
