"""What each split gains, and the smaller trees that come from undoing some."""

import heapq

import numpy as np

from fastbag.engine.forest import Forest
from fastbag.kernels.layout import F64, I64, SQUARED_ERROR, Array, Trees
from fastbag.kernels.shape import measure_depths, total_profits


def split_gains(forest: Forest, criterion: int) -> tuple[F64, F64]:
    """Return the weighted impurity that each node's split removes, and each tree's unit for it.

    The true gain is the first times the square of the second, which can overflow.
    """
    _, values, _, weights, impurities = forest.trees
    lefts, splits = forest.children()
    left, gains = lefts[splits], np.zeros(len(lefts))
    if criterion != SQUARED_ERROR:
        weighted = weights * impurities
        gains[splits] = np.maximum(weighted[splits] - weighted[left] - weighted[left + 1], 0)
        return gains, np.ones(len(forest))
    steps = values[left] - values[left + 1]
    owners = forest.tree_of_node()[splits]
    units = np.full(len(forest), np.finfo(np.float64).tiny)
    np.maximum.at(units, owners, np.abs(steps).max(axis=1))
    harmonic = weights[left] * weights[left + 1] / weights[splits]
    gains[splits] = harmonic * np.mean((steps / units[owners, None]) ** 2, axis=1)
    return gains, units


def feature_importances(forest: Forest, criterion: int, n_features: int) -> F64:
    """Return each feature's share of a tree's gain, averaged over the trees that gain anything."""
    importances = np.zeros(n_features)
    for index in range(len(forest)):
        tree = forest[index : index + 1]
        gains = split_gains(tree, criterion)[0]
        if gains.any():
            importances += np.bincount(
                tree.trees.nodes["test"] >> 1, gains / gains.sum(), n_features
            )
    return importances / (importances.sum() or 1.0)


def node_depths(forest: Forest, lefts: I64, splits: Array) -> I64:
    """Return each node's depth, or -1 if it is not reached through the nodes marked in `splits`."""
    depths = np.full(len(lefts), -1)
    depths[forest.roots] = 0
    measure_depths(lefts, splits, depths)
    return depths


def keep_splits(forest: Forest, wanted: Array, max_depth: int | None = None) -> Forest:
    """Return the forest without the other splits, and without all that lies below them."""
    lefts, splits = forest.children()
    depths = node_depths(forest, lefts, splits & wanted)
    if max_depth is not None:
        wanted = wanted & (depths < max_depth)
        depths[depths > max_depth] = -1
    kept = depths >= 0
    places = np.cumsum(kept) - 1
    starts = np.append(places[forest.roots], places[-1] + 1)
    trees = Trees._make(array[kept] for array in forest.trees)
    leaves = ~(splits & wanted)[kept]
    targets = np.where(leaves, np.arange(len(leaves)), places[lefts[kept]])
    trees.nodes["left"] = targets - np.repeat(starts[:-1], np.diff(starts))
    trees.nodes["threshold"][leaves] = np.inf
    trees.nodes["test"][leaves] = 0
    return Forest(trees, starts, np.maximum.reduceat(depths[kept], starts[:-1]))


def cut(forest: Forest, max_depth: int | None, min_rows_split: int) -> Forest:
    """Return the forest that these stricter limits would have grown."""
    return keep_splits(forest, forest.trees.sizes >= min_rows_split, max_depth)


def limit_leaves(forest: Forest, criterion: int, max_leaves: int) -> Forest:
    """Keep the splits that growing best first would make."""
    gains = split_gains(forest, criterion)[0]
    lefts, splits = forest.children()
    wanted = np.zeros(len(lefts), bool)
    for root in forest.roots[splits[forest.roots]]:
        frontier = [(0.0, root)]
        for _ in range(max_leaves - 1):
            if not frontier:
                break
            node = heapq.heappop(frontier)[1]
            wanted[node] = True
            for child in (lefts[node], lefts[node] + 1):
                if splits[child]:
                    heapq.heappush(frontier, (-gains[child], child))
    return keep_splits(forest, wanted)


def prune_by_cost(forest: Forest, criterion: int, alpha: float) -> Forest:
    """Keep the smallest subtrees that minimise impurity plus `alpha` for each leaf."""
    gains, units = split_gains(forest, criterion)
    lefts, splits = forest.children()
    with np.errstate(over="ignore"):
        costs = alpha * forest.trees.weights[forest.roots] / units / units
    profits = np.where(splits, gains - costs[forest.tree_of_node()], 0.0)
    total_profits(lefts, splits, profits)
    return keep_splits(forest, profits > 0)
