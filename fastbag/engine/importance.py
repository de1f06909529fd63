"""Breiman's permutation importance, from the rows that each tree left out."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastbag.engine.arrays import frozen, spans
from fastbag.engine.bags import SHUFFLE_STREAM, History, tree_keys
from fastbag.engine.forest import Forest
from fastbag.engine.threads import count_jobs, map_threads
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.kernels.permutation import add_permuted_losses

_COUNTS_PER_BATCH = 1 << 22


class Importance(NamedTuple):
    """For each column: how much shuffling it raises a tree's error, and how sure that figure is."""

    mean: F64
    standard_error: F64


def permutation_importance(
    forest: Forest,
    bags: History,
    X: Array,
    targets: F64,
    class_ends: I64,
    seed: int,
    n_jobs: int | None,
) -> Importance:
    """Average each row's rise in loss over the trees that left it out, and then over the rows.

    The standard error is across rows. That across trees would shrink to nothing as trees are
    added, however few rows there are.
    """
    n_rows, n_features = X.shape
    rises, votes = np.zeros(X.shape), np.zeros(n_rows, np.int64)
    # Each tree rotates one shuffle by its own amount, which permutes the rows for a few operations.
    shuffle = np.random.default_rng([seed, SHUFFLE_STREAM]).permutation(n_rows)
    turns = (tree_keys(seed, SHUFFLE_STREAM, slice(0, len(forest))) % n_rows).astype(np.int64)
    class_ends = frozen(class_ends, np.int64)

    def add(trees: slice, counts: I32, rows: slice) -> None:
        for root, turn, bag in zip(forest.roots[trees], turns[trees], counts, strict=True):
            nodes, values = (array[root:] for array in forest.trees[:2])
            donors = shuffle.take(np.arange(rows.start, rows.stop) + turn, mode="wrap")
            seen = np.full(n_features, -1)
            add_permuted_losses(
                nodes, values, X, targets, class_ends, rows.start, bag, donors, seen, rises[rows]
            )

    blocks = spans(n_rows, min(-(-n_rows // count_jobs(n_jobs)), 1 << 16))
    for trees in spans(len(forest), max(_COUNTS_PER_BATCH // n_rows, 1)):
        counts = bags.counts(trees)
        votes += (counts == 0).sum(axis=0)
        steps = n_rows * 4 * int(forest.depths[trees].sum())
        map_threads(partial(add, trees, counts), blocks, n_jobs, steps)
    if np.count_nonzero(votes) < 2:
        raise ValueError("Fewer than two rows were ever out of bag. Fit with bootstrap=True.")
    by_row = rises[votes > 0]
    by_row /= votes[votes > 0, None]
    return Importance(by_row.mean(axis=0), by_row.std(axis=0, ddof=1) / np.sqrt(len(by_row)))
