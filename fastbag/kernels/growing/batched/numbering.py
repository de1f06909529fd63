"""Keep the depth-first numbers of nodes that are grown out of order.

A subtree of n rows has at most n - 1 splits, so that many *pairs* of sibling numbers are reserved
for it. Pair p is nodes 2p + 1 and 2p + 2. A leaf of several rows leaves its reserved pairs unused,
and these gaps are closed when the tree is finished.
"""

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I32, as_int
from fastbag.kernels.nodes import TreeNodes


@inline
def n_reserved(size: int) -> int:
    """Return how many numbers are reserved for the descendants of a node with this many rows."""
    return 2 * (size - 1)


@inline
def move_node(out: TreeNodes, source: np.uint32, target: np.uint32, shifts: I32) -> None:
    out.nodes[target] = out.nodes[source]
    out.nodes[target]["left"] -= 2 * shifts[(out.nodes[target]["left"] - 1) >> 1]
    out.values[target, 0] = out.values[source, 0]
    out.sizes[target] = out.sizes[source]
    out.weights[target] = out.weights[source]
    out.impurities[target] = out.impurities[source]
    out.close_sides[target] = out.close_sides[source]


@subroutine
def close_gaps(out: TreeNodes, gaps: I32, n_nodes: int) -> int:
    """Move the nodes of a tree together, and return their number.

    `gaps` holds the length of each gap at its first pair, and 0 elsewhere. It is overwritten with
    the number of unused pairs up to and including each pair.
    """
    n_pairs, n_unused, remaining = n_nodes >> 1, as_int(0), as_int(0)
    for pair in range(n_pairs):
        remaining = max(remaining - 1, gaps[pair])
        n_unused += remaining > 0
        gaps[pair] = n_unused
    if n_unused:
        previous = 0  # The root needs no change, as its children are pair 0.
        for pair in range(n_pairs):
            if gaps[pair] == previous:
                for source in 2 * pair + 1, 2 * pair + 2:
                    move_node(out, np.uint32(source), np.uint32(source - 2 * previous), gaps)
            previous = gaps[pair]
    return n_nodes - 2 * n_unused
