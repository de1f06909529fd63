"""The arrays and records that kernels share, and the words used for them.

rank      A value's place among the distinct values of its column, from 0. NaN is `MISSING`.
tile      Eight neighbouring columns of ranks, stored row by row: one vector load reads a row.
bag       The rows drawn for one tree, each once, with a weight that counts its draws.
position  A row's place in the bag. The rows of a node hold consecutive positions.
cut       A rank of one feature: rows at or below it go left.
gain      The weighted impurity that a cut removes.
block     Up to eight of the features that a node tries, one to a lane.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]
Array = NDArray[Any]

# Widens any integer in a kernel. Numba's `int` keeps the width, and uint64 with int64 is a float.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

MISSING = -1
TOP_RANK = 2**31 - 1  # Above every rank. `MISSING & TOP_RANK` equals it.
LOW_32_BITS = 2**32 - 1

SQUARED_ERROR, GINI, ENTROPY = range(3)

# All that prediction reads of a node. `left` counts from the tree's root, and the right child
# follows the left. A leaf is its own left child with an infinite threshold, so a walk stays there.
# `test` is twice the feature, plus one if NaN goes right.
NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)], align=True)

PENDING = np.dtype(
    [("key", np.uint64), *((name, np.uint32) for name in ("index", "start", "size", "depth"))],
    align=True,
)


class Trees(NamedTuple):
    """The nodes of one or more trees, end to end."""

    nodes: Array
    values: F64  # (nodes, width): the mean of each output, or the share of each class.
    sizes: U32  # Distinct in-bag rows.
    weights: F64
    impurities: F64


class Data(NamedTuple):
    """The training set. Of `singles` and `doubles` one is X and one is empty."""

    ranks: I32  # Flat (tiles, rows, 8).
    n_rows: int
    n_features: int
    singles: F32
    doubles: F64
    targets: F64  # (rows, outputs): values, or for classes their columns in `Trees.values`.
    weights: F64  # Weights in the criterion, or empty.
    x_log_x: F64  # For entropy with whole weights: x log2(x) of 0, 1, 2...


class Rules(NamedTuple):
    """How to grow a tree."""

    criterion: int
    whole_weights: bool
    max_depth: int
    min_rows_split: int
    min_rows_leaf: int
    min_weight_fraction: float
    min_decrease: float
    max_features: int  # Or 0 to try every column of X, straight from the tiles.
    # These two choose the search method, and never change the result.
    max_pairwise_rows: int
    screen: bool


class Scratch(NamedTuple):
    """One thread's working memory. Arrays that vectors read have spare items at the end."""

    # By position, in two halves: a split moves a node's rows to the other half.
    rows: U32
    weights: F64
    targets: F64
    # By row of the current node.
    residuals: F64
    amounts: I64
    slots: I32
    column: I32
    indices: I32
    block: I32
    members: I64
    spare: I64
    # By feature.
    pool: U32
    swaps: U32
    tried: U32
    constant_until: U32
    lows: I32
    shifts: I32
    bin_counts: I32
    peaks: F32
    bounds: F32
    # By class or output.
    class_totals: F64
    labels: I32
    class_slots: I32
    shares: F32
    class_sums: I32
    sums: F64
    fetched: I64  # One item: the feature that `column` holds for the current node, or -1.
    # Others.
    compact_ranks: I32
    compact_view: I32  # The same memory, read-only like `Data.ranks`.
    compact_rows: U32
    histogram: I64
    buckets: U32
    pending: Array
    cancel: U8


class Node(NamedTuple):
    """A node that is being grown."""

    key: np.uint64
    start: int
    size: int
    min_rows: int  # The least that each child must hold.
    min_weight: float


class Summary(NamedTuple):
    """What a node's targets add up to."""

    weight: float
    impurity: float
    pure: bool
    # The sums that score a cut. 1: one exact sum, for one output or two classes.
    # More: that many classes with whole weights. 0: real-valued sums, which depend on row order.
    channels: int
    scale: float  # Residuals are the targets, shifted and multiplied by this.
    total: float  # With one channel: the sum of the weighted residuals,
    squares: float  # at least their squared error,
    extent: float  # and at least their greatest distance from the mean.
    unit: float  # Gain times the square of this is impurity times weight.


class Split(NamedTuple):
    """A cut, with all that is needed to compare and to apply it."""

    gain: float
    feature: int
    rank: int
    present_left: int  # Rows on the left that are not missing.
    missing_left: int  # Missing rows on the left.
    missing_right: int
    weight_left: float


NO_SPLIT = Split(
    -1.0, 0, 0, 0, 0, 0, 0.0
)  # Below zero, because XOR needs a cut that gains nothing.
