"""Grow compiled trees: in batches, on threads or on the configured joblib backend."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from fastbag.data.arrays import slices
from fastbag.data.dataset import Dataset
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings
from fastbag.parallel.memory import affordable_jobs
from fastbag.parallel.threads import count_jobs, map_threads, new_cancel_flag
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.training.collecting import Collector
from fastbag.training.criteria import criterion_for
from fastbag.training.grow_job import GrowJob
from fastbag.training.grower import Grower
from fastbag.training.sampling import Sampling
from fastbag.training.weights import class_weights, combine_weights

_STEPS_PER_BATCH = 40_000_000  # Enough to hide a batch's Python.
_LEAST_STEPS_PER_BATCH = 2_000_000
_COUNTS_PER_BATCH = 1 << 20
_STEPS_PER_MOVE = 8  # Moving a row to a child costs as much as trying this many features.
_BATCHES_PER_THREAD = 2  # Of the trees that are left.
_STEPS_OF_A_SMALL_TREE = 500_000  # Its working memory is a few megabytes.
_BATCHES_PER_MESSAGE = 3  # A task in another process costs far more to start.


@dataclass(frozen=True)
class TreeLearner:
    """The learner of compiled trees."""

    engine: ClassVar[str] = Forest.engine
    settings: TreeSettings
    prunable: bool = field(default=False, repr=False)  # Whether transforms are to follow.

    def fit(
        self,
        dataset: Dataset,
        draws: Sampling,
        numbers: slice,
        n_jobs: int | None,
        report: Callable[[int], Any] = lambda count: None,
    ) -> Forest:
        criterion = criterion_for(self.settings, dataset)
        weights = combine_weights(draws.weights, class_weights(self.settings.class_weight, dataset))
        order = GrowJob(
            features=dataset.features.ranked(n_jobs, best_splits=self.settings.splitter == "best"),
            criterion=criterion,
            n_values=dataset.outputs.n_values,
            settings=replace(self.settings.resolved(dataset.n_rows), shrinkage=0.0),
            draws=replace(draws, weights=weights),
            prunable=self.prunable,
        )
        grow = _grow_on_workers if uses_workers(n_jobs) else _grow_on_threads
        return grow(order, numbers, n_jobs, report).shrunk(self.settings.shrinkage)


def _estimate(order: GrowJob) -> tuple[int, int]:
    """Return the steps that a tree takes, and the most trees to put in a batch."""
    rules, n_rows = order.rules(), order.n_rows
    levels = min(rules.max_depth, (rules.max_leaves or n_rows).bit_length())
    steps = n_rows * levels * (_STEPS_PER_MOVE + order.settings.features_tried(order.pool_size))
    return steps, max(min(_STEPS_PER_BATCH // steps, _COUNTS_PER_BATCH // n_rows), 1)


def _shrinking(trees: slice, steps: int, most: int, n_jobs: int) -> list[slice]:
    """Return batches that get smaller towards the end, so that all threads finish together."""
    batches, first = [], trees.start
    while left := trees.stop - first:
        share = left if n_jobs == 1 else -(-left // (_BATCHES_PER_THREAD * n_jobs))
        size = min(most, left, max(share, _LEAST_STEPS_PER_BATCH // steps))
        batches.append(slice(first, first + size))
        first += size
    return batches


def _grow_on_threads(
    order: GrowJob, trees: slice, n_jobs: int | None, report: Callable[[int], Any]
) -> Forest:
    n_trees, n_jobs = trees.stop - trees.start, count_jobs(n_jobs)
    steps, size = _estimate(order)
    collector, cancel, own = Collector(trees), new_cancel_flag(), threading.local()
    if n_jobs > 1 and steps > _STEPS_OF_A_SMALL_TREE:
        n_jobs = affordable_jobs(min(n_jobs, n_trees), Grower(order, 1, cancel).count_bytes())
    batches = _shrinking(trees, steps, size, n_jobs)

    def grow(batch: slice) -> None:
        if not hasattr(own, "grower"):
            own.grower = Grower(order, batches[0].stop - trees.start, cancel)
        collector.add(batch.start, own.grower.grow(batch))
        report(batch.stop - batch.start)

    map_threads(grow, batches, n_jobs, steps * n_trees, cancel)
    return collector.forest(n_jobs)


def _grow_on_workers(
    order: GrowJob, trees: slice, n_jobs: int | None, report: Callable[[int], Any]
) -> Forest:
    share = -(-(trees.stop - trees.start) // count_workers(n_jobs))
    batches = slices(
        trees.stop, min(_BATCHES_PER_MESSAGE * _estimate(order)[1], share), trees.start
    )
    collector = Collector(trees)
    for index, part in map_workers(_grow_alone, order, batches, n_jobs):
        collector.add(batches[index].start, part)
        report(len(part))
    return collector.forest(1)


def _grow_alone(order: GrowJob, trees: slice) -> Forest:
    return Grower(order, trees.stop - trees.start, new_cancel_flag()).grow(trees)
