"""Passes over finished trees. Children always come after their parent, so none needs a stack."""

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64, Array


@kernel
def measure_depths(lefts: I64, splits: Array, depths: I64) -> None:
    """Write the depth of each node that is reached through the nodes marked in `splits`.

    `depths` starts as 0 for roots and -1 for other nodes.
    """
    for node in range(len(lefts)):
        if splits[node] and depths[node] >= 0:
            depths[lefts[node]] = depths[lefts[node] + 1] = depths[node] + 1


@kernel
def total_profits(lefts: I64, splits: Array, profits: F64) -> None:
    """Turn each split's own profit into that of the best subtree that begins with it."""
    for node in range(len(lefts) - 1, -1, -1):
        if splits[node]:
            profits[node] += max(profits[lefts[node]], 0.0) + max(profits[lefts[node] + 1], 0.0)
