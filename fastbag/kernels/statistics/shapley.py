"""Exact path-dependent TreeSHAP (Lundberg et al., 2020), computed by quadrature in one pass.

Take one leaf, and the edges on its path whose splits test a given input column. As in TreeSHAP,

z   the *zero fraction*, is the product of those edges' cover ratios (child's weight / parent's);
o   the *one fraction*, is 1 if the row follows all of those edges, and otherwise 0.

Define the column's *factor* as f(t) = z + t (o - z). By the integral form of the Shapley value
(Owen, 1972), the leaf's contribution to the column's SHAP value is

    leaf value × ∫₀¹ (the product of all columns' factors) × f'(t) / f(t) dt.

The integrand is a polynomial, so Gauss-Legendre quadrature is exact. The products involve no
cancellation, so the method is stable at any depth.

A depth-first pass carries the product down the tree, and brings its sum over the leaves, weighted
by their values, back up. Each edge then contributes that sum times the change that it makes to the
logarithmic derivative f'/f of its column. A factor depends on the row only through o, so all rows
share the terms of an edge, and each SIMD lane handles one row.

An edge has these terms at each quadrature point, for the rows that have followed all earlier edges
of its column. As in TreeSHAP, it is *hot* for a row that follows it too, and *cold* for the others.

INVERSE                 1 / f, for o = 1.
LOG_SLOPE               f'/f, for o = 1.
HOT_RATIO, COLD_RATIO   The column's new factor, divided by its previous one.
COLD_CHANGE             The change of f'/f on a cold edge, times the point's quadrature weight.
HOT_EXTRA               What a hot edge adds to COLD_CHANGE.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U8, Array, as_int
from fastbag.kernels.nodes import (
    TraversalArrays,
    feature_of,
    goes_right,
    goes_right_with_sets,
    has_sparse_values,
    splits_of,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.selection import ALL_LANES

N_TERMS = 6
INVERSE, LOG_SLOPE, HOT_RATIO, COLD_RATIO, COLD_CHANGE, HOT_EXTRA = range(N_TERMS)


class ShapTree(NamedTuple):
    """One tree, and the quadrature points for one pass over it."""

    arrays: TraversalArrays  # With only this tree selected.
    weights: F64  # The weight of each node of the forest, which TreeSHAP calls its cover.
    sources: I64  # The input column of each feature.
    n_points: int
    points: F64  # In (0, 1), and padded to a multiple of eight.
    point_weights: F64


class Subtrees(NamedTuple):
    """For one output or class: whether all leaves below each node have one value, and that value.

    Such a constant subtree is treated as a leaf. With many classes, most subtrees hold none of a
    given class, and so are skipped.
    """

    values: F64
    is_constant: Array


class ShapPath(NamedTuple):
    """The stack of the depth-first pass: the splits from the root to the current node.

    The two edges below the node at depth d have the indices 2d + 2 and 2d + 3. Edge 0 leads to the
    root, and serves as the previous edge of a column that has not been tested yet.

    The first four arrays are indexed by depth, the next five by edge, and the last by column.
    `products` holds the product of the factors at the node below each edge. Once that node is
    finished, it holds the sum over the node's leaves instead.
    """

    nodes: I64
    entry_edges: I64  # The edge that leads to the node.
    previous_edges: I64  # The last edge above the node that tests the same column.
    n_visited: I64  # How many of the node's children have been visited.
    zero_fractions: F64
    cover_ratios: F64  # The ratio of factors for the rows whose one fraction is already 0.
    one_fractions: U8  # (n_edges, n_rows / 8), with a bit for each row.
    terms: F64  # Flat (n_edges, N_TERMS, n_padded_points).
    products: F64  # Flat (n_edges, n_points, n_rows).
    last_edges: I64  # The last edge on the path that tests each column.


def allocate_path(max_depth: int, n_points: int, n_columns: int, n_rows: int) -> ShapPath:
    """Return the stack for a multiple of eight rows."""
    n_edges = 2 * max_depth + 2
    nodes, entry_edges, previous_edges, n_visited = np.zeros((4, max_depth + 1), np.int64)
    return ShapPath(
        nodes=nodes,
        entry_edges=entry_edges,
        previous_edges=previous_edges,
        n_visited=n_visited,
        zero_fractions=np.ones(n_edges),
        cover_ratios=np.empty(n_edges),
        one_fractions=np.full((n_edges, n_rows // LANES), ALL_LANES, np.uint8),
        terms=aligned_empty(n_edges * N_TERMS * (n_points + LANES)),
        products=aligned_empty(n_edges * n_points * n_rows),
        last_edges=np.zeros(n_columns, np.int64),
    )


@inline
def leaf_value(arrays: TraversalArrays, node: int, value_index: int) -> float:
    if not has_sparse_values(arrays):
        return float(arrays.values[node, value_index])
    starts, class_indices, shares = arrays.sparse_values
    for entry in range(starts[node], starts[node + 1]):
        if class_indices[entry] == value_index:
            return float(shares[entry])
    return 0.0


@inline
def find_constant_subtrees(arrays: TraversalArrays, value_index: int, out: Subtrees) -> None:
    """Fill `out` for the first selected tree and one output or class, from the leaves up."""
    root = arrays.roots[0]
    values, constant = out
    for node in range(arrays.ends[0] - root - 1, -1, -1):
        left = as_int(arrays.nodes[root + node]["left"])
        if left == node:
            values[node], constant[node] = leaf_value(arrays, root + node, value_index), True
        else:
            values[node] = values[left]
            both_constant = constant[left] & constant[left + 1]
            constant[node] = both_constant & (values[left] == values[left + 1])


@inline
def term_index(tree: ShapTree, edge: int, term: int) -> int:
    """Return the index in `ShapPath.terms` of one of an edge's terms, at the first point."""
    return (edge * N_TERMS + term) * len(tree.points)


@inline
def read_term(tree: ShapTree, path: ShapPath, edge: int, term: int, point: int) -> Lanes:
    """Return one of an edge's terms at one point, broadcast to all lanes."""
    return to_lanes(path.terms[np.uint64(term_index(tree, edge, term) + point)], np.float64)


@inline
def write_terms(
    tree: ShapTree, path: ShapPath, edge: int, previous: int, cover_ratio: float, value: float
) -> None:
    """Compute an edge's terms from those of the `previous` edge that tests the same column.

    Its three ratios are multiplied by `value`: the leaf's value if it leads to a leaf, or else 1.
    """
    z = path.zero_fractions[edge] = path.zero_fractions[previous] * cover_ratio
    path.cover_ratios[edge] = cover_ratio * value
    terms, stride = path.terms, len(tree.points)
    for first in range(0, tree.n_points, LANES):
        t, weights = load(tree.points, first), load(tree.point_weights, first)
        old = terms[term_index(tree, previous, 0) + first :]
        new = term_index(tree, edge, 0) + first
        factor, scale = z + t * (1 - z), load(old, INVERSE * stride) * value
        inverse = 1 / factor
        cold = 1 / (t - 1)  # f'/f, for o = 0.
        store(terms, new + INVERSE * stride, inverse)
        store(terms, new + LOG_SLOPE * stride, (1 - z) * inverse)
        store(terms, new + HOT_RATIO * stride, factor * scale)
        store(terms, new + COLD_RATIO * stride, z * (1 - t) * scale)
        store(terms, new + COLD_CHANGE * stride, weights * (cold - load(old, LOG_SLOPE * stride)))
        store(terms, new + HOT_EXTRA * stride, weights * ((1 - z) * inverse - cold))


@inline
def read_ratios(tree: ShapTree, path: ShapPath, edge: int, point: int) -> tuple[Lanes, ...]:
    """Return the three ratios by which an edge can multiply the product at one point."""
    hot = read_term(tree, path, edge, HOT_RATIO, point)
    cold = read_term(tree, path, edge, COLD_RATIO, point)
    return hot, cold, to_lanes(path.cover_ratios[edge], np.float64)


@inline
def select_ratio(ratios: tuple[Lanes, ...], followed: Lanes, follows: Lanes) -> Lanes:
    """Return each row's ratio, given masks of its one fraction before and after the edge."""
    hot, cold, cover_ratio = ratios
    return where(follows, hot, where(followed, cold, cover_ratio))


@inline
def enter_split(tree: ShapTree, subtrees: Subtrees, cells: F64, path: ShapPath, depth: int) -> None:
    """Compute the terms and the one fractions of both edges below the path's node at a depth."""
    root, n_vectors = tree.arrays.roots[0], path.one_fractions.shape[1]
    edge = 2 * depth + 2  # The left one.
    node = tree.arrays.nodes[root + path.nodes[depth]]
    left, feature = as_int(node["left"]), feature_of(node)
    previous = path.previous_edges[depth] = path.last_edges[tree.sources[feature]]
    path.n_visited[depth] = 0
    covers = tree.weights[root + left :]
    for side in range(2):
        value = subtrees.values[left + side] if subtrees.is_constant[left + side] else 1.0
        cover_ratio = covers[side] / (covers[0] + covers[1])
        write_terms(tree, path, edge + side, previous, cover_ratio, value)
    threshold, tests = node["threshold"], to_lanes(node["test"], np.uint32)
    followed = path.one_fractions[previous]
    to_left, to_right = path.one_fractions[edge], path.one_fractions[edge + 1]
    for vector in range(n_vectors):
        values = load(cells, (feature * n_vectors + vector) * LANES)
        if math.isnan(threshold):
            thresholds = to_lanes(threshold, np.float64)
            lists = splits_of(tree.arrays, as_int(0)).level_lists
            right = simd.mask_to_bits(goes_right_with_sets(thresholds, tests, values, lists))
        else:
            right = simd.mask_to_bits(goes_right(threshold, tests, values))
        to_left[vector], to_right[vector] = followed[vector] & ~right, followed[vector] & right


@inline
def descend(tree: ShapTree, path: ShapPath, depth: int, edge: int) -> None:
    """Carry the product down one edge of the path's node at a depth.

    The edge's ratios are then set to 1, so that `leave_split` does not apply them a second time.
    """
    n_vectors = path.one_fractions.shape[1]
    size = n_vectors * tree.n_points * LANES
    above, below = path.products[path.entry_edges[depth] * size :], path.products[edge * size :]
    before, after = path.one_fractions[path.previous_edges[depth]], path.one_fractions[edge]
    for point in range(tree.n_points):
        ratios = read_ratios(tree, path, edge, point)
        for vector in range(n_vectors):
            followed, follows = simd.bits_to_mask(before[vector]), simd.bits_to_mask(after[vector])
            ratio = select_ratio(ratios, followed, follows)
            index = (point * n_vectors + vector) * LANES
            store(below, index, load(above, index) * ratio)
        path.terms[term_index(tree, edge, HOT_RATIO) + point] = 1.0
        path.terms[term_index(tree, edge, COLD_RATIO) + point] = 1.0
    path.cover_ratios[edge] = 1.0


@inline
def leave_split(tree: ShapTree, subtrees: Subtrees, path: ShapPath, depth: int, out: F64) -> None:
    """Sum over the leaves of both children, and add both edges' contributions to `out[column]`.

    A child that is a leaf was never entered. Its sum is this node's product times the edge's ratio.
    """
    node = tree.arrays.nodes[tree.arrays.roots[0] + path.nodes[depth]]
    n_vectors, column = path.one_fractions.shape[1], tree.sources[feature_of(node)]
    entry, left, right = path.entry_edges[depth], 2 * depth + 2, 2 * depth + 3
    size = n_vectors * tree.n_points * LANES
    on_left = path.products[where(subtrees.is_constant[node["left"]], entry, left) * size :]
    on_right = path.products[where(subtrees.is_constant[node["left"] + 1], entry, right) * size :]
    sums, before = path.products[entry * size :], path.one_fractions[path.previous_edges[depth]]
    to_left, to_right = path.one_fractions[left], path.one_fractions[right]
    column_out = out[column]
    for point in range(tree.n_points):
        left_ratios = read_ratios(tree, path, left, point)
        right_ratios = read_ratios(tree, path, right, point)
        left_extra = read_term(tree, path, left, HOT_EXTRA, point)
        right_extra = read_term(tree, path, right, HOT_EXTRA, point)
        cold_change = read_term(tree, path, left, COLD_CHANGE, point)  # The same on both sides.
        for vector in range(n_vectors):
            index = (point * n_vectors + vector) * LANES
            followed = simd.bits_to_mask(before[vector])
            is_left = simd.bits_to_mask(to_left[vector])
            is_right = simd.bits_to_mask(to_right[vector])
            left_sum = load(on_left, index) * select_ratio(left_ratios, followed, is_left)
            right_sum = load(on_right, index) * select_ratio(right_ratios, followed, is_right)
            store(sums, index, left_sum + right_sum)
            extra = where(is_left, left_sum * left_extra, right_sum * right_extra)
            old = load(column_out, vector * LANES)
            new = old + ((left_sum + right_sum) * cold_change + extra)
            store(column_out, vector * LANES, where(followed, new, old))
    path.last_edges[column] = path.previous_edges[depth]


@kernel
def add_shap_values(
    tree: ShapTree, value_index: int, subtrees: Subtrees, cells: F64, path: ShapPath, out: F64
) -> None:
    """Add one tree's SHAP values for one output or class to `out`, which is (n_columns, n_rows).

    `cells` is the transpose of X, (n_features, n_rows). `subtrees` and `path` are workspaces.
    """
    find_constant_subtrees(tree.arrays, value_index, subtrees)
    if subtrees.is_constant[0]:
        return
    for point in range(len(tree.points)):
        path.terms[INVERSE * len(tree.points) + point] = 1.0
        path.terms[LOG_SLOPE * len(tree.points) + point] = 0.0
    for index in range(path.one_fractions.shape[1] * tree.n_points * LANES):
        path.products[index] = 1.0
    depth = as_int(0)
    enter_split(tree, subtrees, cells, path, depth)
    while depth >= 0:
        node = tree.arrays.nodes[tree.arrays.roots[0] + path.nodes[depth]]
        side = path.n_visited[depth]
        path.n_visited[depth] += 1
        if side == 2:
            leave_split(tree, subtrees, path, depth, out)
            depth -= 1
        elif not subtrees.is_constant[node["left"] + side]:
            edge = path.last_edges[tree.sources[feature_of(node)]] = 2 * depth + 2 + side
            descend(tree, path, depth, edge)
            depth += 1
            path.nodes[depth], path.entry_edges[depth] = node["left"] + side, edge
            enter_split(tree, subtrees, cells, path, depth)
