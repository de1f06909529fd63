"""The order in which nodes are grown: depth first, or best first under a limit on leaves.

In best-first growth, the grower makes every split that `max_leaf_nodes` might keep, so it goes past
the limit where gains are nearly tied. `prune_best_first` in `model/transforms.py` then prunes the
tree back to the limit. A sweep uses the same method, so it breaks ties as a fit does.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.heap import Heap, allocate_heap, pop, push
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import NO_LEAF_LIMIT, Array, GrowthRules, as_int

# A node that is waiting to be grown: its `number` in the tree, its depth, and fields of `Node`.
_POSITION = [(name, np.uint32) for name in ("number", "start", "size", "depth")]
_LIMITS = [("min_value", np.float64), ("max_value", np.float64)]
_PENDING = np.dtype([("key", np.uint64), *_POSITION, *_LIMITS], align=True)
_STATE = np.dtype(
    [
        ("n_stacked", np.int64),
        ("splits_left", np.int64),
        ("tied_gain", np.float64),  # The lowest gain at which two splits were nearly tied.
        ("may_split", np.bool_),  # Whether the stacked nodes may split.
    ],
    align=True,
)
# As a fraction of the root's loss. Pruning recomputes the gains, and may reorder closer ones.
_TIE_TOLERANCE = 1e-8


class NodeQueue(NamedTuple):
    """The nodes that are waiting to be grown.

    In depth-first growth `entries` is a stack. In best-first growth only its first two elements are
    the stack, and every other node waits at position 2 + its number.
    """

    entries: Array
    state: Array  # One element.
    heap: Heap  # Best first: the left child of each split whose children are waiting, by gain.


def allocate_node_queue(n_rows: int, rules: GrowthRules) -> NodeQueue:
    n_splits = 0 if rules.max_leaves == NO_LEAF_LIMIT else n_rows
    return NodeQueue(
        entries=np.empty(2 + (2 * n_splits or min(n_rows, rules.max_depth)), _PENDING),
        state=np.empty(1, _STATE),
        heap=allocate_heap(n_splits),
    )


@inline
def write_entry(
    entry: Array, key: np.uint64, number: int, start: int, size: int, depth: int
) -> None:
    entry["key"] = key
    entry["number"] = number
    entry["start"] = start
    entry["size"] = size
    entry["depth"] = depth


@inline
def push_root(queue: NodeQueue, rules: GrowthRules, key: np.uint64, size: int) -> None:
    """Reset the queue so that it holds only the root of a new tree."""
    state, root, zero = queue.state[0], queue.entries[0], as_int(0)
    write_entry(root, key, zero, zero, size, zero)
    state["n_stacked"], state["splits_left"] = 1, rules.max_leaves - 1
    state["tied_gain"], state["may_split"] = math.inf, True
    root["min_value"], root["max_value"] = -math.inf, math.inf
    queue.heap.size[0] = 0


@inline
def stack_best_children(queue: NodeQueue) -> None:
    """Move the children of the waiting split with the highest gain onto the stack.

    Once the limit on leaves is reached they may not split, unless a near tie leaves it in doubt.
    """
    state, heap = queue.state[0], queue.heap
    gain, left = pop(heap)
    state["splits_left"] -= 1
    state["may_split"] = state["splits_left"] > 0 or gain >= state["tied_gain"] - _TIE_TOLERANCE
    if state["may_split"] and heap.size[0] and heap.gains[0] >= gain - _TIE_TOLERANCE:
        state["tied_gain"] = min(state["tied_gain"], gain)
    queue.entries[0], queue.entries[1] = queue.entries[2 + left], queue.entries[3 + left]
    state["n_stacked"] = 2


@inline
def has_next(queue: NodeQueue) -> bool:
    """Return whether any node is waiting. If the stack is empty, it is refilled from the heap."""
    if queue.state[0]["n_stacked"] == 0 and queue.heap.size[0]:
        stack_best_children(queue)
    return bool(queue.state[0]["n_stacked"] > 0)


@inline
def pop_node(queue: NodeQueue) -> tuple[int, bool]:
    """Return the position of the next node in `entries`, and whether the node may split.

    The entry stays valid until `add_children` is called.
    """
    state = queue.state[0]
    state["n_stacked"] -= 1
    return state["n_stacked"], state["may_split"]


@inline
def add_children(queue: NodeQueue, left: int, relative_gain: float) -> tuple[int, int]:
    """Queue a split's children, and return their positions in `entries` for the caller to fill.

    `left` is the left child's number, and `relative_gain` is the gain over the root's loss.
    """
    if len(queue.heap.nodes):
        push(queue.heap, relative_gain, left)
        return 2 + left, 3 + left
    top = queue.state[0]["n_stacked"]
    queue.state[0]["n_stacked"] = top + 2
    return top + 1, top
