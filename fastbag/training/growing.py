"""The learner of compiled trees. It grows them in batches, on threads or on a joblib backend.

Work is estimated in *steps*. One step is one row being looked at for one feature in one node.
"""

import math
import threading
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fastbag.data.arrays import slices
from fastbag.data.dataset import Dataset
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings
from fastbag.parallel.memory import n_jobs_within_memory
from fastbag.parallel.progress import Progress
from fastbag.parallel.threads import map_threads, new_cancel_flag, resolve_n_jobs
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.training.choose_grower import can_use_gini_grower, is_gini_grower_faster
from fastbag.training.collecting import ForestCollector
from fastbag.training.criteria import criterion_for
from fastbag.training.grow_job import GrowJob
from fastbag.training.grower import Grower
from fastbag.training.sampling import Sampling
from fastbag.training.weights import class_weights, combine_weights

_MAX_STEPS_PER_BATCH = 40_000_000  # Enough to make a batch's Python overhead negligible.
_MIN_STEPS_PER_BATCH = 2_000_000
_MAX_COUNTS_PER_BATCH = 1 << 20  # Limits the memory of a batch's bags.
_STEPS_PER_MOVE = 8  # Moving a row to a child costs as much as trying this many features.
_BATCHES_PER_THREAD = 2  # A batch takes at most this fraction of a thread's remaining share.
_SMALL_TREE_STEPS = 500_000  # Such a tree needs only a few megabytes, so memory is not checked.
_BATCHES_PER_TASK = 3  # A task in another process costs far more to start than one in a thread.


@dataclass(frozen=True)
class TreeLearner:
    """Grows exact decision trees with the compiled kernels."""

    engine: ClassVar[str] = Forest.engine
    takes_missing: ClassVar[bool] = True
    settings: TreeSettings
    prunable: bool = False  # Keep the inner nodes' values, so that the trees can be pruned later.

    @property
    def monotonic_cst(self) -> Any:
        return self.settings.monotonic_cst

    def fit(
        self,
        dataset: Dataset,
        sampling: Sampling,
        members: slice,
        n_jobs: int | None,
        report: Progress,
    ) -> Forest:
        settings = self.settings
        criterion = criterion_for(settings, dataset)
        weights = combine_weights(sampling.weights, class_weights(settings.class_weight, dataset))
        job = GrowJob(
            features=dataset.features.ranked(n_jobs, best_splits=settings.splitter == "best"),
            criterion=criterion,
            n_values=dataset.outputs.n_values,
            settings=replace(settings.resolved(dataset.n_rows), shrinkage=0.0),
            sampling=replace(sampling, weights=weights),
            prunable=self.prunable,
        )
        n_steps = _steps_per_tree(job) * (members.stop - members.start)
        if can_use_gini_grower(job) and is_gini_grower_faster(job, dataset.features, n_steps):
            job = replace(job, rank_rows=dataset.features.rank_rows(n_jobs))
        grow = _grow_on_workers if uses_workers(n_jobs) else _grow_on_threads
        return grow(job, members, n_jobs, report).with_shrinkage(settings.shrinkage)


def _steps_per_tree(job: GrowJob) -> int:
    rules = job.rules()
    depth = min(rules.max_depth, (rules.max_leaves or job.n_rows).bit_length())
    return job.n_rows * depth * (_STEPS_PER_MOVE + job.settings.features_tried(job.pool_size))


def _max_batch_size(job: GrowJob, steps: int) -> int:
    return max(min(_MAX_STEPS_PER_BATCH // steps, _MAX_COUNTS_PER_BATCH // job.n_rows), 1)


def _schedule(trees: slice, steps: int, max_size: int, n_jobs: int) -> list[slice]:
    """Return batches that shrink towards the end (guided scheduling), to balance the load."""
    batches, first = [], trees.start
    while remaining := trees.stop - first:
        share = remaining if n_jobs == 1 else math.ceil(remaining / (_BATCHES_PER_THREAD * n_jobs))
        size = min(max_size, remaining, max(share, _MIN_STEPS_PER_BATCH // steps))
        batches.append(slice(first, first + size))
        first += size
    return batches


def _grow_on_threads(job: GrowJob, trees: slice, n_jobs: int | None, report: Progress) -> Forest:
    n_trees, n_jobs, steps = trees.stop - trees.start, resolve_n_jobs(n_jobs), _steps_per_tree(job)
    collector, cancel, this_thread = ForestCollector(trees), new_cancel_flag(), threading.local()
    if n_jobs > 1 and steps > _SMALL_TREE_STEPS:
        n_jobs = n_jobs_within_memory(min(n_jobs, n_trees), Grower(job, 1, cancel).count_bytes())
    batches = _schedule(trees, steps, _max_batch_size(job, steps), n_jobs)

    def grow(batch: slice) -> None:
        if not hasattr(this_thread, "grower"):  # The first batch is the largest.
            this_thread.grower = Grower(job, batches[0].stop - trees.start, cancel)
        collector.add(batch.start, this_thread.grower.grow(batch))
        report(batch.stop - batch.start)

    map_threads(grow, batches, n_jobs, steps * n_trees, cancel)
    return collector.forest(n_jobs)


def _grow_on_workers(job: GrowJob, trees: slice, n_jobs: int | None, report: Progress) -> Forest:
    share = math.ceil((trees.stop - trees.start) / count_workers(n_jobs))
    size = min(_BATCHES_PER_TASK * _max_batch_size(job, _steps_per_tree(job)), share)
    batches, collector = slices(trees.stop, size, trees.start), ForestCollector(trees)
    for index, forest in map_workers(_grow_batch, job, batches, n_jobs):
        collector.add(batches[index].start, forest)
        report(len(forest))
    return collector.forest(1)


def _grow_batch(job: GrowJob, trees: slice) -> Forest:
    return Grower(job, trees.stop - trees.start, new_cancel_flag()).grow(trees)
