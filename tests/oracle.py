"""Brute force: every candidate split of every node, scored from its criterion's definition.

Targets are measured from the node's heaviest row, so that the lightest rows still count.
"""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import xlog1py
from sklearn.base import is_classifier

from fastbag.estimators.base import model_of
from fastbag.model.bags import NODE_STREAM


def split_mix(key, index):
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits


def medians(held, targets):
    """For each row of weights and each output: the middle of the values that halve the weight."""
    found = []
    for column in targets.T:
        order = np.argsort(column)
        shares = held[:, order].cumsum(axis=1) / held.sum(axis=1, keepdims=True)
        ends = [
            column[order][(shares >= half).argmax(axis=1)] for half in (0.5 - 5e-13, 0.5 + 5e-13)
        ]
        found.append(ends[0] / 2 + ends[1] / 2)
    return np.column_stack(found)


def predictions(held, targets, criterion):
    if criterion == "absolute_error":
        return medians(held, targets)
    return held @ targets / held.sum(axis=1, keepdims=True)


def losses(held, targets, origin, criterion):
    """The weighted impurity under each row of the (sides, rows) weights, summed over outputs."""
    if criterion == "entropy":
        inside, outside = held @ targets, held @ (1 - targets)
        return xlog1py(inside, outside / np.where(inside, inside, 1)).sum(axis=1) / np.log(2)
    centres = predictions(held, targets - origin, criterion)[:, None]
    errors = (targets - origin) - centres
    if criterion == "poisson":
        means = predictions(held, targets, criterion)[:, None]
        steps = np.maximum(errors / np.where(means, means, 1), -1)
        series = (
            steps**2 * (1 / 2 - steps / 6 + steps**2 / 12) if np.abs(steps).max() < 1e100 else 0
        )
        errors = means * np.where(abs(steps) < 1e-4, series, xlog1py(1 + steps, steps) - steps)
    else:
        errors = abs(errors) if criterion == "absolute_error" else errors**2
    return (held[:, :, None] * errors).sum(axis=(1, 2))


def every_left_side(column, key):
    missing = np.isnan(column)
    present = column <= np.unique(column[~missing])[:, None]
    return np.vstack([present, present | missing])


def random_threshold(column, key):
    low, high = np.nanmin(column), np.nanmax(column)
    share = (key >> 11) / 2**53
    point = low * (1 - share) + high * share
    return point if low <= point < high else low, bool(key & 1) and low < high


def random_left_side(column, key):
    threshold, missing_left = random_threshold(column, key)
    return ((column <= threshold) | (np.isnan(column) & missing_left))[None]


def level_numbers(column):
    """Number a column's distinct values from 0. NaN is one of them."""
    return np.unique(column, return_inverse=True)[1]


def every_left_set(column, key):
    """Every way to put some of the levels, but not all, on the left."""
    levels = level_numbers(column)
    assert levels.max() < 14, "Too many subsets."
    return np.arange(1, 2 ** (levels.max() + 1) - 1)[:, None] >> levels & 1 == 1


def random_left_set(column, key):
    bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64).tolist()
    hashes = np.array([split_mix((key + value) % 2**64, 0) for value in bits], np.uint64)
    sides = hashes >> np.arange(64, dtype=np.uint64)[:, None] & 1 == 0
    return sides[sides.any(axis=1) & ~sides.all(axis=1)][:1]


def goes_left(nodes, node, column):
    """Apply a split as the description of `tree_` says."""
    missing_left = bool(nodes.missing_go_to_left[node])
    if nodes.split_kind[node] == 1:
        return np.isin(column, nodes.level_sets[node]) != missing_left
    return (column <= nodes.threshold[node]) | (np.isnan(column) & missing_left)


def naive_leaves(nodes, X):
    leaves = np.zeros(len(X), int)
    for node in np.flatnonzero(nodes.children_left >= 0):  # Children come after their parent.
        rows = np.flatnonzero(leaves == node)
        left = goes_left(nodes, node, X[rows, nodes.feature[node]])
        leaves[rows] = np.where(left, nodes.children_left[node], nodes.children_right[node])
    return leaves


def drawn(pool, key, varying, wanted):
    """The first features of a node's own shuffle that vary in its rows."""
    order = list(pool)
    for draw in range(len(order)):
        pick = draw + (split_mix(key, 3 + draw) * (len(order) - draw) >> 64)
        order[draw], order[pick] = order[pick], order[draw]
    return [feature for feature in order if feature in varying][:wanted]


class Oracle:
    """Checks one tree of a forest, given each row's weight in it."""

    def __init__(self, model, number, X, y, weights):
        self.model, self.tree, self.nodes = model, model[number], model[number].tree_
        self.key = split_mix(split_mix(model_of(model).seed, NODE_STREAM), number)
        self.X = X.toarray() if sparse.issparse(X) else X
        self.y, self.weights, self.criterion = y.reshape(len(y), -1), weights, model.criterion
        self.targets = self.y
        if is_classifier(model):
            self.targets = np.hstack([c[:, None] == np.unique(c) for c in self.y.T]) * 1.0
        given = model.monotonic_cst
        self.directions = np.zeros(X.shape[1]) if given is None else np.array(given)
        self.random = self.tree.splitter == "random"
        mask = model.is_categorical_
        self.categorical = set() if mask is None else set(np.flatnonzero(mask))
        self.mostly_zero = np.count_nonzero(self.X) <= 0.03 * len(self.X) * self.X.shape[1]
        self.mostly_zero &= not self.categorical

    def check(self):
        pending = [(0, np.flatnonzero(self.weights), self.key, (-np.inf, np.inf))]
        while pending:
            pending += self.check_node(*pending.pop())

    def loss(self, sides, rows):
        origin = self.targets[rows[self.weights[rows].argmax()]]
        return losses(sides * self.weights[rows], self.targets[rows], origin, self.criterion)

    def predict(self, sides, rows):
        return predictions(sides * self.weights[rows], self.targets[rows], self.criterion)

    def check_summary(self, node, rows, limits):
        nodes, everyone = self.nodes, np.ones((1, len(rows)))
        node_loss, expected = self.loss(everyone, rows)[0], self.predict(everyone, rows)[0]
        if self.directions.any():
            expected[-1] = np.clip(expected[-1], *limits)
            expected[:-1] = 1 - expected[-1]
        assert nodes.n_node_samples[node] == len(rows)
        impurity = node_loss / self.weights[rows].sum() / self.y.shape[1]
        assert nodes.impurity[node] == pytest.approx(impurity, 1e-7, 0)
        parts = zip(nodes.value[node], nodes.n_classes, strict=True)
        value = np.concatenate([part[:count] for part, count in parts])
        np.testing.assert_allclose(value, expected, rtol=1e-12, atol=1e-13)
        return node_loss

    def candidates(self, rows, key, feature, limits, strict):
        """Return the left side of each allowed split, as a mask of the rows.

        Rounding decides a split that lies on a monotonic bound, so `strict` leaves those out.
        """
        make = random_left_side if self.random else every_left_side
        if feature in self.categorical:
            make = random_left_set if self.random else every_left_set
        sides = make(self.X[rows, feature], split_mix(split_mix(key, -1), feature))
        min_weight = self.model.min_weight_fraction_leaf * self.weights.sum()
        for side in (True, False):
            held = sides == side
            allowed = held.sum(axis=1) >= self.model.min_samples_leaf
            allowed &= held @ self.weights[rows] >= min_weight
            if self.criterion == "poisson":
                allowed &= (held @ self.targets[rows] > 0).all(axis=1)
            sides = sides[allowed]
        if not (direction := self.directions[feature]) or not len(sides):
            return sides
        left, right = (self.predict(side, rows)[:, -1] for side in (sides, ~sides))
        margins = [(right - left) * direction, left - limits[0], right - limits[0]]
        margin = np.min([*margins, limits[1] - left, limits[1] - right], axis=0)
        size = abs(self.targets[rows, -1]).max()
        return sides[margin >= (1e-13 if strict else -1e-11) * size]

    def draws(self, rows, key):
        """Each set of features that the node may have tried."""
        features, wanted = range(self.X.shape[1]), self.tree.max_features_
        varying = [f for f in features if len(np.unique(self.X[rows, f])) > 1]
        pools = [features, varying] if self.mostly_zero else [features]
        return [drawn(pool, key, varying, wanted) for pool in pools]

    def is_exact(self, rows, feature):
        """Whether the order of the levels by their means is sure to hold the best allowed set."""
        if self.random or feature not in self.categorical:
            return True
        model, targets = self.model, self.targets[rows]
        has_limits = model.min_samples_leaf > 1 or model.min_weight_fraction_leaf > 0
        has_limits |= self.criterion == "poisson" and not targets.all()
        n_varying = np.count_nonzero(np.ptp(targets, axis=0))
        return not has_limits and n_varying <= 1 + is_classifier(model)

    def min_loss(self, rows, key, tried, limits):
        tried = [feature for feature in tried if self.is_exact(rows, feature)]
        none = np.empty((0, len(rows)), bool)
        sides = np.vstack([none, *(self.candidates(rows, key, f, limits, True) for f in tried)])
        return (self.loss(sides, rows) + self.loss(~sides, rows)).min() if len(sides) else np.inf

    def check_set(self, node, column, left, weights):
        """Only levels of the node's own rows are listed, so all others go as missing values do."""
        missing_left = bool(self.nodes.missing_go_to_left[node])
        np.testing.assert_array_equal(
            self.nodes.level_sets[node], np.unique(column[left != missing_left])
        )
        if not np.isnan(column).any():
            assert weights[left == missing_left].sum() >= weights.sum() / 2 * (1 - 1e-12)

    def check_node(self, node, rows, key, limits):
        nodes, node_loss = self.nodes, self.check_summary(node, rows, limits)
        pure, feature = (self.y[rows] == self.y[rows[0]]).all(), int(nodes.feature[node])
        draws = [tried for tried in self.draws(rows, key) if feature < 0 or feature in tried]
        best_loss = max(self.min_loss(rows, key, tried, limits) for tried in draws)
        if nodes.children_left[node] < 0:
            assert pure or best_loss == np.inf
            return []
        assert not pure
        column, threshold = self.X[rows, feature], nodes.threshold[node]
        left = goes_left(nodes, node, column)
        assert (self.candidates(rows, key, feature, limits, False) == left).all(axis=1).any()
        sides = np.vstack([left, ~left])
        assert self.loss(sides, rows).sum() <= best_loss + 1e-9 * node_loss
        assert nodes.split_kind[node] == (feature in self.categorical)
        if feature in self.categorical:
            self.check_set(node, column, left, self.weights[rows])
        elif self.random:
            assert threshold == random_threshold(column, split_mix(split_mix(key, -1), feature))[0]
        elif np.isfinite(threshold):
            low, high = column[column <= threshold].max(), column[column > threshold].min()
            assert threshold == (low / 2 + high / 2 if low / 2 + high / 2 < high else low)
        middle = np.clip(self.predict(sides, rows)[:, -1].mean(), *limits)
        halves, direction = (
            [(limits[0], middle), (middle, limits[1])],
            int(self.directions[feature]),
        )
        ranges = halves[::direction] if direction else [limits, limits]
        return [
            (nodes.children_left[node], rows[left], split_mix(key, 0), ranges[0]),
            (nodes.children_right[node], rows[~left], split_mix(key, 1), ranges[1]),
        ]


def check_forest(model, X, y, weights):
    """Fit a forest, and check every node of its last tree."""
    model.fit(X, y, weights)
    assert model.engine_ == "compiled"
    counts = np.bincount(model.estimators_samples_[-1], minlength=len(y)).astype(float)
    in_criterion = weights is not None and not model.bootstrap
    Oracle(model, len(model) - 1, X, y, counts * weights if in_criterion else counts).check()
