"""Generated data, and comparisons that several test files share."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier

from fastbag import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastbag.estimators.base import model_of

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests" / "samples"  # Files that earlier releases wrote.
NEW_YORK = "America/New_York"

SEEDS = st.integers(0, 2**32 - 1)

# Ties, constants and values that only float64 tells apart.
COLUMNS = {
    "normal": lambda random, n: random.normal(size=n),
    "binary": lambda random, n: random.integers(0, 2, n),
    "few": lambda random, n: random.integers(0, 12, n),
    "many": lambda random, n: random.integers(0, 400, n),
    "rare": lambda random, n: random.random(n) < 0.03,
    "constant": lambda random, n: np.full(n, 3.0),
    "close": lambda random, n: 1 + random.integers(0, 50, n) * 2.0**-52,
    "extreme": lambda random, n: random.choice([-0.0, 0.0, 1e-300, -1e300], n),
    "ascending": lambda random, n: np.arange(n),
}


class Problem(NamedTuple):
    model: Any
    X: Any
    y: Any
    weights: Any


def examples(count):
    """Run a property test on this many examples, the same ones each time."""
    return settings(max_examples=count, derandomize=True, deadline=None, database=None,
                    report_multiple_bugs=False,
                    suppress_health_check=list(HealthCheck))  # fmt: skip


def slow_except(values, *quick):
    """Return values for `pytest.mark.parametrize`, with all but `quick` marked as slow."""
    slow = pytest.mark.slow
    return [value if value in quick else pytest.param(value, marks=slow) for value in values]


@st.composite
def columns(draw, n_rows, n_features):
    random = np.random.default_rng(draw(SEEDS))
    X = np.empty((n_rows, n_features))
    for column in X.T:
        column[:] = COLUMNS[draw(st.sampled_from(list(COLUMNS)))](random, n_rows)
        column[random.random(n_rows) < draw(st.sampled_from([0, 0, 0, 0.02, 0.4, 1]))] = np.nan
    return X


REGRESSION_CRITERIA = ("squared_error", "poisson", "absolute_error")
# Each of these options rules out the splitter that uses integer sums.
OPTIONS = (
    "entropy",
    "poisson",
    "absolute_error",
    "outputs",
    "weights",
    "wide",
    "monotonic",
    "random",
)


@st.composite
def problems(draw, rows=(3, 12, 60, 150, 400), *, options=None, more=False, mostly_zero=False):
    """An unfitted forest, X, y and sample weights, which shrink towards the plainest.

    It has the given `options`, and perhaps `more`. By default, half have some.
    """
    n_rows = draw(st.sampled_from(rows))
    random = np.random.default_rng(draw(SEEDS))
    X = draw(columns(n_rows, draw(st.sampled_from([1, 3, 8, 11]))))
    if mostly_zero:
        X = np.tile(X, draw(st.sampled_from([1, 5])))
        X[random.random(X.shape) >= draw(st.sampled_from([0.02, 0.2, 0.9]))] = 0
    others = st.lists(st.sampled_from(OPTIONS), max_size=3, unique=True)
    if options is None:
        options, more = (), draw(st.booleans())
    chosen = [*options, *(draw(others) if more else [])]
    criterion = next((name for name in chosen if name in OPTIONS[:3]), None)
    shaped_by = next((name for name in chosen if name in ("outputs", "monotonic")), None)
    shape = (n_rows, 2) if shaped_by == "outputs" else (n_rows,)
    signal = np.argsort(np.argsort(X[:, -1])).reshape(-1, *[1] * (len(shape) - 1)) / n_rows
    noisy = signal * draw(st.sampled_from([0, 4])) + random.normal(size=shape)
    real_weights = "weights" in chosen or "wide" in chosen
    settings = {
        "n_estimators": 2,
        "bootstrap": not real_weights and draw(st.booleans()),
        "min_samples_leaf": draw(st.sampled_from([1, 1, 2, 7])),
        "min_weight_fraction_leaf": draw(st.sampled_from([0, 0, 0.031])),
        "max_features": draw(st.sampled_from([None, None, 1, 0.5])),
        "monotonic_cst": random.integers(-1, 2, X.shape[1]) if shaped_by == "monotonic" else None,
        "random_state": draw(SEEDS),
    }
    if criterion == "entropy" or (criterion is None and draw(st.booleans())):
        n_classes = 2 if shaped_by == "monotonic" else draw(st.sampled_from([2, 3, 9]))
        y = np.floor(noisy * 2).astype(int) % n_classes
        kind = ExtraTreesClassifier if "random" in chosen else RandomForestClassifier
        model = kind(criterion=criterion or "gini", **settings)
    else:
        y = draw(st.sampled_from([np.positive, np.round, _skewed, _shifted]))(noisy)
        if criterion == "poisson":
            y = np.maximum(y, 0)
            y[0] += 1
        kind = ExtraTreesRegressor if "random" in chosen else RandomForestRegressor
        model = kind(criterion=criterion or "squared_error", **settings)
    weights = None
    if real_weights or draw(st.booleans()):
        real = real_weights or (settings["bootstrap"] and draw(st.booleans()))
        weights = random.random(n_rows) if real else random.integers(0, 4, n_rows)
        if "wide" in chosen:
            light = noisy.reshape(n_rows, -1)[:, 0] > draw(st.sampled_from([-9, 0, 2]))
            weights[light] *= draw(st.sampled_from([1e-13, 1e-19, 1e-60]))
        weights[0] = 1
    return Problem(model, X, y, weights)


@st.composite
def categorical_problems(draw, max_levels=8, **options):
    """One of `problems`, in which some columns are categorical and may matter to the target."""
    model, X, y, weights = draw(problems(**options))
    random = np.random.default_rng(draw(SEEDS))
    is_categorical = random.random(X.shape[1]) < draw(st.sampled_from([1, 0.4]))
    is_categorical[-1] = True
    for feature in np.flatnonzero(is_categorical):
        # Small integers are stored as a bit mask, and any other values in a list.
        scale, n_levels = draw(st.sampled_from([1, 1, 9, -0.5])), random.integers(2, max_levels)
        values = random.permutation(max_levels)[:n_levels] * scale
        by_rank = np.argsort(np.argsort(X[:, feature])) * n_levels // len(X)
        is_noisy = random.random(len(X)) < 0.3
        levels = np.where(is_noisy, random.integers(0, n_levels, len(X)), by_rank)
        X[:, feature] = np.where(np.isnan(X[:, feature]), np.nan, values[levels])
    if model.monotonic_cst is not None:
        model.monotonic_cst[is_categorical] = 0
    if model.criterion == "absolute_error":
        model.criterion = "squared_error"
    return Problem(model.set_params(categorical_features=is_categorical), X, y, weights)


def _skewed(y):
    return np.exp(3 * y)


def _shifted(y):
    return y + 1e6


def assert_same_trees(first, second, but=()):
    assert len(first) == len(second)
    for one, other in zip(first, second, strict=True):
        for name, array in vars(one.tree_).items():
            if not name.startswith("_") and name not in but:
                np.testing.assert_equal(array, getattr(other.tree_, name), err_msg=name)


def forest_arrays(estimator):
    return model_of(estimator).forest.to_arrays()


def run_python(*arguments, cwd=ROOT, timeout=900, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def answers(model, X):
    """Return the predictions or class probabilities, with a column for each output or class."""
    if not is_classifier(model):
        return model.predict(X).reshape(len(X), -1)
    return np.hstack(model.predict_proba(X)) if model.n_outputs_ > 1 else model.predict_proba(X)
