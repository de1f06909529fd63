"""Search a window of one feature's ranks exactly: sum the rows outside it, and sort those inside.

The window from `low` to `high` holds the cut just below `low` and the cuts at each rank in it.
Both scans read the node's ranks from `scratch.column`.
"""

import math

import numpy as np

from fastbag.kernels.cuts import NO_ROWS, Side, better_of, offer_cut
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.lanes import (
    LANES,
    add_at,
    count_bits,
    lane_bits,
    lane_numbers,
    lane_sum,
    load,
    to_lanes,
    where,
)
from fastbag.kernels.layout import (
    ENTROPY,
    F64,
    LOW_32_BITS,
    SQUARED_ERROR,
    TOP_RANK,
    Data,
    Node,
    Rules,
    Scratch,
    Split,
    Summary,
    as_int,
)
from fastbag.kernels.selection import append_chosen
from fastbag.kernels.sorting import sort_members
from fastbag.kernels.summary import load_targets, load_weights

# The rows of `scratch.sums`. Each holds a sum per class or output, then the weight and the rows.
_MISSING, _BELOW, _INSIDE, _ABOVE = range(4)
SUM_ROWS = 4


@inline
def sum_below(scratch: Scratch, node: Node, low: int, high: int) -> tuple[Side, int]:
    """Sum the rows below the window, and list those in it in `indices`. Return also their count."""
    rows = to_lanes(0, np.int32)
    weight = total = to_lanes(0, np.float64)
    count = 0
    for offset in range(0, node.size, LANES):
        ranks = load(scratch.column, offset)
        in_node = lane_numbers() < node.size - offset
        below = in_node & (ranks < low)
        rows = where(below, rows + 1, rows)
        weight += where(below, load(scratch.weights, node.start + offset), 0)
        total += where(below, load(scratch.residuals, offset), 0)
        inside = in_node & (ranks >= low) & (ranks <= high)
        count = append_chosen(scratch.indices, count, inside, offset)
    return Side(as_int(lane_sum(rows)), lane_sum(weight), lane_sum(total)), count


@inline
def list_members(scratch: Scratch, count: int, low: int) -> None:
    """Write `(rank - low) << 32 | index` of the rows in `indices` to `members`, sorted by rank."""
    span = 0
    for item in range(count):
        index = np.uint32(scratch.indices[item])
        scratch.members[item] = (scratch.column[index] - low) << 32 | index
        span |= scratch.column[index] - low
    if span and count > 1:
        sort_members(scratch.members, scratch.spare, scratch.buckets, count, span)


@inline
def scan_one_channel(
    scratch: Scratch,
    node: Node,
    summary: Summary,
    best: Split,
    feature: int,
    window: tuple[int, int],
    has_missing: bool,
) -> Split:
    """Return the better of `best` and the window's best cut, from the quantised residuals."""
    low, high = window
    missing = sum_below(scratch, node, as_int(0), as_int(-1))[0] if has_missing else NO_ROWS
    upto, count = sum_below(scratch, node, low, high)
    list_members(scratch, count, low)
    members = scratch.members
    rank = low - 1
    for item in range(count + 1):
        following = low + (members[item] >> 32) if item < count else high + 1
        if following != rank:
            best = offer_cut(node, summary, best, feature, rank, upto, missing)
        if item < count:
            index = members[item] & LOW_32_BITS
            weight = upto.weight + scratch.weights[node.start + index]
            upto = Side(upto.rows + 1, weight, upto.total + scratch.residuals[index])
            rank = following
    return best


@inline
def term(data: Data, rules: Rules, total: float) -> float:
    """Return what one class or output adds to the score of a side."""
    if rules.criterion != ENTROPY:
        return total * total
    if total < len(data.x_log_x):
        return float(data.x_log_x[np.uint32(total)])
    return total * math.log2(total) if total > 0 else 0.0


@inline
def side_score(data: Data, rules: Rules, node: Node, side: Side) -> float:
    """Return a score that, summed over both sides, is the gain plus the score of the node."""
    if side.rows < node.min_rows or side.weight < node.min_weight:
        return -math.inf
    if rules.criterion == ENTROPY:
        return side.total - data.targets.shape[1] * term(data, rules, side.weight)
    return side.total / side.weight


@inline
def row_amount(
    data: Data, rules: Rules, scratch: Scratch, scale: float, value: F64, position: int, output: int
) -> tuple[np.uint32, float]:
    """Return the sum that one target goes into, and what it adds there per unit of weight."""
    target = data.targets[scratch.rows[position], output] if output else scratch.targets[position]
    if rules.criterion == SQUARED_ERROR:
        return np.uint32(output), (target - value[output]) * scale
    return np.uint32(target), 1.0


@inline
def sum_zones(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    node: Node,
    scale: float,
    value: F64,
    window: tuple[int, int],
) -> int:
    """Fill `sums`, list the rows inside the window in `indices`, and return their count."""
    low, high = window
    width = len(value)
    sums = scratch.sums
    for zone in range(SUM_ROWS):
        for channel in range(width):
            sums[zone, channel] = 0.0
    missing = below = above = to_lanes(0, np.float64)
    n_missing = n_below = count = 0
    for offset in range(0, node.size, LANES):
        in_node = lane_numbers() < node.size - offset
        ranks = where(in_node, load(scratch.column, offset), TOP_RANK)
        weights = load_weights(scratch, node, offset)
        zones = where(ranks < low, where(ranks < 0, to_lanes(_MISSING, np.int32), _BELOW), _INSIDE)
        zones = where(ranks > high, _ABOVE, zones)
        missing += where(zones == _MISSING, weights, 0)
        below += where(zones == _BELOW, weights, 0)
        above += where(zones == _ABOVE, weights, 0)
        n_missing += count_bits(lane_bits(zones == _MISSING))
        n_below += count_bits(lane_bits(zones == _BELOW))
        count = append_chosen(scratch.indices, count, zones == _INSIDE, offset)
        for output in range(data.targets.shape[1]):
            targets = load_targets(data, scratch, node, offset, output)
            if rules.criterion == SQUARED_ERROR:
                channels = to_lanes(output, np.int32)
                amounts = weights * ((targets - value[output]) * scale)
            else:
                channels, amounts = to_lanes(targets, np.int32), weights
            add_at(sums, zones * (width + 2) + channels, amounts)
    sums[_MISSING, width], sums[_MISSING, width + 1] = lane_sum(missing), n_missing
    sums[_BELOW, width], sums[_BELOW, width + 1] = lane_sum(below), n_below
    sums[_ABOVE, width] = lane_sum(above)
    sums[_ABOVE, width + 1] = node.size - n_missing - n_below - count
    return count


@subroutine
def scan_any(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    node: Node,
    summary: Summary,
    value: F64,
    best: Split,
    feature: int,
    window: tuple[int, int],
) -> Split:
    """Return the better of `best` and the window's best cut, for any criterion and weights.

    Each side is summed from its own end. Subtracting the left from the whole would lose a light
    right side in the rounding of a heavy node.
    """
    low, scale = window[0], summary.scale
    width = len(value)
    n_outputs = data.targets.shape[1]
    sums, members = scratch.sums, scratch.members
    count = sum_zones(data, rules, scratch, node, scale, value, window)
    list_members(scratch, count, low)

    n_missing = int(sums[_MISSING, width + 1])
    terms = 0.0
    for channel in range(width):
        outside = sums[_MISSING, channel] + sums[_BELOW, channel] + sums[_ABOVE, channel]
        terms += term(data, rules, outside + sums[_INSIDE, channel])
    parent = side_score(data, rules, node, Side(node.size, summary.weight, terms))
    right_scores = scratch.residuals
    running = sums[_INSIDE]
    # Passes: the right sides and then the left, with NaN on the right; then again with NaN left.
    for sweep in range(4 if n_missing else 2):
        leftward = sweep & 1 == 0
        takes_missing = sweep == 0 or sweep == 3
        terms = 0.0
        for channel in range(width + 2):
            outside = sums[_ABOVE if leftward else _BELOW, channel]
            running[channel] = outside + takes_missing * sums[_MISSING, channel]
            terms += term(data, rules, running[channel]) if channel < width else 0.0
        side = Side(int(running[width + 1]), running[width], terms)
        previous = -1
        for step in range(count + 1):
            member = members[count - 1 - step if leftward else step] if step < count else -2 << 32
            if member >> 32 != previous:
                score = side_score(data, rules, node, side)
                if leftward:
                    right_scores[count - step] = score
                elif score + right_scores[step] > -math.inf:
                    gain = max(score + right_scores[step] - parent, 0.0)
                    on_left = takes_missing * n_missing
                    present = side.rows - on_left
                    if present > 0 and gain >= best.gain:
                        on_right = n_missing - on_left
                        rank = low + previous
                        cut = Split(gain, feature, rank, present, on_left, on_right, side.weight)
                        best = better_of(node, best, cut)
            if step < count:
                previous = member >> 32
                position = node.start + (member & LOW_32_BITS)
                weight = scratch.weights[position]
                for output in range(n_outputs):
                    target, amount = row_amount(
                        data, rules, scratch, scale, value, position, output
                    )
                    before = running[target]
                    running[target] = before + weight * amount
                    terms += term(data, rules, running[target]) - term(data, rules, before)
                side = Side(side.rows + 1, side.weight + weight, terms)
    return best
