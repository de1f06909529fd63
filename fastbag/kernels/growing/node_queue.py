"""The order in which nodes are grown: depth first, or with a limit on leaves best first.

Best first, the grower only has to make every split that `max_leaf_nodes` may keep. The transform
of that name then chooses among them, so a fit and a sweep settle ties alike.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.heap import Heap, allocate_heap, pop, push
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import NO_LEAF_LIMIT, Array, GrowthRules, as_int

# A node that waits to be grown: its `number` in the tree, and the rest as in `Node`.
_PENDING = np.dtype(
    [
        ("key", np.uint64),
        *((name, np.uint32) for name in ("number", "first", "size", "depth")),
        *((name, np.float64) for name in ("floor", "ceiling")),
    ],
    align=True,
)
_STATE = np.dtype(
    [
        ("stacked", np.int64),
        ("splits_left", np.int64),
        ("tied_at", np.float64),  # The lowest gain at which the order of two splits was in doubt.
        ("open", np.bool_),  # Whether the stacked nodes may split.
    ],
    align=True,
)
# Of the root's loss. The transform works out gains anew, and may order closer ones otherwise.
_DOUBT = 1e-8


class NodeQueue(NamedTuple):
    entries: Array  # A stack. Best first it holds two, and each other node waits at 2 + its number.
    state: Array  # One item.
    heap: Heap  # Best first: the left child of each split whose children wait.


def allocate_agenda(n_rows: int, rules: GrowthRules) -> NodeQueue:
    n_splits = 0 if rules.max_leaves == NO_LEAF_LIMIT else n_rows
    return NodeQueue(
        entries=np.empty(2 + (2 * n_splits or min(n_rows, rules.max_depth)), _PENDING),
        state=np.empty(1, _STATE),
        heap=allocate_heap(n_splits),
    )


@inline
def place_node(
    entry: Array, key: np.uint64, number: int, first: int, size: int, depth: int
) -> None:
    entry["key"] = key
    entry["number"] = number
    entry["first"] = first
    entry["size"] = size
    entry["depth"] = depth


@inline
def begin_agenda(agenda: NodeQueue, rules: GrowthRules, key: np.uint64, size: int) -> None:
    state, root, zero = agenda.state[0], agenda.entries[0], as_int(0)
    place_node(root, key, zero, zero, size, zero)
    state["stacked"], state["splits_left"] = 1, rules.max_leaves - 1
    state["tied_at"], state["open"] = math.inf, True
    root["floor"], root["ceiling"] = -math.inf, math.inf
    agenda.heap.size[0] = 0


@inline
def stack_best_split(agenda: NodeQueue) -> None:
    state, heap = agenda.state[0], agenda.heap
    gain, left = pop(heap)
    state["splits_left"] -= 1
    state["open"] = state["splits_left"] > 0 or gain >= state["tied_at"] - _DOUBT
    if state["open"] and heap.size[0] and heap.gains[0] >= gain - _DOUBT:
        state["tied_at"] = min(state["tied_at"], gain)
    agenda.entries[0], agenda.entries[1] = agenda.entries[2 + left], agenda.entries[3 + left]
    state["stacked"] = 2


@inline
def has_next(agenda: NodeQueue) -> bool:
    if agenda.state[0]["stacked"] == 0 and agenda.heap.size[0]:
        stack_best_split(agenda)
    return bool(agenda.state[0]["stacked"] > 0)


@inline
def take_next(agenda: NodeQueue) -> tuple[int, bool]:
    """Return a node's entry, which holds until `add_children`, and whether it may split."""
    state = agenda.state[0]
    state["stacked"] -= 1
    return state["stacked"], state["open"]


@inline
def add_children(agenda: NodeQueue, left: int, share: float) -> tuple[int, int]:
    """Return the entries of a split's children, to be filled in. It gains `share` of the loss."""
    if len(agenda.heap.nodes):
        push(agenda.heap, share, left)
        return 2 + left, 3 + left
    top = agenda.state[0]["stacked"]
    agenda.state[0]["stacked"] = top + 2
    return top + 1, top
