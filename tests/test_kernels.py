"""Ranking, drawing and walking, each against a naive twin."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import is_classifier

from fastbag.engine.arrays import as_matrix
from fastbag.engine.bags import Bags, Stratum
from fastbag.engine.ranking import rank_columns
from tests.helpers import awkward_columns, awkward_problem


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(10))
def test_ranks_are_places_among_the_distinct_values(seed, dtype):
    random = np.random.default_rng(seed)
    X = awkward_columns(random, int(random.choice([1, 2, 257, 5000])), 13)
    X = (np.clip(X, -1e30, 1e30) * random.choice([-1, 1], 13)).astype(dtype)
    ranks = np.hstack(rank_columns(as_matrix(X), 2).reshape(2, len(X), 8))
    for column, found in zip(X.T, ranks.T, strict=False):
        expected = np.unique(column, return_inverse=True)[1]
        np.testing.assert_array_equal(found, np.where(np.isnan(column), -1, expected))


@pytest.mark.parametrize(
    ("replace", "odds"), [(True, None), (False, None), (True, np.arange(50.0) ** 2 % 7)]
)
def test_draws_follow_their_probabilities(replace, odds):
    counts = Bags(0, 50, [Stratum.of(50, 20, odds)], replace).counts(slice(0, 4000))
    odds = np.ones(50) if odds is None else odds
    assert (counts.sum(axis=1) == 20).all()
    assert (counts.max() > 1) == replace
    assert not counts[:, odds == 0].any()
    expected = odds[odds > 0] / odds.sum() * counts.sum()
    assert stats.chisquare(counts.sum(axis=0)[odds > 0], expected).pvalue > 0.001


def naive_leaf(nodes, row):
    node = 0
    while nodes.children_left[node] >= 0:
        value = row[nodes.feature[node]]
        left = nodes.missing_go_to_left[node] if np.isnan(value) else value <= nodes.threshold[node]
        node = nodes.children_left[node] if left else nodes.children_right[node]
    return node


@pytest.mark.parametrize("seed", range(90))
def test_walks_reach_the_leaves_of_a_plain_walk(seed):
    model, X, y, weights = awkward_problem(seed)
    model.set_params(max_depth=[1, 1, 5, None, None][seed % 5]).fit(X, y, weights)
    random = np.random.default_rng(seed)
    new = X[random.integers(0, len(X), random.choice([1, 2, 33, 64, 304]))]
    if seed % 3:
        odd = random.random(new.shape) < 0.2
        new[odd] = random.choice([np.nan, np.inf, -np.inf, 0.5], odd.sum())
    if seed % 2:
        new = np.where(np.isinf(new), new, np.clip(new, -1e30, 1e30)).astype(np.float32)
    leaves = np.array([[naive_leaf(t.tree_, row) for t in model] for row in new.astype(float)])
    np.testing.assert_array_equal(model.apply(new), leaves)
    mean = sum(t.tree_.value[leaf, 0] for t, leaf in zip(model, leaves.T, strict=True)) / len(model)
    if y.ndim == 1 and is_classifier(model):
        np.testing.assert_array_equal(model.predict_proba(new), mean)
    elif not is_classifier(model):
        np.testing.assert_array_equal(model.predict(new).reshape(len(new), -1)[:, 0], mean[:, 0])
