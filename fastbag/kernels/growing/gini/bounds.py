"""Screen the cells of a contingency table in float32. docs/splitters.md derives the bound.

This gives the gain at the upper edge of every cell. For a cell that is a bin of several ranks, it
also gives an upper bound on the gains inside it.
"""

import math

import numpy as np

from fastbag.kernels.growing.gini.node import GiniNode
from fastbag.kernels.growing.gini.table import CELLS_PER_LOAD, Segment
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, I32, INVALID_GAIN
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import Lanes, load, store, to_lanes, where

_RELATIVE_MARGIN = 2e-5  # On the root of a gain. Summing 256 squares in float32 loses less.
_SHARE_ROUNDING = 2e-6  # Times the node's weight: the margin for float32 class proportions.


@inline
def left_sums(cells: I32, line: int, origin: int, cell: int) -> Lanes:
    """Return a line's sums over the cells after `origin`, up to each of those from `cell` on."""
    sums = load(cells, line + cell, CELLS_PER_LOAD) - cells[np.uint32(line + origin)]
    return to_lanes(sums, np.float32)


@inline
def bound_cells(
    cells: I32, shares: F32, node: GiniNode, segment: Segment, missing_left: bool, out: F32
) -> Lanes:
    """Write the bounds of a feature's cells to `out`, and return the highest gains at their edges.

    With `missing_left`, the bounds that are already written are raised. `shares` holds each class's
    proportion of the node's weight.

    With r as the sum of the left side's residuals, a gain is |r|**2 (1 / Wl + 1 / Wr). With two
    classes, the components of r are opposite, so one of them is enough.
    """
    origin, weights_line = segment.start - 1 - missing_left, node.n_classes * segment.width
    n_lines, factor = (1, np.float32(2)) if node.n_classes == 2 else (node.n_classes, np.float32(1))
    weight, min_weight = np.float32(node.sums.weight), np.float32(node.min_weight)
    max_gains = to_lanes(INVALID_GAIN, np.float32, CELLS_PER_LOAD)
    for cell in range(segment.start, segment.stop, CELLS_PER_LOAD):
        after = left_sums(cells, weights_line, origin, cell)
        before = left_sums(cells, weights_line, origin, cell - 1)
        at_edge = inside = to_lanes(0, np.float32, CELLS_PER_LOAD)
        for position in range(n_lines):
            line, share = position * segment.width, shares[position]
            count = left_sums(cells, line, origin, cell)
            residual = count - after * share
            at_edge += residual * residual
            if segment.shift:
                added = count - left_sums(cells, line, origin, cell - 1)
                highest = residual + (after - before - added) * share
                lowest = residual - (added - added * share)
                inside += simd.maximum(highest * highest, lowest * lowest)
        is_used = (after > before) & (simd.lane_numbers(CELLS_PER_LOAD) < segment.stop - cell)
        is_allowed = is_used & (simd.minimum(after, weight - after) >= min_weight)
        if node.min_rows > 1:
            n_left = left_sums(cells, weights_line + segment.width, origin, cell)
            is_allowed &= simd.minimum(n_left, node.size - n_left) >= node.min_rows
        bounds = at_edge * (factor * weight) / (after * (weight - after))
        bounds = where(is_allowed, bounds, INVALID_GAIN)
        max_gains = simd.maximum(max_gains, bounds)
        if segment.shift:
            # A side's term is also at most its weight times the largest squared residual, 2.
            left = factor * inside / simd.maximum(before + 1, min_weight)
            right = factor * inside / simd.maximum(weight - after, min_weight)
            bounds = simd.minimum(left, 2 * after) + simd.minimum(right, 2 * (weight - before))
            bounds = where(is_used, bounds, INVALID_GAIN)
        if missing_left:
            bounds = simd.maximum(bounds, load(out, cell, CELLS_PER_LOAD))
        store(out, cell, bounds)
    return max_gains


@inline
def bound_segment(cells: I32, shares: F32, node: GiniNode, segment: Segment, out: F32) -> Lanes:
    """Call `bound_cells` with NaN on the right, and if there is any, with NaN on the left."""
    max_gains = to_lanes(0, np.float32, CELLS_PER_LOAD)
    for nan_pass in range(1 + segment.has_missing):
        gains = bound_cells(cells, shares, node, segment, nan_pass == 1, out)
        max_gains = simd.maximum(max_gains, gains)
    return max_gains


@inline
def min_winning_bound(node: GiniNode, max_gains: Lanes) -> float:
    """Return the lowest bound of a cell that may hold the best split, given some edges' gains."""
    # The margin is taken twice, because both the edge gains and the bounds are approximate.
    root = math.sqrt(simd.lane_max(max_gains)) * (1 - 2 * _RELATIVE_MARGIN)
    return float(max(root - 2 * _SHARE_ROUNDING * node.sums.weight, 0.0) ** 2)


@inline
def surviving_cells(bounds: F32, segment: Segment, cell: int, min_bound: float) -> int:
    """Return a bit for each of the segment's cells from `cell` on whose bound is high enough."""
    is_valid = simd.lane_numbers(CELLS_PER_LOAD) < segment.stop - cell
    return int(simd.mask_to_bits(is_valid & (load(bounds, cell, CELLS_PER_LOAD) >= min_bound)))
