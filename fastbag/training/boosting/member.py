"""Fit one boosted member, by calling the kernel for a batch of rounds at a time."""

from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import readonly, readonly_fields
from fastbag.kernels.growing.boosting import rounds
from fastbag.kernels.growing.boosting.grow import allocate_tree_workspace
from fastbag.kernels.growing.boosting.histograms import BinnedColumns
from fastbag.kernels.layout import F64, I64, U8
from fastbag.kernels.level_sets import allocate_list_buffer
from fastbag.kernels.nodes import TreeNodes
from fastbag.kernels.splitters.level_table import Categories
from fastbag.kernels.vectors.lanes import LANES
from fastbag.model.bags import NODE_STREAM, tree_keys
from fastbag.model.boosted import BoostedSequence
from fastbag.model.forest import Forest, empty_trees
from fastbag.model.linear_term import LinearTerm
from fastbag.model.set_splits import NO_LEVEL_LISTS, LevelLists
from fastbag.training.boosting.ridge import fit_ridge
from fastbag.training.boosting.settings import BoostingSettings
from fastbag.training.sampling import Sampling

_NODES_PER_BATCH = 1 << 16
_LISTED_PER_BATCH, _GROWTH_FACTOR = 1 << 22, 8  # Untouched pages cost nothing.


class BoostingTargets(NamedTuple):
    """The targets as the kernel takes them, and how to convert its results back.

    Attributes
    ----------
    values
        An (n_outputs, n_rows) array. Regression targets are `(y - centres) / scale`, which is safe
        to square. Classes are one-hot, but with only two the first is left out.
    """

    values: F64
    centres: F64
    scale: float
    are_classes: bool
    is_binary: bool

    def as_steps(self, values: F64) -> F64:
        """Convert (n, n_outputs) changes in the kernel's predictions to changes in the model's."""
        return np.hstack([-values, values]) if self.is_binary else values * self.scale


class BoostingJob(NamedTuple):
    """Everything that the members of one fit share. `directions` is as in `Criterion`."""

    X: BinnedColumns
    categories: Categories
    targets: BoostingTargets
    settings: BoostingSettings
    sampling: Sampling
    directions: F64
    linear_features: I64

    @property
    def n_rows(self) -> int:
        return int(self.targets.values.shape[1])

    @property
    def n_features_tried(self) -> int:
        return self.settings.tree.features_tried(len(self.X.values))

    @property
    def max_depth(self) -> int:
        return min(self.settings.max_depth or self.n_rows, self.n_rows)

    @property
    def max_nodes(self) -> int:
        return 2 * min(1 << min(self.max_depth, self.n_rows.bit_length()), self.n_rows) - 1


def fit_member(job: BoostingJob, member: int, cancel: U8) -> BoostedSequence:
    """Fit the member with this index. It raises `InterruptedError` if `cancel` is set."""
    capacity = _LISTED_PER_BATCH if len(job.categories.starts) else 0
    while (sequence := _try_fit(job, member, capacity, cancel)) is None:
        capacity *= _GROWTH_FACTOR
    return sequence


def _try_fit(job: BoostingJob, member: int, capacity: int, cancel: U8) -> BoostedSequence | None:
    """Fit a member, or return None if a batch's level lists exceed this capacity."""
    settings, X, categories = job.settings, readonly_fields(job.X), readonly_fields(job.categories)
    start, rows = _begin(job, member)
    is_stopped = settings.n_iter_no_change is not None and rows.out_of_bag_weights.any()
    patience = settings.n_iter_no_change if is_stopped else None
    rules = _rules(job, patience or settings.n_rounds)
    work = allocate_tree_workspace(
        X, categories, job.n_features_tried, len(rows.targets), job.max_depth
    )
    batch_size = min(_NODES_PER_BATCH // job.max_nodes + 1, settings.n_rounds)
    nodes = empty_trees(batch_size * job.max_nodes, len(rows.targets))
    batches, n_grown, lists = [], 0, allocate_list_buffer(capacity)
    for first in range(0, settings.n_rounds, batch_size):
        size = min(batch_size, settings.n_rounds - first)
        starts, list_starts = np.empty((2, size + 1), np.int64)
        out = rounds.GrownTrees(nodes, starts, np.empty(size, np.int64), lists, list_starts)
        count = rounds.boost(X, rows, rules, first, work, out, cancel)
        if cancel[0]:
            raise InterruptedError("The fit was cancelled.")
        if count == rounds.LISTS_FULL:
            return None
        n_grown += count
        batches += [_as_forest(out, count, job.targets)] if count else []
        if count < size:
            break
    losses = rows.losses[: n_grown + 1]
    is_best = (losses[1:] < np.minimum.accumulate(losses)[:-1]) | (not is_stopped)
    trees = batches[0] if len(batches) == 1 else Forest.join(batches, n_jobs=1)
    return BoostedSequence(_in_model_units(start, job.targets), trees, is_best).stopped(n_grown)


def _begin(job: BoostingJob, member: int) -> tuple[LinearTerm, rounds.MemberRows]:
    """Return a member's linear term, and its rows with their predictions before the first round."""
    sampling, targets, n_rows = job.sampling, job.targets.values, job.n_rows
    counts = sampling.rows.counts(slice(member, member + 1))[0]
    weights = np.ones(n_rows) if sampling.weights is None else sampling.weights
    in_bag, out_of_bag = weights * counts, weights * (counts == 0)
    in_bag /= in_bag.max()
    start = fit_ridge(job.X.values, job.linear_features, targets, in_bag)
    predictions = start.predict(job.X.values.T).T

    def padded(array: F64) -> F64:
        result = np.zeros((*array.shape[:-1], n_rows + LANES))
        result[..., :n_rows] = array
        return result

    [key] = tree_keys(sampling.seed, NODE_STREAM, slice(member, member + 1))
    return start, rounds.MemberRows(
        key=key,
        n_rows=n_rows,
        targets=padded(targets),
        predictions=padded(predictions),
        bag_weights=padded(in_bag),
        out_of_bag_weights=padded(out_of_bag),
        residuals=np.empty((len(targets), n_rows + LANES)),
        losses=np.empty(job.settings.n_rounds + 1),
    )


def _rules(job: BoostingJob, patience: int) -> rounds.BoostingRules:
    """Return the kernel's settings.

    Scores are clipped to [0, 1] for their residuals, so a row that is classified with confidence
    does not pull its score back.
    """
    settings = job.settings
    lowest, highest = (0.0, 1.0) if job.targets.are_classes else (-np.inf, np.inf)
    return rounds.BoostingRules(
        learning_rate=float(settings.learning_rate),
        max_depth=int(job.max_depth),
        min_rows_leaf=int(settings.tree.resolved(job.n_rows).min_samples_leaf),
        subsample=max(round(settings.subsample * rounds.SUBSAMPLE_STEPS), 1),
        patience=int(min(patience, settings.n_rounds)),
        lowest=lowest,
        highest=highest,
        directions=readonly(job.directions),
    )


def _as_forest(grown: rounds.GrownTrees, count: int, targets: BoostingTargets) -> Forest:
    """Return a copy of the first `count` trees, in the units of the model."""
    starts = grown.starts[: count + 1]
    trees = TreeNodes._make(array[: starts[-1]].copy() for array in grown.trees)
    with np.errstate(over="ignore"):
        impurities = trees.impurities * targets.scale * targets.scale
    trees = trees._replace(values=targets.as_steps(trees.values), impurities=impurities)
    lists, list_starts = NO_LEVEL_LISTS, grown.list_starts[: count + 1]
    if len(grown.level_lists.values):
        lists = LevelLists.of(grown.level_lists.values[: list_starts[-1]].copy(), list_starts)
    return Forest(trees, starts, grown.depths[:count], "squared_error", level_lists=lists)


def _in_model_units(term: LinearTerm, targets: BoostingTargets) -> LinearTerm:
    return term._replace(
        coefficients=targets.as_steps(term.coefficients),
        intercepts=targets.centres + targets.as_steps(term.intercepts[None])[0],
        root_gains=term.root_gains * targets.scale,
    )
