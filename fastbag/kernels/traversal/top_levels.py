"""Take rows through the top levels of a tree by testing every node there, whichever they visit.

That is more tests than a traversal makes. But if X is column-major, a test reads consecutive cells
and so handles a whole vector of rows with one load, where a traversal needs two loads for each row.
The idea is that of V-QuickScorer (Lucchese et al., 2016).

The top of a tree is completed to a perfect binary tree, by making a leaf both of its own children.
Its *positions* are numbered as in a binary heap: the root is 1, and k has the children 2k and
2k + 1.
"""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import U32, Array
from fastbag.kernels.nodes import feature_of
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    gather,
    load,
    lowest_bit,
    store,
    to_lanes,
    where,
)

# Each further level doubles the tests. Chosen on the prediction benchmarks in
# benchmarks/test_forests.py, where 5 is no faster and 6 is slower.
TOP_LEVELS = 4
N_POSITIONS = 2 << TOP_LEVELS
COLUMN_LANES = 32  # Enough rows to share the cost of reading a node, and few enough for registers.


@inline
def list_top_nodes(tree: Array, n_levels: int, top_nodes: U32) -> None:
    """Write the node at each position, down to depth `n_levels`, to `top_nodes`."""
    top_nodes[1] = 0
    for position in range(1, 1 << n_levels):
        left = tree[top_nodes[position]]["left"]
        top_nodes[2 * position] = left
        top_nodes[2 * position + 1] = left + (left != top_nodes[position])


@inline
def find_right_turns(
    tree: Array, top_nodes: U32, positions: int, missing_right: bool, columns: Array, stride: int
) -> Lanes:
    """Return, for each of `COLUMN_LANES` rows, those of the `positions` that would send it right.

    Sets of positions are bit masks. All of these positions send missing values to the same side, so
    that a test takes a single comparison.
    """
    turns = to_lanes(0, np.int64, COLUMN_LANES)
    while positions:
        position = lowest_bit(positions)
        node = tree[top_nodes[np.uint32(position)]]
        cells = to_lanes(load(columns, feature_of(node) * stride, COLUMN_LANES), np.float64)
        bit = to_lanes(1 << position, np.int64, COLUMN_LANES)
        if missing_right:  # Any comparison with NaN is false.
            turns |= where(cells <= node["threshold"], 0, bit)
        else:
            turns |= where(cells > node["threshold"], bit, 0)
        positions &= positions - 1
    return turns


@inline
def descend_top(
    tree: Array, top_nodes: U32, n_levels: int, columns: Array, stride: int, count: int, nodes: U32
) -> None:
    """Write the node at depth `n_levels` that each of the first `count` rows reaches to `nodes`.

    `columns` is X, flattened, with `stride` items for each feature. Both it and `nodes` are
    accessed up to the next multiple of `COLUMN_LANES` rows.
    """
    missing_right = 0  # Bit k: whether position k sends missing values right.
    for position in range(1, 1 << n_levels):
        missing_right |= (tree[top_nodes[position]]["test"] & 1) << position
    missing_left = missing_right ^ ((1 << (1 << n_levels)) - 2)
    for first in range(0, count, COLUMN_LANES):
        cells = columns[first:]
        turns = find_right_turns(tree, top_nodes, missing_left, False, cells, stride)
        turns |= find_right_turns(tree, top_nodes, missing_right, True, cells, stride)
        positions = to_lanes(1, np.int64, COLUMN_LANES)
        for _ in range(n_levels):
            positions = 2 * positions + (turns >> positions & 1)
        store(nodes, first, to_lanes(positions, np.uint32))
    for first in range(0, count, LANES):
        store(nodes, first, gather(top_nodes, load(nodes, first)))
