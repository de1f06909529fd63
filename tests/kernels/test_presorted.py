"""Presorted lists and batches of small nodes grow the trees of the general grower, bit for bit."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone
from sklearn.datasets import make_friedman1

from fastbag import ExtraTreesRegressor, RandomForestRegressor
from fastbag.kernels.growing.batched import grow as batched
from fastbag.kernels.growing.presorted import choice
from fastbag.kernels.growing.presorted.lists import MAX_LIST_ROWS
from fastbag.kernels.growing.presorted.search import MAX_ROW_WEIGHT
from fastbag.training import grower
from tests.helpers import SEEDS, assert_same_trees, columns, examples
from tests.oracle import Oracle
from tests.training.helpers import with_rules

TARGETS = {
    "normal": np.positive,
    "tied": np.round,
    "binary": np.sign,
    "skewed": lambda y: np.exp(3 * y),
    "shifted": lambda y: y + 1e9,
    "huge": lambda y: y * 1e140,
    "subnormal": lambda y: y * 1e-315,
}


@contextmanager
def forced(lists):
    """Use batches whatever the shape of the table, and presorted lists either always or never."""
    with (
        mock.patch.object(batched, "MIN_BAG_ROWS", 0),
        mock.patch.object(batched, "MAX_BATCHED_FEATURES", math.inf),
        mock.patch.object(choice, "MAX_LEAF_SIZE", math.inf if lists else 0.0),
    ):
        yield


def assert_same_as_general(model, *data):
    with with_rules(max_pairwise_rows=0):
        general = clone(model).fit(*data)
    for lists in (False, True):
        with forced(lists):
            assert_same_trees(model.fit(*data), general)
        assert [tree.get_depth() for tree in model] == [tree.get_depth() for tree in general]


@st.composite
def regressions(draw, rows, targets=tuple(TARGETS)):
    n_rows, random = draw(st.sampled_from(rows)), np.random.default_rng(draw(SEEDS))
    X = draw(columns(n_rows, draw(st.sampled_from([1, 3, 8, 11, 19]))))
    signal = np.argsort(np.argsort(X[:, -1])) / n_rows * draw(st.sampled_from([0, 4]))
    y = TARGETS[draw(st.sampled_from(targets))](signal + random.normal(size=n_rows))
    model = RandomForestRegressor(
        3,
        bootstrap=draw(st.booleans()),
        max_depth=draw(st.sampled_from([None, None, n_rows.bit_length()])),
        min_impurity_decrease=draw(st.sampled_from([0, 0, 1e-3])),
        random_state=draw(SEEDS),
    )
    max_weight = draw(st.sampled_from([1, 3, MAX_ROW_WEIGHT, 20_000]))
    weights = random.integers(0, max_weight + 1, n_rows)
    weights[0] = 1
    return model, X, y, None if model.bootstrap else weights


@examples(120)
@given(regressions([2, 9, 16, 17, 40, 300, 2500]))
def test_every_method_grows_the_same_regression_trees(problem):
    assert_same_as_general(*problem)


@examples(120)
@given(regressions([2, 9, 16, 17, 40, 300, 2500]), st.sampled_from([None, 1, 1e-19]), st.booleans())
def test_batches_grow_the_same_extra_trees(problem, light, single):
    forest, X, y, weights = problem
    model = ExtraTreesRegressor(**forest.get_params())
    if light and weights is not None:
        weights = weights * np.where(y > np.median(y), light, 1) * np.linspace(1, 2, len(y))
    X = np.clip(X, -1e30, 1e30).astype(np.float32) if single else X
    assert_same_as_general(model, X, y, weights)


@examples(40)
@given(regressions([9, 40, 150], ["normal", "tied", "skewed"]), st.booleans())
def test_every_split_is_the_best_by_brute_force(problem, lists):
    model, X, y, weights = problem
    with forced(lists):
        model.set_params(max_depth=None, min_impurity_decrease=0).fit(X, y, weights)
    counts = np.bincount(model.estimators_samples_[-1], minlength=len(y)).astype(float)
    Oracle(model, len(model) - 1, X, y, counts if weights is None else counts * weights).check()


@pytest.mark.parametrize(
    ("n_rows", "n_features", "dtype"),
    [(MAX_LIST_ROWS, 5, np.float64), (MAX_LIST_ROWS + 1, 9, np.float32), (3000, 400, np.float64)],
)
def test_large_tables_get_the_same_trees(n_rows, n_features, dtype):
    X, y = make_friedman1(n_rows, n_features, noise=1, random_state=0)
    X[::9, 1], X[:, 2] = np.nan, X[:, 2].round(1)
    model = RandomForestRegressor(1, bootstrap=False, random_state=0)
    assert_same_as_general(model, X.astype(dtype), y)


def test_a_full_buffer_of_nodes_changes_no_bit(monkeypatch):
    X, y = make_friedman1(1500, noise=1, random_state=0)
    monkeypatch.setattr(grower, "_SLAB_BYTES", 1000)
    assert_same_as_general(RandomForestRegressor(3, n_jobs=1, random_state=0), X, y.round())


def test_a_cancelled_fit_finishes_no_tree(monkeypatch):
    def cancelled(data, rules, workspace, *others):
        workspace.splitter.cancel[0] = 1
        finished.append(grow(data, rules, workspace, *others))
        return finished[-1]

    finished, grow = [], grower.grow_trees
    monkeypatch.setattr(grower, "grow_trees", cancelled)
    with forced(lists=True), pytest.raises(InterruptedError):
        RandomForestRegressor(2, n_jobs=1).fit(*make_friedman1(500, random_state=0))
    assert finished == [0]
