"""Score cuts exactly, and decide between them. Every search method ends here."""

from typing import NamedTuple

from fastbag.kernels.features import tie_order
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, Split, Summary


class Side(NamedTuple):
    """Sums over some of a node's rows."""

    rows: int
    weight: float
    total: float


NO_ROWS = Side(0, 0.0, 0.0)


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
def offer_cut(
    node: Node, summary: Summary, best: Split, feature: int, rank: int, upto: Side, missing: Side
) -> Split:
    """Return the better of `best` and one cut, trying the missing rows on each side.

    `upto` sums the rows at or below `rank`, which include the missing ones. A cut with only
    those on the left is skipped: it mirrors the cut with only those on the right.
    """
    present = upto.rows - missing.rows
    left = upto
    while present > 0:
        right_weight = summary.weight - left.weight
        enough_rows = min(left.rows, node.size - left.rows) >= node.min_rows
        if enough_rows and min(left.weight, right_weight) >= node.min_weight:
            # This form gives a cut and its mirror image the same bits.
            contrast = left.total * right_weight - (summary.total - left.total) * left.weight
            gain = contrast * contrast / (left.weight * right_weight * summary.weight)
            on_left = left.rows - present
            cut = Split(gain, feature, rank, present, on_left, missing.rows - on_left, left.weight)
            best = better_of(node, best, cut)
        if left.rows == present:
            break
        left = Side(present, upto.weight - missing.weight, upto.total - missing.total)
    return best
