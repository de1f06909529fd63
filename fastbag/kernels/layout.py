"""The records that several kernels share, and the vocabulary of the kernels.

rank       The position of a value among the sorted distinct values of its feature, from 0. NaN
           has the rank `MISSING`. A row that is not missing is *present*.
lane       One of the eight elements of a SIMD vector.
tile       The ranks of eight adjacent features, stored row by row, so that one vector load
           reads a row.
bag        The sample drawn for one tree. It holds each drawn row once, with a weight that counts
           its draws.
index      The position of a row within its node, from 0. "By index" means one element per row.
split      A feature and a rank. The rows at or below that rank go left, and the others go right.
side       The rows that a candidate split sends to one child.
loss       The impurity of a set of rows, times their weight.
gain       The reduction in loss that a split achieves.
value      What a node predicts. It has `n_values` entries: one for each output in regression,
           and one for each class of each output in classification. A *class index* is the
           position of a class in that vector.
slot       The position of a feature among those that a node tries.
block      Eight consecutive slots, which are processed together, one in each lane.
level      A distinct value of a categorical feature. A *set split* sends a set of levels to each
           side, in place of those on each side of a rank.
screening  Ruling out candidate splits by an upper bound on their gain. It never changes the
           result.

Kernels allocate nothing, so each stage defines a record of its own buffers. An array that is read
by vector loads has padding at its end. A scalar that a kernel must change is an array of one
element, because records are immutable. docs/splitters.md derives the splitters.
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

# Converts any integer to int64 in a kernel. Numba's `int` keeps the original width, and mixing
# uint64 with int64 gives a float. It also stops Numba from treating a constant argument as a type
# of its own, for which it would compile the called function once more.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

MISSING = -1
TOP_RANK = 2**31 - 1  # Above every rank. `MISSING & TOP_RANK` equals it.
LOW_32_BITS = 2**32 - 1
MAX_INT64 = 2**63 - 1
NO_DEPTH_LIMIT = 2**31 - 1
NO_LEAF_LIMIT = 0
ALL_FEATURES = 0  # As `max_features`: try every feature in order, with no random draw.
TINY = 2.0**-1022  # The smallest normal float64.


class RankTiles(NamedTuple):
    """The ranks of a dense matrix, in tiles of eight features."""

    ranks: I32  # Shape (tiles, rows, 8), flattened.
    n_rows: int
    n_features: int


class GrowthRules(NamedTuple):
    """The settings that the grower obeys, in the form that kernels read.

    The last two only choose between methods of split search, and never change the tree.
    """

    max_depth: int
    max_leaves: int  # Or `NO_LEAF_LIMIT`.
    min_rows_split: int
    min_rows_leaf: int
    min_weight_fraction: float
    min_decrease: float
    max_features: int  # Or `ALL_FEATURES`.
    random: bool  # Whether to try one random threshold for each feature, as extra trees do.
    max_pairwise_rows: int  # The largest node for the all-pairs method.
    screen: bool  # Whether to screen with upper bounds. If not, every candidate is scored.


class NodeClasses(NamedTuple):
    """The class distribution of a node."""

    weights: F64  # By class index.
    counts: I64  # By class index: integer weights are summed here first, which is faster.
    positions: I32  # By class index: its position in `present`, or its group in `RowStatistics`.
    present: I32  # The indices of the classes with positive weight, ascending.
    size: I64  # One element: the number of those classes.
    shares: F32  # By position in `present`: the class's proportion of the node's weight.


class Node(NamedTuple):
    """A node that is being grown. Its last three fields are outputs of `summarise`."""

    key: np.uint64  # The seed of the node's random numbers.
    start: int  # The number of the bag's rows that lie in leaves to its left.
    size: int  # The number of its distinct rows.
    tiles: RankTiles  # Empty if the splitter reads X in another form.
    rows: U32  # By index: the row's number in `tiles`, or in that other form.
    weights: F64  # By index.
    targets: F64  # By index, for the first output.
    min_rows: int  # Of each child.
    min_weight: float  # Of each child.
    min_value: float  # The lower limit that monotonic constraints put on its prediction.
    max_value: float  # The upper limit.
    value: F64  # The prediction. With over two classes, only those present are written.
    residuals: F64  # By index, in `ONE_SUM` mode: the weight times the quantised target.
    classes: NodeClasses


class SideSums(NamedTuple):
    """The integer sums over one side of a split."""

    rows: int
    weight: float
    total: float  # The sum of `Node.residuals` in `ONE_SUM` mode, or else of squared class weights.


class Split(NamedTuple):
    """A split, with all that is needed to compare it with another and to partition the rows."""

    gain: float
    feature: int
    rank: int
    n_present_left: int
    n_missing_left: int
    n_missing_right: int
    weight_left: float


INVALID_GAIN = -1.0  # The gain of a forbidden split. Zero is valid: XOR needs such a split.
EMPTY_SIDE = SideSums(0, 0.0, 0.0)
NO_SPLIT = Split(INVALID_GAIN, 0, 0, 0, 0, 0, 0.0)
NO_TILES = RankTiles(np.frombuffer(b"", np.int32), 1, 0)
