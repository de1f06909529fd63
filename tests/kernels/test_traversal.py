"""Each form of a block of rows, and each way down a tree, against a naive traversal."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.base import model_of
from fastbag.kernels.traversal.row_blocks import DenseBlock
from fastbag.model import prediction
from fastbag.model.row_blocks import RowBlocks


def random_matrix(random, n_rows, n_features, density):
    """Small integers of both signs and some NaN. The first features have the most non-zeros."""
    X = random.choice([-2, -1, 1, 2, 3, np.nan], (n_rows, n_features))
    odds = np.maximum(density, 1 / (2 + np.arange(n_features)))
    return np.where(random.random(X.shape) < odds, X, 0)


def fitted_forest(random, X, n_classes=0, **params):
    if n_classes:
        model, y = RandomForestClassifier(12, **params), random.integers(0, n_classes, len(X))
    else:
        model, y = RandomForestRegressor(12, max_features=0.3, **params), random.random(len(X))
    return model_of(model.fit(X, y)).forest


def assert_predicts_as_naive_traversal(forest, X):
    dense = X.toarray() if sparse.issparse(X) else X
    lefts, features = forest.children()[0], forest.features()
    nodes = np.tile(forest.roots, (len(dense), 1))
    for _ in range(forest.depths.max()):
        cells = np.take_along_axis(dense, features[nodes], axis=1)
        is_above = cells > forest.thresholds()[nodes]
        nodes = lefts[nodes] + np.where(np.isnan(cells), forest.missing_right()[nodes], is_above)
    assert_array_equal(forest.leaves(X, 1), nodes - forest.roots)
    assert_array_equal(forest.mean(X, 1), sum(forest.values()[nodes.T]) / len(forest))


def first_block(forest, X):
    return RowBlocks(X, forest.depths)[0 : X.shape[0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("depth", [1, 3, 4, 5, None])
def test_dense_rows_reach_the_same_leaves_in_either_layout(dtype, depth):
    random = np.random.default_rng(0)
    forest = fitted_forest(random, random_matrix(random, 200, 7, 0.7), max_depth=depth)
    for n_rows in 24, 32, 33, 64, 511, 513, 1100:
        X = random_matrix(random, n_rows, 7, 0.7).astype(dtype)
        X[random.random(X.shape) < 0.02] = np.inf
        assert_predicts_as_naive_traversal(forest, X)
        assert_predicts_as_naive_traversal(forest, np.asfortranarray(X))
    assert first_block(forest, X[:513]).feature_stride == 1
    assert first_block(forest, np.asfortranarray(X)).row_stride == 1


@pytest.mark.parametrize("min_rows", [2, 100, 1000])
def test_leaves_among_the_top_levels_keep_their_rows(min_rows):
    random = np.random.default_rng(1)
    forest = fitted_forest(random, random_matrix(random, 300, 1, 0.5), min_samples_split=min_rows)
    assert_predicts_as_naive_traversal(forest, random_matrix(random, 3000, 1, 0.5))


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_that_are_preloaded_reach_the_same_leaves(monkeypatch, order):
    monkeypatch.setattr(prediction, "_SMALL_FOREST_NODES", 0)
    random = np.random.default_rng(2)
    forest = fitted_forest(random, random_matrix(random, 100, 60, 0.5))
    X = random_matrix(random, 2500, 60, 0.5)
    assert_predicts_as_naive_traversal(forest, np.asarray(X, order=order))


@pytest.mark.parametrize(
    ("n_features", "density", "depth", "n_rows", "form"),
    [
        (20, 0.3, None, 700, "dense"),
        (2500, 0.002, None, 1, "rows"),
        (2500, 0.002, None, 40, "columns"),
        (2500, 0.002, None, 4200, "columns"),
        (2500, 0.002, 1, 64, "rows"),
        (2500, 0.1, 4, 600, "rows"),
        (900, 0.03, None, 600, "columns"),
    ],
)
def test_sparse_rows_reach_the_same_leaves_in_each_form(n_features, density, depth, n_rows, form):
    random = np.random.default_rng(3)
    forest = fitted_forest(random, random_matrix(random, 150, n_features, density), max_depth=depth)
    X = sparse.csr_array(random_matrix(random, n_rows, n_features, density))
    block = first_block(forest, X)
    if isinstance(block, DenseBlock):
        assert form == "dense"
    else:
        assert form == ("columns" if len(block.columns.starts) else "rows")
    assert_predicts_as_naive_traversal(forest, X)


def test_later_blocks_of_sparse_rows_have_their_own_columns(monkeypatch):
    monkeypatch.setattr(prediction, "_MAX_BLOCK_ROWS", 100)
    random = np.random.default_rng(4)
    forest = fitted_forest(random, random_matrix(random, 150, 500, 0.002))
    X = random_matrix(random, 450, 500, 0.002)
    X[200:300] = 0
    assert_predicts_as_naive_traversal(forest, sparse.csr_array(X))


@pytest.mark.parametrize(("n_classes", "leaf_rows"), [(3, 1), (8, 3), (40, 2), (40, 60)])
def test_leaves_with_any_number_of_classes_are_added_exactly(n_classes, leaf_rows):
    random = np.random.default_rng(5)
    X = random_matrix(random, 400, 5, 0.7)
    forest = fitted_forest(random, X, n_classes, min_samples_leaf=leaf_rows)
    for n_rows in 25, 512, 1037:
        assert_predicts_as_naive_traversal(forest, random_matrix(random, n_rows, 5, 0.7))
