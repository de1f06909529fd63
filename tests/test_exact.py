"""Promise 1: a brute-force search finds no better split than the one in the tree."""

import numpy as np
import pytest
from hypothesis import given
from sklearn import clone
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastbag import BaggingClassifier, BaggingRegressor, RandomForestRegressor
from fastbag.estimators.seams import model_of
from fastbag.model.bags import NODE_STREAM
from tests.helpers import examples, problems


def losses(sides, targets, weights, criterion):
    """The weighted impurity of each row of the (sides, rows) mask, summed over outputs."""
    held = sides * weights
    total = held.sum(axis=1, keepdims=True)
    means = held @ targets / total
    if criterion == "entropy":
        return -(total * means * np.log2(np.where(means > 0, means, 1))).sum(axis=1)
    return (held[:, :, None] * (targets - means[:, None]) ** 2).sum(axis=(1, 2))


def every_left_side(X):
    for column in X.T:
        missing = np.isnan(column)
        present = column <= np.unique(column[~missing])[:, None]
        yield present
        yield present | missing


def split_mix(key, index):
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits


def features_tried(X, key, wanted):
    """The first features of a node's own shuffle that vary in its rows."""
    order = list(range(X.shape[1]))
    for draw in range(len(order)):
        pick = draw + (split_mix(key, 3 + draw) * (len(order) - draw) >> 64)
        order[draw], order[pick] = order[pick], order[draw]
    return [feature for feature in order if len(np.unique(X[:, feature])) > 1][:wanted]


def check_tree(model, number, X, y, weights):
    tree, key = model[number], split_mix(split_mix(model_of(model).seed, NODE_STREAM), number)
    y = y.reshape(len(y), -1)
    classes = is_classifier(model)
    targets = np.hstack([c[:, None] == np.unique(c) for c in y.T]) * 1.0 if classes else y
    least_weight = model.min_weight_fraction_leaf * weights.sum()
    nodes = tree.tree_
    pending = [(0, np.flatnonzero(weights), key)]
    while pending:
        node, rows, key = pending.pop()
        here, w = targets[rows] - (0 if classes else targets[rows[0]]), weights[rows]
        whole = losses(np.ones((1, len(rows))), here, w, model.criterion)[0]
        assert nodes.n_node_samples[node] == len(rows)
        assert nodes.impurity[node] == pytest.approx(whole / w.sum() / y.shape[1], 1e-7, 1e-12)
        value = np.concatenate(
            [v[:n] for v, n in zip(nodes.value[node], nodes.n_classes, strict=True)]
        )
        np.testing.assert_allclose(value, w @ targets[rows] / w.sum(), rtol=1e-12, atol=1e-13)

        tried = features_tried(X[rows], key, tree.max_features_)
        sides = np.vstack([np.empty((0, len(rows)), bool), *every_left_side(X[rows][:, tried])])
        for side in (1, 0):
            held = sides == side
            sides = sides[(held.sum(axis=1) >= model.min_samples_leaf) & (held @ w >= least_weight)]
        pure = (y[rows] == y[rows[0]]).all()
        if nodes.children_left[node] < 0:
            assert pure or len(sides) == 0
            continue
        assert not pure
        assert nodes.feature[node] in tried
        column, threshold = X[rows, nodes.feature[node]], nodes.threshold[node]
        left = (column <= threshold) | (np.isnan(column) & bool(nodes.missing_go_to_left[node]))
        assert (sides == left).all(axis=1).any()
        sides = np.vstack([left, sides])
        remaining = sum(losses(side, here, w, model.criterion) for side in (sides, ~sides))
        assert remaining[0] <= remaining.min() + 1e-9 * whole
        if np.isfinite(threshold):
            low, high = column[column <= threshold].max(), column[column > threshold].min()
            assert threshold == (low / 2 + high / 2 if low / 2 + high / 2 < high else low)
        pending += [
            (nodes.children_left[node], rows[left], split_mix(key, 0)),
            (nodes.children_right[node], rows[~left], split_mix(key, 1)),
        ]


@examples(300)
@given(problems())
def test_every_split_is_the_best_of_the_features_tried(problem):
    model, X, y, weights = problem
    model.fit(X, y, weights)
    counts = np.bincount(model.estimators_samples_[1], minlength=len(y)).astype(float)
    in_criterion = weights is not None and not model.bootstrap
    check_tree(model, 1, X, y, counts * weights if in_criterion else counts)


def test_light_rows_are_split_well_beside_a_heavy_one():
    random = np.random.default_rng(0)
    X, y = random.random((60, 3)), random.random(60)
    weights = np.append(1, random.random(59) * 1e-19)
    model = RandomForestRegressor(1, bootstrap=False).fit(X, y, weights)
    check_tree(model, 0, X, y, weights)


@pytest.mark.parametrize("with_nan", [False, True])
@pytest.mark.parametrize(
    ("bagging", "template"),
    [
        (BaggingRegressor, DecisionTreeRegressor(max_depth=5)),
        (BaggingRegressor, DecisionTreeRegressor(min_samples_leaf=0.02)),
        (BaggingRegressor, DecisionTreeRegressor(min_samples_split=0.2, min_samples_leaf=9)),
        (BaggingRegressor, DecisionTreeRegressor(min_weight_fraction_leaf=0.05)),
        (BaggingRegressor, DecisionTreeRegressor(min_impurity_decrease=0.01)),
        (BaggingRegressor, DecisionTreeRegressor(max_leaf_nodes=17)),
        (BaggingRegressor, DecisionTreeRegressor(ccp_alpha=0.01)),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3)),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3, criterion="entropy")),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3, class_weight="balanced")),
        (BaggingClassifier, DecisionTreeClassifier(ccp_alpha=0.005)),
        (BaggingClassifier, DecisionTreeClassifier(max_leaf_nodes=7, criterion="log_loss")),
        (BaggingClassifier, DecisionTreeClassifier(min_impurity_decrease=0.005)),
    ],
)
def test_same_bags_give_the_splits_of_scikit_learn(bagging, template, with_nan):
    # The nodes are large and the values continuous, so that each best split is unique.
    random = np.random.default_rng(1)
    X = random.random((3000, 5), np.float32)
    y = X @ [3, 2, 2, 1, 0] + random.normal(size=3000) * 0.7
    y = np.digitize(y, [3.5, 5]) if bagging is BaggingClassifier else y
    if with_nan:
        X[random.random(X.shape) < 0.1] = np.nan
    model = bagging(template, 3, random_state=0).fit(X, y)
    assert model.engine_ == "compiled"
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        twin = clone(template).set_params(random_state=0)
        twin.fit(X, y, np.bincount(rows, minlength=len(y)))
        assert tree.get_n_leaves() == twin.get_n_leaves() > 3
        np.testing.assert_array_equal(np.sort(tree.tree_.threshold), np.sort(twin.tree_.threshold))
        np.testing.assert_allclose(tree.predict(X[rows]), twin.predict(X[rows]), atol=1e-10)
        np.testing.assert_allclose(tree.feature_importances_, twin.feature_importances_, atol=1e-9)
