"""Replay each round of boosting, and compare its tree with a brute-force search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor

from fastbag import BaggedBoostingClassifier, BaggedBoostingRegressor
from fastbag.estimators.base import model_of
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.training.boosting import member
from tests.helpers import SEEDS, columns, examples
from tests.oracle import every_left_set, every_left_side
from tests.oracle import goes_left as apply_split


def gain(residuals, weights, goes_left):
    """The fall in the weighted squared error, summed over the outputs."""
    sides = [(weights[side], residuals[side]) for side in (goes_left, ~goes_left)]
    left, right = (w @ r / w.sum() for w, r in sides)
    return sides[0][0].sum() * sides[1][0].sum() / weights.sum() * ((left - right) ** 2).sum()


def best_gain(X, residuals, weights, model):
    """Leave out the sets where the order of the levels is not sure to hold the best one."""
    best, min_rows, mask = 0.0, model.min_samples_leaf, model.is_categorical_
    has_one_mean = model.n_outputs_ == 1 and residuals.shape[1] <= 2
    for feature, column in enumerate(X.T):
        is_categorical = mask is not None and mask[feature]
        if is_categorical and not (has_one_mean and min_rows == 1):
            continue
        for goes_left in (every_left_set if is_categorical else every_left_side)(column, None):
            if min_rows <= goes_left.sum() <= len(X) - min_rows:
                best = max(best, gain(residuals, weights, goes_left))
    return best


def check_node(tree, node, depth, X, residuals, weights, model, slack):
    mean = weights @ residuals / weights.sum()
    assert_allclose(tree.value[node, :, 0], model.learning_rate * mean, atol=1e-9)
    assert tree.n_node_samples[node] == len(X)
    best = best_gain(X, residuals, weights, model)
    if tree.children_left[node] < 0:
        assert depth == model.max_depth or best <= slack
        return
    goes_left = apply_split(tree, node, X[:, tree.feature[node]])
    assert min(goes_left.sum(), (~goes_left).sum()) >= model.min_samples_leaf
    assert gain(residuals, weights, goes_left) >= best - slack
    for child, rows in [(tree.children_left, goes_left), (tree.children_right, ~goes_left)]:
        arrays = X[rows], residuals[rows], weights[rows]
        check_node(tree, child[node], depth + 1, *arrays, model, slack)


@pytest.mark.parametrize("with_sets", [False, True])
@examples(120)
@given(st.data(), st.sampled_from([2, 9, 40, 130]), st.sampled_from([1, 3, 9]), SEEDS)
def test_every_split_of_every_round_is_the_best(with_sets, data, n_rows, n_features, seed):
    X, random = data.draw(columns(n_rows, n_features)), np.random.default_rng(seed)
    categorical = [0, n_features // 2] if with_sets else []
    for feature in categorical:
        levels = random.integers(0, 6, n_rows) * data.draw(st.sampled_from([1, -20.5]))
        X[:, feature] = np.where(np.isnan(X[:, feature]), np.nan, levels)
    shape = data.draw(st.sampled_from([(n_rows,), (n_rows,), (n_rows, 2)]))
    y = (np.argsort(np.argsort(X[:, 0])) / n_rows * 3 + random.normal(size=shape).T).T
    kind = BaggedBoostingRegressor
    if n_classes := data.draw(st.sampled_from([0, 0, 2, 4])):
        kind, y = BaggedBoostingClassifier, np.floor(y).astype(int) % n_classes
    weights = data.draw(st.sampled_from([np.ones(n_rows), random.integers(0, 4, n_rows) / 3]))
    weights = np.append(1, weights[1:])
    model = kind(
        1, n_rounds=3, learning_rate=0.7, subsample=1, n_iter_no_change=None, random_state=seed,
        max_depth=data.draw(st.sampled_from([1, 3, None])),
        min_samples_leaf=data.draw(st.sampled_from([1, 1, 4])),
        init=data.draw(st.sampled_from(["mean", "ridge"])), categorical_features=categorical,
    ).fit(X, y, weights)  # fmt: skip
    fitted, bag = model_of(model), model.estimators_samples_[0]
    bag = bag[weights[bag] > 0]
    targets = fitted.outputs.encode(y.reshape(n_rows, -1), n_rows)
    truth, X = as_value_vectors(fitted.outputs, targets)[bag], X[bag]
    predictions = fitted.members.linear_terms[0].predict(X)
    for tree in model.trees_[0]:
        residuals = truth - (predictions.clip(0, 1) if n_classes else predictions)
        slack = 1e-6 * len(X) * (residuals**2).max() + 1e-25
        check_node(tree.tree_, 0, 0, X, residuals, weights[bag], model, slack)
        predictions += tree.predict(X).reshape(len(X), -1)


@pytest.mark.parametrize("seed", range(6))
def test_the_best_split_is_found_inside_wide_bins(seed):
    random = np.random.default_rng(seed)
    X = np.c_[random.normal(size=900), random.integers(0, 400, 900), random.random(900) ** 9]
    X[random.random(X.shape) < 0.05 * (seed % 2)] = np.nan
    y, weights = random.standard_t(1 + seed // 2, 900), random.random(900) ** (seed % 3)
    model = BaggedBoostingRegressor(1, n_rounds=1, subsample=1, max_depth=4, random_state=0)
    bag = model.fit(X, y, weights).estimators_samples_[0]
    residuals = (y[bag] - np.average(y[bag], weights=weights[bag]))[:, None]
    check_node(model.trees_[0][0].tree_, 0, 0, X[bag], residuals, weights[bag], model, 1e-4)


def test_a_member_equals_scikit_learns_gradient_boosting(friedman):
    X, y = friedman[0].astype(np.float32), friedman[1]
    settings = {"max_depth": 3, "min_samples_leaf": 9, "subsample": 1.0}
    ours = BaggedBoostingRegressor(1, n_rounds=40, n_iter_no_change=None, **settings).fit(X, y)
    bag = ours.estimators_samples_[0]
    theirs = GradientBoostingRegressor(n_estimators=40, **settings).fit(X[bag], y[bag])
    assert_allclose(ours.predict(X[bag]), theirs.predict(X[bag]), rtol=1e-9)


def test_batches_of_rounds_do_not_change_a_member(friedman, monkeypatch):
    model = BaggedBoostingRegressor(2, max_features=0.5, n_iter_no_change=5, random_state=0)
    expected, n_rounds = model.fit(*friedman).predict(friedman[0]), model.n_rounds_
    monkeypatch.setattr(member, "_NODES_PER_BATCH", 40)
    assert_array_equal(model.fit(*friedman).predict(friedman[0]), expected)
    assert_array_equal(model.n_rounds_, n_rounds)
    assert 10 < n_rounds.min() <= n_rounds.max() < 1000


def test_each_round_draws_its_own_rows_and_features(friedman):
    X, y = friedman
    model = BaggedBoostingRegressor(1, n_rounds=200, n_iter_no_change=None, random_state=0)
    model.set_params(subsample=0.25, max_features=2, learning_rate=0.01).fit(X, y)
    trees = [tree.tree_ for tree in model.trees_[0]]
    shares = [tree.n_node_samples[0] / len(model.estimators_samples_[0]) for tree in trees]
    assert np.mean(shares) == pytest.approx(0.25, abs=0.01)
    assert np.std(shares) > 0
    used = [set(tree.feature[tree.feature >= 0]) for tree in trees]
    assert max(map(len, used)) == 2
    assert set.union(*used) == set(range(X.shape[1]))


@examples(40)
@given(st.data(), SEEDS, st.booleans(), st.sampled_from(["mean", "ridge"]))
def test_monotonic_constraints_hold_for_the_whole_model(data, seed, classifies, init):
    X, random = data.draw(columns(150, 4)), np.random.default_rng(seed)
    X[:, 0] = np.where(random.random(150) < 0.1, np.nan, random.normal(size=150))
    y, direction = np.sin(3 * np.nan_to_num(X[:, 0])) + random.normal(size=150), seed % 2 * 2 - 1
    kind = BaggedBoostingClassifier if classifies else BaggedBoostingRegressor
    model = kind(2, n_rounds=15, n_iter_no_change=None, max_depth=5, init=init, random_state=seed)
    model.set_params(monotonic_cst=[direction, 0, -direction, 0])
    model.fit(X, y > 0 if classifies else y, random.random(150))
    grid = np.repeat(X[:20], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 50), 20)
    found = model.predict_proba(grid)[:, 1] if classifies else model.predict(grid)
    assert (np.diff(found.reshape(20, 50)) * direction >= -1e-12).all()
