"""Ranking, sampling, traversal, logarithms and the heap, against naive implementations."""

import decimal

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import is_classifier

from fastbag.data.arrays import as_matrix
from fastbag.data.ranking import rank_columns
from fastbag.kernels.heap import allocate_heap, pop, push
from fastbag.kernels.vectors.lanes import load, store
from fastbag.kernels.vectors.logarithms import kl_divergence, log_ratio
from fastbag.model.bags import BagSampler, Stratum
from tests.helpers import SEEDS, columns, examples, problems


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@examples(20)
@given(X=st.sampled_from([1, 2, 257, 5000]).flatmap(lambda rows: columns(rows, 13)), seed=SEEDS)
def test_ranks_are_positions_among_the_distinct_values(dtype, X, seed):
    random = np.random.default_rng(seed)
    X = (np.clip(X, -1e30, 1e30) * random.choice([-1, 1], 13)).astype(dtype)
    ranks = np.hstack(rank_columns(as_matrix(X), 2).reshape(2, len(X), 8))
    for column, found in zip(X.T, ranks.T, strict=False):
        expected = np.unique(column, return_inverse=True)[1]
        np.testing.assert_array_equal(found, np.where(np.isnan(column), -1, expected))


@pytest.mark.parametrize(
    ("replace", "odds"), [(True, None), (False, None), (True, np.arange(50.0) ** 2 % 7)]
)
def test_draws_follow_their_probabilities(replace, odds):
    counts = BagSampler(0, 50, [Stratum.of(50, 20, odds)], replace).counts(slice(0, 4000))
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


@examples(150)
@given(
    problem=problems(),
    depth=st.sampled_from([1, 1, 5, None, None]),
    n_rows=st.sampled_from([1, 2, 33, 64, 304, 1100]),
    with_odd_values=st.booleans(),
    single=st.booleans(),
    seed=SEEDS,
)
def test_traversal_reaches_the_leaves_of_a_naive_one(
    problem, depth, n_rows, with_odd_values, single, seed
):
    model, X, y, weights = problem
    model.set_params(max_depth=depth).fit(X, y, weights)
    random = np.random.default_rng(seed)
    new = X[random.integers(0, len(X), n_rows)]
    if with_odd_values:
        odd = random.random(new.shape) < 0.2
        new[odd] = random.choice([np.nan, np.inf, -np.inf, 0.5], odd.sum())
    if single:
        new = np.where(np.isinf(new), new, np.clip(new, -1e30, 1e30)).astype(np.float32)
    leaves = np.array([[naive_leaf(t.tree_, row) for t in model] for row in new.astype(float)])
    np.testing.assert_array_equal(model.apply(new), leaves)
    mean = sum(t.tree_.value[leaf, 0] for t, leaf in zip(model, leaves.T, strict=True)) / len(model)
    if y.ndim == 1 and is_classifier(model):
        np.testing.assert_array_equal(model.predict_proba(new), mean)
    elif not is_classifier(model):
        np.testing.assert_array_equal(model.predict(new).reshape(len(new), -1)[:, 0], mean[:, 0])


@numba.njit
def logarithms_of(top, bottom, difference, out):
    lanes = load(top, 0), load(bottom, 0), load(difference, 0)
    store(out[0], 0, log_ratio(*lanes))
    store(out[1], 0, kl_divergence(*lanes))


@examples(60)
@given(SEEDS, st.sampled_from([1e-15, 1e-7, 0.5, 300]), st.sampled_from([1e-150, 1, 1e150]))
def test_logarithms_keep_their_precision_near_one(seed, spread, scale):
    random = np.random.default_rng(seed)
    bottom = scale * (1 + random.random(8))
    top, found = bottom * np.exp(spread * random.uniform(-1, 1, 8)), np.empty((2, 8))
    logarithms_of(top, bottom, top - bottom, found)
    with decimal.localcontext(prec=80):
        exact = [(decimal.Decimal(t), decimal.Decimal(b)) for t, b in zip(top, bottom, strict=True)]
        expected = [[float((t / b).ln()), float(t * (t / b).ln() - (t - b))] for t, b in exact]
    np.testing.assert_allclose(found.T, expected, rtol=1e-12)


@numba.njit
def through_heap(heap, gains):
    for node in range(len(gains)):
        push(heap, gains[node], node)
    return [pop(heap)[1] for _ in gains]


@examples(30)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=60))
def test_the_heap_sorts_by_gain_and_then_by_number(gains):
    gains = np.array(gains, float)
    found = through_heap(allocate_heap(len(gains)), gains)
    np.testing.assert_array_equal(found, np.argsort(-gains, kind="stable"))
