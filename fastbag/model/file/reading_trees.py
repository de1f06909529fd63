"""Rebuild and check the compiled members of a stored model: a forest, or boosted sequences."""

from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_MEMBERS, MAX_ROWS
from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import LOW_32_BITS, MAX_INT64, Array
from fastbag.model.boosted import BoostedMembers, BoostedSequence
from fastbag.model.file.checking import StoredArrays, require
from fastbag.model.file.packing import unpack_forest
from fastbag.model.forest import UNKNOWN_SIDES, Forest
from fastbag.model.linear_term import LinearTerm
from fastbag.model.quantiles import MIN_SHARE
from fastbag.model.sparse_values import MAX_DENSE_CLASSES


def read_forest(arrays: StoredArrays, n_features: int, outputs: Outputs, criterion: str) -> Forest:
    """Return the forest, after checking that its nodes form valid trees.

    Every traversal ends if children come after their parent, and the nodes form trees if each is
    either a root or the child of exactly one split.
    """
    n_values = outputs.n_values
    starts = arrays.integers("forest/starts", 0, MAX_INT64, None)
    sizes = np.diff(starts)
    require(len(sizes) and starts[0] == 0 and sizes.min() > 0, "tree starts")
    if "packed/splits" in arrays:
        arrays = StoredArrays(arrays | unpack_forest(arrays, starts, outputs))
    splits = arrays.shaped("forest/splits", "b", starts[-1]).view(np.uint8) > 0
    n_nodes, n_splits = len(splits), int(splits.sum())
    is_sparse = outputs.classes and n_values > MAX_DENSE_CLASSES
    checked = {
        "starts": starts,
        "splits": splits,
        "depths": arrays.integers("forest/depths", 0, n_nodes, len(sizes)),
        "lefts": arrays.integers("forest/lefts", 1, np.repeat(sizes, sizes)[splits] - 2, n_splits),
        "tests": arrays.integers("forest/tests", 0, LOW_32_BITS, n_splits),
        "thresholds": arrays.floats("forest/thresholds", n_splits, finite=False),
        "values": arrays.floats("forest/values", n_nodes, 0 if is_sparse else n_values),
        "sizes": arrays.integers("forest/sizes", 1, MAX_ROWS, n_nodes),
        "weights": arrays.floats("forest/weights", n_nodes, low=MIN_SHARE),
        # Release 0.2.0 could round an impurity to just below zero.
        "impurities": arrays.floats("forest/impurities", n_nodes, finite=False).clip(0),
    }
    if is_sparse:
        checked["lengths"] = arrays.integers("forest/lengths", ~splits, n_values, n_nodes)
        n_entries = checked["lengths"].sum()
        checked["channels"] = arrays.integers("forest/channels", 0, n_values - 1, n_entries)
        checked["shares"] = arrays.floats("forest/shares", n_entries, low=0)
    if "forest/close_sides" in arrays:
        checked["close_sides"] = arrays.integers("forest/close_sides", 0, UNKNOWN_SIDES, n_splits)
    if "forest/shrinkage" in arrays:
        checked["shrinkage"] = arrays.floats("forest/shrinkage", len(sizes), low=0)
    if "forest/set_sizes" in arrays:
        checked |= _checked_sets(arrays, n_splits)
    forest = Forest.from_arrays(checked, criterion, n_values)
    require(forest.features().max() < n_features, "forest/tests")
    lefts = forest.children()[0]
    reached = np.concatenate([forest.roots, lefts[splits], lefts[splits] + 1])
    require((lefts > np.arange(n_nodes))[splits].all(), "child order")
    require((np.bincount(reached, minlength=n_nodes) == 1).all(), "tree shape")
    depths = np.maximum.reduceat(forest.node_depths(), forest.roots)
    require(np.array_equal(depths, forest.depths), "depths")
    return forest


def _checked_sets(arrays: StoredArrays, n_splits: int) -> dict[str, Array]:
    """Return the arrays of the set splits. A binary search needs each set to be ascending."""
    sizes = arrays.integers("forest/set_sizes", 0, MAX_ROWS, n_splits)
    values = arrays.floats("forest/set_values", int(sizes.sum()))
    splits = np.repeat(np.arange(n_splits), sizes)
    is_in_order = (values[1:] > values[:-1]) | (splits[1:] > splits[:-1])
    require(len(values) and is_in_order.all(), "forest/set_values")
    return {"set_sizes": sizes, "set_values": values}


def read_boosted(
    arrays: StoredArrays, learning_rate: Any, n_features: int, n_values: int
) -> BoostedMembers:
    """Return boosted members, from the arrays that are stored under `boosting/`."""
    trees = read_forest(arrays, n_features, Outputs(n_values), "squared_error")
    n_rounds = arrays.integers("rounds", 1, MAX_MEMBERS, None)
    require(n_rounds.sum() == len(trees), "rounds")
    require(isinstance(learning_rate, float) and 0 < learning_rate <= 1, "learning rate")
    terms = _linear_terms(arrays, len(n_rounds), n_features, n_values)
    sequences = [
        BoostedSequence(term, trees[stop - count : stop], np.ones(count, bool))
        for term, count, stop in zip(terms, n_rounds, np.cumsum(n_rounds), strict=True)
    ]
    return BoostedMembers(sequences, learning_rate)


def _linear_terms(
    arrays: StoredArrays, n_members: int, n_features: int, n_values: int
) -> list[LinearTerm]:
    ends = np.cumsum(arrays.integers("linear/sizes", 0, n_features, n_members))
    total = int(ends[-1])
    by_feature = {
        "features": arrays.integers("linear/features", 0, n_features - 1, total),
        "lowest": arrays.floats("linear/lowest", total),
        "highest": arrays.floats("linear/highest", total),
        "means": arrays.floats("linear/means", total),
        "deviations": arrays.floats("linear/deviations", total, low=MIN_SHARE),
        "coefficients": arrays.floats("linear/coefficients", total, n_values),
        "root_gains": arrays.floats("linear/root_gains", total, low=0),
    }
    parts = {name: np.split(array, ends[:-1]) for name, array in by_feature.items()}
    intercepts = arrays.floats("linear/intercepts", n_members * n_values).reshape(n_members, -1)
    return [
        LinearTerm(intercepts=intercepts[k], **{name: parts[name][k] for name in parts})
        for k in range(n_members)
    ]
