"""Bound the gain of a sparse feature from its few entries, so that most features need no scan.

Every split separates some of the entries from the zeros. Let all the feature's entries have weight
w, in a node of weight W.

For squared error and Gini impurity, the gain is at most W / (W - w) times the entries' weighted
squared residuals, by the Cauchy-Schwarz inequality. For a single entry that is the gain itself.

For absolute error, it is at most the entries' weighted absolute residuals, plus w times the
distance by which the median can move when they are removed.
"""

from typing import NamedTuple

from fastbag.kernels.criteria.medians import LinkedTargets, link_targets
from fastbag.kernels.criteria.row_statistics import output_stats
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, GINI, SQUARED_ERROR
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I64, as_int
from fastbag.kernels.splitters.floating.gains import NodeContext, SplitPoint, tie_tolerance
from fastbag.kernels.splitters.sparse.entries import index_of
from fastbag.kernels.splitters.ties import wins_tie

_ROUNDING = 2.0**-48


class SparseBounds(NamedTuple):
    """What the bounds of a node need, besides each row's loss in `RowStatistics.row_scores`."""

    usable: bool  # Whether the criterion has a bound.
    median: int  # For absolute error: the median's position among the sorted targets.
    min_weight: float  # For absolute error: the weight of the lightest row.


@inline
def write_gini_losses(ctx: NodeContext) -> None:
    """Overwrite the row scores with each row's weighted squared residual.

    The residual is the row's one-hot target minus the node's class proportions.
    """
    node, row_stats, weight = ctx.node, ctx.row_stats, ctx.summary.weight
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, row_stats, active)
        squares = 1 + _ROUNDING
        totals = row_stats.totals[output.start :]
        for group in range(output.n_groups):
            squares += (totals[group] / weight) ** 2
        for index in range(node.size):
            loss = node.weights[index] * (squares - 2 * totals[output.groups[index]] / weight)
            row_stats.row_scores[index] = loss + row_stats.row_scores[index] if active else loss


@inline
def write_absolute_losses(ctx: NodeContext, linked: LinkedTargets) -> SparseBounds:
    """Overwrite the row scores with each row's weighted absolute residual, and find the median."""
    node, output = ctx.node, output_stats(ctx.criterion, ctx.row_stats, as_int(0))
    min_weight, median, below = ctx.summary.weight, as_int(0), 0.0
    for index in range(node.size):
        residual = output.residuals[output.groups[index]]
        ctx.row_stats.row_scores[index] = node.weights[index] * abs(residual)
        min_weight = min(min_weight, node.weights[index])
    link_targets(linked, output, node)
    while 2 * below < ctx.summary.weight and median < node.size:
        median += 1
        below += linked.weights[median]
    return SparseBounds(True, median, min_weight)


@inline
def prepare_bounds(ctx: NodeContext, linked: LinkedTargets) -> SparseBounds:
    """Prepare a node for `cannot_win`. For squared error, the row scores are already the losses."""
    kind = ctx.criterion.kind
    if kind == ABSOLUTE_ERROR and ctx.summary.n_active == 1:
        return write_absolute_losses(ctx, linked)
    if kind == GINI:
        write_gini_losses(ctx)
    return SparseBounds((kind == GINI) | (kind == SQUARED_ERROR), as_int(0), 0.0)


@inline
def cannot_win(
    ctx: NodeContext, bounds: SparseBounds, feature: int, items: I64, best: SplitPoint
) -> bool:
    """Return whether a feature's bound shows that none of its splits can beat `best`.

    That includes a feature that can at most tie with `best`, and would lose the tie.
    """
    node, node_weight = ctx.node, ctx.summary.weight
    weight = bound = 0.0
    for item in items:
        weight += node.weights[index_of(item)]
        bound += ctx.row_stats.row_scores[index_of(item)]
    if 2 * weight > node_weight:
        return False
    if ctx.criterion.kind == ABSOLUTE_ERROR:
        residuals = ctx.row_stats.residuals[0]
        # Removing the entries moves the median past at most half their weight in other rows.
        max_steps = as_int(min(weight / bounds.min_weight, node.size) / 2) + 2
        lowest = max(bounds.median - max_steps, 1)
        highest = min(bounds.median + max_steps, node.size)
        bound += weight * max(-residuals[lowest], residuals[highest])
    else:
        bound *= node_weight / (node_weight - weight)
    margin = tie_tolerance(ctx) / 64  # This is far above the rounding error of the bound.
    if bound + margin < best.gain - tie_tolerance(ctx):
        return True
    return bound <= best.gain + margin and wins_tie(node, best.feature, feature)
