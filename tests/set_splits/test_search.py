"""Set splits are the best of all subsets, and every method of growing finds the same ones."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare
from sklearn import clone

from fastbag import (
    BaggedBoostingClassifier,
    BaggedBoostingRegressor,
    BaggingClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastbag.kernels.level_sets import allocate_list_buffer
from fastbag.training import grower
from fastbag.training.boosting import member
from tests.helpers import (
    OPTIONS,
    SEEDS,
    assert_same_trees,
    categorical_problems,
    examples,
    forest_arrays,
)
from tests.kernels.test_gini_grower import assert_same_as_general, classifications
from tests.oracle import check_forest, naive_leaves

STUMP = {"n_estimators": 1, "max_depth": 1, "max_features": None, "categorical_features": [0]}
ONE_ROUND = {"n_rounds": 1, "subsample": 1, "learning_rate": 1, "n_iter_no_change": None}


@examples(120)
@given(categorical_problems(rows=(3, 12, 60, 150), options=set()))
def test_no_subset_of_the_levels_is_better(problem):
    check_forest(*problem)


@pytest.mark.parametrize("option", [name for name in OPTIONS if name != "absolute_error"])
@examples(25)
@given(data=st.data())
def test_every_option_finds_the_best_subset(option, data):
    check_forest(*data.draw(categorical_problems(rows=(3, 12, 90), options={option}, more=True)))


@examples(80)
@given(classifications([5, 40, 300, 3000]), SEEDS, st.booleans())
def test_the_gini_grower_finds_the_same_sets(problem, seed, is_bagging):
    model, X, y, weights = problem
    is_categorical = np.random.default_rng(seed).random(X.shape[1]) < 0.6
    is_categorical[seed % X.shape[1]] = True
    if is_bagging:  # Its trees may draw a feature twice.
        model = BaggingClassifier(n_estimators=2, bootstrap_features=True, random_state=seed)
    model.set_params(categorical_features=is_categorical)
    assert assert_same_as_general(model, X, y % 2, weights)


def many_levels(n_rows, n_levels, seed=0):
    """A column of levels with random effects, one of numbers, and a noisy target."""
    random = np.random.default_rng(seed)
    levels, numbers = random.integers(0, n_levels, n_rows), random.random(n_rows)
    y = random.normal(size=n_levels)[levels] + numbers + random.normal(size=n_rows) / 2
    return np.c_[np.where(random.random(n_rows) < 0.02, np.nan, levels), numbers], y


def best_loss_in_order_of_means(column, y, weights):
    levels = np.unique(column, return_inverse=True)[1]
    sizes, sums = np.bincount(levels, weights), np.bincount(levels, weights * y)
    order = np.argsort(sums / sizes)
    left, total = sizes[order].cumsum()[:-1], sums[order].cumsum()[:-1]
    return (
        weights @ y**2 - (total**2 / left + (sums.sum() - total) ** 2 / (sizes.sum() - left)).max()
    )


@pytest.mark.parametrize("n_levels", [100, 129, 5000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(bootstrap=False, **STUMP),
        RandomForestClassifier(bootstrap=False, **STUMP),
        BaggedBoostingRegressor(**STUMP, **ONE_ROUND),
    ],
    ids=["values", "classes", "boosting"],
)
def test_thousands_of_levels_get_the_best_set(model, weighted, n_levels):
    X, y = many_levels(20_000, n_levels)
    y = (y > 0.5) * 1.0 if isinstance(model, RandomForestClassifier) else y
    weights = np.random.default_rng(1).random(len(y)) if weighted else np.ones(len(y))
    rows = model.fit(X, y, weights).estimators_samples_[0]
    X, y, weights = X[rows], y[rows], weights[rows]
    leaves = model.apply(X)[:, 0]
    loss = best_loss_in_order_of_means(leaves, y, weights)
    assert loss == pytest.approx(best_loss_in_order_of_means(X[:, 0], y, weights), rel=1e-9)


@pytest.mark.parametrize("n_rows", [1, 23, 700])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32])
@pytest.mark.parametrize("depth", [1, None])
@pytest.mark.parametrize("n_levels", [7, 52, 400])
def test_every_traversal_applies_the_sets(n_levels, depth, form, n_rows):
    model = RandomForestRegressor(70, max_depth=depth, categorical_features=[0], random_state=0)
    model.fit(*many_levels(600, n_levels))
    X = many_levels(n_rows, n_levels + 3, seed=1)[0]
    X[1:9, 0] = [-1, 0.5, 50.5, 51, 64, 1e30, -0.0, np.nan][: n_rows - 1]
    X = form(X)
    trees = [tree.tree_ for tree in model]
    leaves = np.column_stack([naive_leaves(tree, X) for tree in trees])
    assert_array_equal(model.apply(X), leaves)
    values = [tree.value[nodes, 0, 0] for tree, nodes in zip(trees, leaves.T, strict=True)]
    assert_allclose(model.predict(X), np.mean(values, axis=0))
    assert_allclose(model.predict(np.tile(X, (8, 1)))[:n_rows], np.mean(values, axis=0))


@pytest.mark.parametrize(
    "kind", [RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor]
)
def test_full_buffers_and_threads_change_no_tree(kind):
    X, y = many_levels(3000, 500)
    model = kind(12, n_jobs=1, categorical_features=[0], random_state=0).fit(X, y > 0)
    with mock.patch.object(grower, "allocate_list_buffer") as allocate:
        allocate.side_effect = lambda size: allocate_list_buffer(
            size if allocate.call_count > 2 else 3
        )
        again = clone(model).set_params(n_jobs=2).fit(X, y > 0)
    assert allocate.call_count > 2
    np.testing.assert_equal(forest_arrays(again), forest_arrays(model))


def test_a_full_buffer_changes_no_boosted_member(monkeypatch):
    X, y = many_levels(3000, 500)
    model = BaggedBoostingRegressor(2, n_rounds=20, categorical_features=[0], random_state=0)
    expected = model.fit(X, y).predict(X)
    monkeypatch.setattr(member, "_LISTED_PER_BATCH", 3)
    assert_array_equal(model.fit(X, y).predict(X), expected)


def test_a_large_table_with_compacted_subtrees_fits_its_rows():
    X, y = many_levels(70_000, 300)
    for kind in RandomForestRegressor, ExtraTreesRegressor:
        model = kind(1, bootstrap=False, categorical_features=[0], random_state=0).fit(X, y)
        assert_allclose(model.predict(X), y)


@pytest.mark.parametrize("limit", [{"max_leaf_nodes": 9}, {"max_depth": 3}])
def test_a_limited_tree_begins_as_the_full_tree_does(limit):
    X, y = many_levels(800, 90)
    full = RandomForestRegressor(6, categorical_features=[0], random_state=0).fit(X, y)
    limited = clone(full).set_params(n_estimators=3, **limit).fit(X, y)
    assert_same_trees(clone(full).set_params(n_estimators=3).fit(X, y), full[:3])
    for small, large in zip(limited, full, strict=False):
        pairs = np.unique(np.c_[large.apply(X), small.apply(X)], axis=0)
        assert len(pairs) == len(np.unique(pairs[:, 0]))  # Each full leaf lies in one small leaf.
        assert_array_equal(small.tree_.level_sets[0], large.tree_.level_sets[0])


def test_extra_trees_draw_every_split_of_the_levels_equally_often():
    X = np.array([[3.0], [70.0], [-1.0], [np.nan]])
    model = ExtraTreesRegressor(**STUMP | {"n_estimators": 2800}, random_state=0)
    sides = model.fit(X, np.arange(4)).apply(X) - 1
    patterns, counts = np.unique(sides, axis=1, return_counts=True)
    assert patterns.shape[1] == 2**4 - 2
    assert chisquare(counts).pvalue > 0.001


MULTICLASS_STUMPS = [
    RandomForestClassifier(bootstrap=False, **STUMP),
    RandomForestClassifier(bootstrap=False, criterion="entropy", **STUMP),
    BaggedBoostingClassifier(**STUMP, **ONE_ROUND),
]


@pytest.mark.parametrize("model", MULTICLASS_STUMPS, ids=["gini", "entropy", "boosting"])
def test_levels_are_parted_by_classes_other_than_the_commonest(model):
    levels = np.repeat(np.arange(12), 100)
    is_odd = np.isin(levels, [1, 4, 5, 7, 10])
    y = np.where(np.arange(1200) % 2, 0, 1 + is_odd)  # Class 0 is half of every level.
    leaves = model.fit(levels[:, None], y).apply(levels[:, None])[:, 0]
    assert len(set(zip(leaves, is_odd, strict=True))) == 2 == len(set(leaves))


@pytest.mark.parametrize("task", ["classes", "outputs", "boosting"])
def test_the_order_for_several_means_is_their_first_principal_component(task):
    random = np.random.default_rng(0)
    levels = random.integers(0, 30, 4000)
    effects = random.normal(size=(30, 1)) * [2, -1, 0, -1] + random.normal(size=(30, 4)) / 4
    Y = effects[levels] + random.gumbel(size=(4000, 4))
    if task == "outputs":
        model = RandomForestRegressor(bootstrap=False, **STUMP).fit(levels[:, None], Y)
    else:
        model = clone(MULTICLASS_STUMPS[-1 if task == "boosting" else 0])
        model.fit(levels[:, None], Y.argmax(axis=1))
        Y = np.eye(4)[Y.argmax(axis=1)]
    rows = model.estimators_samples_[0]
    means = np.array([Y[rows][levels[rows] == level].mean(axis=0) for level in range(30)])
    component = np.linalg.eigh(np.cov(means.T, fweights=np.bincount(levels[rows])))[1][:, -1]
    in_order = model.apply(np.argsort(means @ component)[:, None])[:, 0]
    assert np.count_nonzero(np.diff(in_order)) == 1
