"""Monotonic constraints, enforced as in scikit-learn's trees.

Each node has a range of allowed predictions. A split on a constrained feature divides that range at
the midpoint of the predictions of its two sides, and each child's subtree stays within its own
part.
"""

import numpy as np

from fastbag.kernels.criteria.medians import median_of, sort_targets
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion, in_node, load_weights
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I32, LOW_32_BITS, TOP_RANK, Node, as_int
from fastbag.kernels.vectors.lanes import LANES, lane_sum, load, to_lanes, where
from fastbag.kernels.vectors.sorting import Sorter


@inline
def direction_of(criterion: Criterion, feature: int) -> float:
    """Return 1 for an increasing constraint, -1 for a decreasing one, and 0 for none."""
    return float(criterion.directions[feature]) if len(criterion.directions) else 0.0


@inline
def clip_value(node: Node) -> None:
    """Clip `node.value` to the node's range. With two classes, the second one is constrained."""
    value = node.value
    value[-1] = min(max(value[-1], node.min_value), node.max_value)
    if len(value) == 2:
        value[0] = 1 - value[1]


@inline
def mean_of_side(node: Node, ranks: I32, mask: int, rank: int, left: bool) -> float:
    """Return the mean target of one side. A `mask` of `TOP_RANK` sends missing rows right."""
    weights = totals = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        row_ranks = load(ranks, offset) & mask
        in_side = in_node(node, offset) & (row_ranks <= rank if left else row_ranks > rank)
        weights += where(in_side, load_weights(node, offset), 0)
        totals += where(in_side, load_weights(node, offset) * load(node.targets, offset), 0)
    return float(lane_sum(totals) / lane_sum(weights))


@subroutine
def middle_value(
    criterion: Criterion, sorter: Sorter, node: Node, ranks: I32, rank: int, missing_left: bool
) -> float:
    """Return the midpoint of the predictions of a split's sides, clipped to the node's range."""
    mask = -1 if missing_left else TOP_RANK
    middle = 0.0
    for left in (True, False):
        if criterion.kind == ABSOLUTE_ERROR:
            sort_targets(criterion, sorter, node, as_int(0))
            count = 0
            for position in range(node.size):  # Keep the items of this side, in order.
                sorter.items[count] = item = sorter.items[position]
                count += (ranks[item & LOW_32_BITS] & mask <= rank) == left
            middle += median_of(node, sorter, node.targets, count) / 2
        else:
            middle += mean_of_side(node, ranks, mask, rank, left) / 2
    return min(max(middle, node.min_value), node.max_value)
