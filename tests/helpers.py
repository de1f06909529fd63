"""Generated data, and comparisons that several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from fastbag import RandomForestClassifier, RandomForestRegressor

ROOT = Path(__file__).parent.parent


def awkward_columns(random, n_rows, n_features):
    """Columns with ties, NaN, constants, copies and values that only float64 tells apart."""
    makers = [
        lambda: random.normal(size=n_rows),
        lambda: random.integers(0, 2, n_rows),
        lambda: random.integers(0, 12, n_rows),
        lambda: random.integers(0, 400, n_rows),
        lambda: random.random(n_rows) < 0.03,
        lambda: np.full(n_rows, 3.0),
        lambda: 1 + random.integers(0, 50, n_rows) * 2.0**-52,
        lambda: random.choice([-0.0, 0.0, 1e-300, -1e300], n_rows),
        lambda: np.arange(n_rows),
    ]
    X = np.column_stack([makers[k]() for k in random.integers(0, len(makers), n_features)])
    X = X.astype(float)
    missing_shares = random.choice([0, 0, 0, 0.02, 0.4, 1], n_features)
    X[random.random(X.shape) < missing_shares] = np.nan
    return X


def awkward_problem(seed, n_rows=None):
    """Return an unfitted forest with random settings, X, y and sample weights."""
    random = np.random.default_rng(seed)
    n_rows = n_rows or int(random.choice([3, 12, 60, 150, 400]))
    X = awkward_columns(random, n_rows, int(random.choice([1, 3, 8, 11])))
    shape = (n_rows, 2) if random.random() < 0.15 else (n_rows,)
    signal = np.argsort(np.argsort(X[:, -1])).reshape(-1, *[1] * (len(shape) - 1)) / n_rows
    noisy = signal * random.choice([0, 4]) + random.normal(size=shape)
    settings = {
        "n_estimators": 2,
        "bootstrap": bool(random.random() < 0.6),
        "min_samples_leaf": int(random.choice([1, 1, 2, 7])),
        "min_weight_fraction_leaf": float(random.choice([0, 0, 0.031])),
        "random_state": seed,
    }
    if random.random() < 0.5:
        y = [noisy, np.round(noisy), np.exp(3 * noisy), noisy + 1e6][random.integers(4)]
        model = RandomForestRegressor(**settings)
    else:
        y = np.floor(noisy * 2).astype(int) % random.choice([2, 2, 3, 9])
        criterion = str(random.choice(["gini", "gini", "entropy"]))
        model = RandomForestClassifier(criterion=criterion, max_features=None, **settings)
    weights = [None, None, random.integers(0, 4, n_rows), random.random(n_rows)][random.integers(4)]
    if weights is not None:
        weights[0] = 1
    return model, X, y, weights


def assert_same_trees(first, second):
    assert len(first) == len(second)
    for one, other in zip(first, second, strict=True):
        for name, array in vars(one.tree_).items():
            if not name.startswith("_"):
                np.testing.assert_array_equal(array, getattr(other.tree_, name), err_msg=name)


def run_python(*arguments, cwd=ROOT, timeout=900, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
