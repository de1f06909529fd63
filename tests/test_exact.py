"""Promise 1: a brute-force search finds no better split than the one in the tree."""

import numpy as np
import pytest
from sklearn import clone
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastbag import BaggingClassifier, BaggingRegressor, RandomForestRegressor
from tests.helpers import awkward_problem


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


def check_tree(model, tree, X, y, weights):
    y = y.reshape(len(y), -1)
    classes = is_classifier(model)
    targets = np.hstack([c[:, None] == np.unique(c) for c in y.T]) * 1.0 if classes else y
    least_weight = model.min_weight_fraction_leaf * weights.sum()
    nodes = tree.tree_
    pending = [(0, np.flatnonzero(weights))]
    while pending:
        node, rows = pending.pop()
        here, w = targets[rows] - (0 if classes else targets[rows[0]]), weights[rows]
        whole = losses(np.ones((1, len(rows))), here, w, model.criterion)[0]
        assert nodes.n_node_samples[node] == len(rows)
        assert nodes.impurity[node] == pytest.approx(whole / w.sum() / y.shape[1], 1e-7, 1e-12)
        value = np.concatenate(
            [v[:n] for v, n in zip(nodes.value[node], nodes.n_classes, strict=True)]
        )
        np.testing.assert_allclose(value, w @ targets[rows] / w.sum(), rtol=1e-12, atol=1e-13)

        sides = np.vstack(list(every_left_side(X[rows])))
        for side in (1, 0):
            held = sides == side
            sides = sides[(held.sum(axis=1) >= model.min_samples_leaf) & (held @ w >= least_weight)]
        pure = (y[rows] == y[rows[0]]).all()
        if nodes.children_left[node] < 0:
            assert pure or len(sides) == 0
            continue
        assert not pure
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
            (nodes.children_left[node], rows[left]),
            (nodes.children_right[node], rows[~left]),
        ]


@pytest.mark.parametrize("seed", range(150))
def test_every_split_is_the_best(seed):
    model, X, y, weights = awkward_problem(seed)
    model.fit(X, y, weights)
    counts = np.bincount(model.estimators_samples_[1], minlength=len(y)).astype(float)
    in_criterion = weights is not None and not model.bootstrap
    check_tree(model, model[1], X, y, counts * weights if in_criterion else counts)


def test_light_rows_are_split_well_beside_a_heavy_one():
    random = np.random.default_rng(0)
    X, y = random.random((60, 3)), random.random(60)
    weights = np.append(1, random.random(59) * 1e-19)
    model = RandomForestRegressor(1, bootstrap=False).fit(X, y, weights)
    check_tree(model, model[0], X, y, weights)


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
