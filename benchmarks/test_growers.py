"""The faster growers against the general one, on both sides of the rules that choose them."""

import math

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from benchmarks.libraries import THREADS
from fastbag import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastbag.kernels.growing.batched import grow as batched
from fastbag.kernels.growing.presorted import choice
from fastbag.training import growing

# Rows, features, classes, and the distinct values of a feature. None means that all are distinct.
SHAPES = [
    *((3000, features, 2, values) for features in (10, 30, 120) for values in (10, None)),
    *((50_000, features, 2, values) for features in (10, 60) for values in (10, 500, None)),
    *((20_000, 20, classes, values) for classes in (10, 200) for values in (20, None)),
]


@pytest.mark.parametrize("grower", ["Gini", "general"])
@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_gini_grower(benchmark, settings, monkeypatch, shape, kind, grower):
    n_rows, n_features, n_classes, n_values = shape
    random = np.random.default_rng(0)
    X = random.random((settings.rows(n_rows), n_features))
    signal = X[:, :5] @ [3, 2, 2, 1, 1] + random.normal(0, 0.5, len(X))
    y = np.argsort(np.argsort(signal)) * min(n_classes, len(X) // 4) // len(X)
    X = np.floor(X * n_values) if n_values else X
    rule, choices = growing.is_gini_grower_faster, []

    def forced(*arguments):
        choices.append(rule(*arguments))
        return grower == "Gini"

    monkeypatch.setattr(growing, "is_gini_grower_faster", forced)
    model = kind(20, n_jobs=THREADS, random_state=0)
    benchmark.group = f"growers {kind.__name__} {shape}"
    benchmark.pedantic(lambda: model.fit(X, y), rounds=3, warmup_rounds=1)
    benchmark.extra_info.update(library=grower, chosen=choices[0] == (grower == "Gini"))
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((RandomForestRegressor, method) for method in ("general", "batches", "lists")),
        *((ExtraTreesRegressor, method) for method in ("general", "batches")),
    ],
)
@pytest.mark.parametrize("shape", [(200, 10), (1000, 10), (20_000, 10), (20_000, 32)], ids=str)
def test_regression_methods(benchmark, settings, monkeypatch, shape, kind, method):
    X, y = make_friedman1(settings.rows(shape[0]), shape[1], noise=1, random_state=0)
    monkeypatch.setattr(batched, "MIN_BAG_ROWS", math.inf if method == "general" else 0)
    monkeypatch.setattr(batched, "MAX_BATCHED_FEATURES", math.inf)
    monkeypatch.setattr(choice, "MAX_LEAF_SIZE", math.inf if method == "lists" else 0.0)
    model = kind(20, n_jobs=THREADS, random_state=0)
    benchmark.group, benchmark.extra_info["library"] = f"growers {kind.__name__} {shape}", method
    benchmark.pedantic(lambda: model.fit(X, y), rounds=3, warmup_rounds=1)
    assert model.score(X, y) > 0.9
