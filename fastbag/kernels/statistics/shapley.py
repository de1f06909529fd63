"""Exact path-dependent SHAP values, in one pass over a tree.

For a leaf and an input column, let z be the product of the cover shares of that column's edges on
the path, and o be 1 if the row follows them all, else 0. The column's *factor* is z + t(o - z).
Its SHAP value is the leaf's value times the integral, over t from 0 to 1, of the product of all
factors times the column's *slope*, (o - z) / factor.

The integrand is a polynomial, so Gauss-Legendre quadrature is exact, and as no term of a product
cancels, it is stable at any depth. The product goes down the tree, and its sum over the leaves
comes back up. Each edge then adds that sum, times the change that it makes to its column's slope.
Factors depend on a row only through o, so rows fill the lanes.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U8, Array, as_int
from fastbag.kernels.nodes import TraversalArrays, feature_of, go_right, is_listed
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    lane_bits,
    lanes_of_bits,
    load,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned
from fastbag.kernels.vectors.selection import ALL_LANES

# What an edge has for each point, for rows that followed the column's earlier edges. Its ratio to
# the last factor is KEPT if they follow it too, else LOST. All those rows change their slope by
# BASE, and those that follow by EXTRA more. Both include the point's weight.
INVERSE, SLOPE, KEPT, LOST, BASE, EXTRA = range(N_TERMS := 6)


class ShapTree(NamedTuple):
    paths: TraversalArrays  # Of this tree alone.
    weights: F64  # By node.
    sources: I64  # By feature: its input column.
    n_points: int
    points: F64  # Of the quadrature, from 0 to 1, and padded to whole vectors.
    point_weights: F64


class Channel(NamedTuple):
    """One channel of a tree, by node. A subtree of equal values counts as a leaf."""

    values: F64
    is_flat: Array


class Path(NamedTuple):
    """The splits from the root to the present one.

    The two edges below level k have the *slots* 2k + 2 and 2k + 3. Slot 0 leads to the root, and
    stands for the last edge of a column that has had none.
    """

    # By level.
    nodes: I64
    slots: I64  # Of the edge that leads to the node.
    earlier: I64  # The slot of the last edge with the column that the node tests.
    sides_done: I64
    # By slot.
    covers: F64  # z.
    shares: F64  # The ratio for rows that left at an earlier edge.
    follows: U8  # (slots, groups): o, a bit for each of a group's eight rows.
    terms: F64  # Flat (slots, terms, padded points).
    # Flat (slots, points, rows): the product at the node below, and once that node is done,
    # the sum over its leaves.
    products: F64
    latest: I64  # By column: the slot of its last edge.


def allocate_channel(n_nodes: int) -> Channel:
    return Channel(np.empty(n_nodes), np.empty(n_nodes, bool))


def allocate_path(depth: int, n_points: int, n_columns: int, n_rows: int) -> Path:
    n_slots = 2 * depth + 2
    nodes, slots, earlier, sides_done = np.zeros((4, depth + 1), np.int64)
    return Path(
        nodes=nodes,
        slots=slots,
        earlier=earlier,
        sides_done=sides_done,
        covers=np.ones(n_slots),
        shares=np.empty(n_slots),
        follows=np.full((n_slots, n_rows // LANES), ALL_LANES, np.uint8),
        terms=aligned(n_slots * N_TERMS * (n_points + LANES)),
        products=aligned(n_slots * n_points * n_rows),
        latest=np.zeros(n_columns, np.int64),
    )


@inline
def leaf_value(paths: TraversalArrays, node: int, channel: int) -> float:
    if not is_listed(paths):
        return float(paths.values[node, channel])
    starts, channels, shares = paths.lists
    for entry in range(starts[node], starts[node + 1]):
        if channels[entry] == channel:
            return float(shares[entry])
    return 0.0


@inline
def read_channel(paths: TraversalArrays, number: int, channel: Channel) -> None:
    """Of many classes, most subtrees hold none of a given one, and are then skipped."""
    root, (values, is_flat) = paths.roots[0], channel
    for node in range(paths.ends[0] - root - 1, -1, -1):
        left = as_int(paths.nodes[root + node]["left"])
        if left == node:
            values[node], is_flat[node] = leaf_value(paths, root + node, number), True
        else:
            values[node] = values[left]
            is_flat[node] = is_flat[left] & is_flat[left + 1] & (values[left] == values[left + 1])


@inline
def term_at(tree: ShapTree, slot: int, term: int) -> int:
    return (slot * N_TERMS + term) * len(tree.points)


@inline
def read_term(tree: ShapTree, path: Path, slot: int, term: int, point: int) -> Lanes:
    return to_lanes(path.terms[np.uint64(term_at(tree, slot, term) + point)], np.float64)


@inline
def set_terms(
    tree: ShapTree, path: Path, slot: int, earlier: int, share: float, value: float
) -> None:
    """The ratios are scaled by `value`, which is that of a leaf."""
    cover = path.covers[slot] = path.covers[earlier] * share
    path.shares[slot] = share * value
    for first in range(0, tree.n_points, LANES):
        t, weights = load(tree.points, first), load(tree.point_weights, first)
        old, new = path.terms[term_at(tree, earlier, 0) + first :], term_at(tree, slot, 0) + first
        step = len(tree.points)
        factor, scaled = cover + t * (1 - cover), load(old, INVERSE * step) * value
        inverse, lost_slope = 1 / factor, 1 / (t - 1)
        store(path.terms, new + INVERSE * step, inverse)
        store(path.terms, new + SLOPE * step, (1 - cover) * inverse)
        store(path.terms, new + KEPT * step, factor * scaled)
        store(path.terms, new + LOST * step, cover * (1 - t) * scaled)
        store(path.terms, new + BASE * step, weights * (lost_slope - load(old, SLOPE * step)))
        store(path.terms, new + EXTRA * step, weights * ((1 - cover) * inverse - lost_slope))


@inline
def read_ratios(tree: ShapTree, path: Path, slot: int, point: int) -> tuple[Lanes, Lanes, Lanes]:
    kept, lost = read_term(tree, path, slot, KEPT, point), read_term(tree, path, slot, LOST, point)
    return kept, lost, to_lanes(path.shares[slot], np.float64)


@inline
def pick(ratios: tuple[Lanes, Lanes, Lanes], followed: Lanes, follows: Lanes) -> Lanes:
    kept, lost, share = ratios
    return where(follows, kept, where(followed, lost, share))


@inline
def open_split(tree: ShapTree, channel: Channel, cells: F64, path: Path, level: int) -> None:
    """Work out the two edges below a level's node."""
    root, n_groups, slot = tree.paths.roots[0], path.follows.shape[1], 2 * level + 2
    node = tree.paths.nodes[root + path.nodes[level]]
    left, feature = as_int(node["left"]), feature_of(node)
    earlier = path.earlier[level] = path.latest[tree.sources[feature]]
    path.sides_done[level] = 0
    weights = tree.weights[root + left :]
    for side in range(2):
        value = channel.values[left + side] if channel.is_flat[left + side] else 1.0
        set_terms(
            tree, path, slot + side, earlier, weights[side] / (weights[0] + weights[1]), value
        )
    threshold, tests = node["threshold"], to_lanes(node["test"], np.uint32)
    followed, lefts, rights = path.follows[earlier], path.follows[slot], path.follows[slot + 1]
    for group in range(n_groups):
        own = load(cells, (feature * n_groups + group) * LANES)
        right = lane_bits(go_right(threshold, tests, own))
        lefts[group], rights[group] = followed[group] & ~right, followed[group] & right


@inline
def descend(tree: ShapTree, path: Path, level: int, slot: int) -> None:
    """Carry the product over one of a level's edges, whose ratios are then spent."""
    n_groups = path.follows.shape[1]
    size = n_groups * tree.n_points * LANES
    above, below = path.products[path.slots[level] * size :], path.products[slot * size :]
    before, after = path.follows[path.earlier[level]], path.follows[slot]
    for point in range(tree.n_points):
        ratios = read_ratios(tree, path, slot, point)
        for group in range(n_groups):
            ratio = pick(ratios, lanes_of_bits(before[group]), lanes_of_bits(after[group]))
            at = (point * n_groups + group) * LANES
            store(below, at, load(above, at) * ratio)
        path.terms[term_at(tree, slot, KEPT) + point] = 1.0
        path.terms[term_at(tree, slot, LOST) + point] = 1.0
    path.shares[slot] = 1.0


@inline
def close_split(tree: ShapTree, channel: Channel, path: Path, level: int, effects: F64) -> None:
    """Sum the leaves of both sides, and credit the column that parts them."""
    node = tree.paths.nodes[tree.paths.roots[0] + path.nodes[level]]
    n_groups, column, own = path.follows.shape[1], tree.sources[feature_of(node)], path.slots[level]
    size, left, right = n_groups * tree.n_points * LANES, 2 * level + 2, 2 * level + 3
    # A leaf's sum is this node's product times its ratio.
    on_left = path.products[where(channel.is_flat[node["left"]], own, left) * size :]
    on_right = path.products[where(channel.is_flat[node["left"] + 1], own, right) * size :]
    sums, before = path.products[own * size :], path.follows[path.earlier[level]]
    to_left, to_right = path.follows[left], path.follows[right]
    credit = effects[column]
    for point in range(tree.n_points):
        left_ratios = read_ratios(tree, path, left, point)
        right_ratios = read_ratios(tree, path, right, point)
        left_extra = read_term(tree, path, left, EXTRA, point)
        right_extra = read_term(tree, path, right, EXTRA, point)
        base = read_term(tree, path, left, BASE, point)
        for group in range(n_groups):
            at, followed = (point * n_groups + group) * LANES, lanes_of_bits(before[group])
            goes_left, goes_right = lanes_of_bits(to_left[group]), lanes_of_bits(to_right[group])
            lefts = load(on_left, at) * pick(left_ratios, followed, goes_left)
            rights = load(on_right, at) * pick(right_ratios, followed, goes_right)
            store(sums, at, lefts + rights)
            extra = where(goes_left, lefts * left_extra, rights * right_extra)
            old = load(credit, group * LANES)
            store(
                credit, group * LANES, where(followed, old + ((lefts + rights) * base + extra), old)
            )
    path.latest[column] = path.earlier[level]


@kernel
def add_effects(
    tree: ShapTree, number: int, channel: Channel, cells: F64, path: Path, effects: F64
) -> None:
    """Add one channel's to `effects`, which is (columns, rows). `cells` is (features, rows)."""
    read_channel(tree.paths, number, channel)
    if channel.is_flat[0]:
        return
    for point in range(len(tree.points)):
        path.terms[INVERSE * len(tree.points) + point] = 1.0
        path.terms[SLOPE * len(tree.points) + point] = 0.0
    for at in range(path.follows.shape[1] * tree.n_points * LANES):
        path.products[at] = 1.0
    level = as_int(0)
    open_split(tree, channel, cells, path, level)
    while level >= 0:
        node, side = (
            tree.paths.nodes[tree.paths.roots[0] + path.nodes[level]],
            path.sides_done[level],
        )
        path.sides_done[level] += 1
        if side == 2:
            close_split(tree, channel, path, level, effects)
            level -= 1
        elif not channel.is_flat[node["left"] + side]:
            slot = path.latest[tree.sources[feature_of(node)]] = 2 * level + 2 + side
            descend(tree, path, level, slot)
            level += 1
            path.nodes[level], path.slots[level] = node["left"] + side, slot
            open_split(tree, channel, cells, path, level)
