"""The records that several jobs share, and the words used for them.

rank      A value's place among the distinct values of its column, from 0. NaN is `MISSING`.
tile      Eight neighbouring columns of ranks, stored row by row: one vector load reads a row.
bag       The rows drawn for one tree, each once, with a weight that counts its draws.
index     A row's place in its node, from 0.
cut       A rank of one feature: rows at or below it go left.
gain      The weighted impurity that a cut removes.
channel   One of a node's values: an output, or a class of an output.
slot      A feature's place among those that a node tries.
block     Eight slots, one to a lane.

Each stage defines the record of its own working memory. An array that vectors read has spare
items at its end.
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
U16 = NDArray[np.uint16]
U32 = NDArray[np.uint32]
U64 = NDArray[np.uint64]
Array = NDArray[Any]

# Widens any integer in a kernel. Numba's `int` keeps the width, and uint64 with int64 is a float.
# It also hides a constant, for which Numba would compile the called function once more.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

MISSING = -1
TOP_RANK = 2**31 - 1  # Above every rank. `MISSING & TOP_RANK` equals it.
LOW_32_BITS = 2**32 - 1
MAX_INT64 = 2**63 - 1
NO_DEPTH_LIMIT = 2**31 - 1
NO_LEAF_LIMIT = 0
TINY = 2.0**-1022  # The least float64 of full precision.


class RankTiles(NamedTuple):
    """The ranks of some rows."""

    ranks: I32  # Flat (tiles, rows, 8).
    n_rows: int
    n_features: int


class GrowthRules(NamedTuple):
    """How to grow a tree."""

    max_depth: int
    max_leaves: int  # Or `NO_LEAF_LIMIT`.
    min_rows_split: int
    min_rows_leaf: int
    min_weight_fraction: float
    min_decrease: float
    max_features: int  # Or `EVERY_COLUMN`.
    random: bool  # Try one random threshold of each feature, in place of all.
    # These two choose the search method, and never change the result.
    max_pairwise_rows: int
    screen: bool


EVERY_COLUMN = 0  # Try all of X, straight from the tiles and with no draw.


class Classes(NamedTuple):
    """The classes in a node."""

    weights: F64  # By channel.
    counts: I64  # By channel: whole weights are summed here, which is faster.
    places: I32  # By channel: its place in `present`.
    present: I32  # The channels that have weight.
    size: I64  # One item: how many those are.
    shares: F32  # By place in `present`: its part of the node's weight.


class Node(NamedTuple):
    """A node that is being grown."""

    key: np.uint64
    first: int  # How many rows of the bag lie in the leaves to its left.
    size: int
    tiles: RankTiles  # Empty if the search reads X in another form.
    # By index.
    rows: U32  # In `tiles`, or in that form.
    weights: F64
    targets: F64  # Of the first output.
    # The least that each child must hold.
    min_rows: int
    min_weight: float
    # What monotonic constraints leave its prediction.
    floor: float
    ceiling: float
    # Outputs of `summarise`.
    value: F64  # By channel: the prediction. Of over two classes, only those present are written.
    residuals: F64  # By index, under `ONE_SUM`: weighted, and whole numbers.
    classes: Classes


class Side(NamedTuple):
    """Sums over some of a node's rows."""

    rows: int
    weight: float
    total: float  # Of the residuals under `ONE_SUM`, otherwise of the squared class weights.


class Split(NamedTuple):
    """A cut, with all that is needed to compare and to apply it."""

    gain: float
    feature: int
    rank: int
    present_left: int  # Rows on the left that are not missing.
    missing_left: int  # Missing rows on the left.
    missing_right: int
    weight_left: float


BARRED = -1.0  # The gain of a cut that is not allowed. XOR needs one that gains nothing.
NO_ROWS = Side(0, 0.0, 0.0)
NO_SPLIT = Split(BARRED, 0, 0, 0, 0, 0, 0.0)
NO_TILES = RankTiles(np.frombuffer(b"", np.int32), 1, 0)
