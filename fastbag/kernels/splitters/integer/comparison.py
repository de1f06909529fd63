"""Decide between cuts. Every search of whole sums ends here."""

from fastbag.kernels.criteria.squared_error import one_sum_gain
from fastbag.kernels.criteria.summary import Summary
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, Side, Split
from fastbag.kernels.splitters.features import tie_order

# Far more than a screen's few float32 operations lose of a gain, at 6e-8 each.
FLOAT32_MARGIN = 1e-5


@inline
def better_of(node: Node, best: Split, other: Split) -> Split:
    """Choose by gain, then the node's random feature order, the lower cut, and NaN on the right."""
    if other.gain != best.gain:
        wins = other.gain > best.gain
    elif other.feature != best.feature:
        wins = tie_order(node, other.feature) < tie_order(node, best.feature)
    elif other.present_left != best.present_left:
        wins = other.present_left < best.present_left
    else:
        wins = other.missing_left < best.missing_left
    return other if wins else best


@inline
def is_allowed(node: Node, rows: int, weight: float) -> bool:
    """Return whether a child may be this small."""
    return rows >= node.min_rows and weight >= node.min_weight


@inline
def best_at_rank(
    node: Node, summary: Summary, best: Split, cut: tuple[int, int], upto: Side, missing: Side
) -> Split:
    """Return the better of `best` and a (feature, rank) under `ONE_SUM`, with NaN on each side.

    `upto` sums the rows at or below the rank, which include the missing ones. A cut with only
    those on the left is skipped: it mirrors the cut with only those on the right.
    """
    feature, rank = cut
    present = upto.rows - missing.rows
    left = upto
    while present > 0:
        fewest = min(left.rows, node.size - left.rows)
        if is_allowed(node, fewest, min(left.weight, summary.weight - left.weight)):
            gain = one_sum_gain(summary, left)
            on_left = left.rows - present
            other = Split(
                gain, feature, rank, present, on_left, missing.rows - on_left, left.weight
            )
            best = better_of(node, best, other)
        if left.rows == present:
            break
        left = Side(present, upto.weight - missing.weight, upto.total - missing.total)
    return best
