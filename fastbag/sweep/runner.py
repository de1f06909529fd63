"""Run a sweep's jobs in turn, in threads or on workers, except those that a checkpoint holds."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import config_context

from fastbag.data.arrays import slices
from fastbag.parallel.progress import progress_bar
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads, resolve_n_jobs
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.sweep.checkpoint import Checkpoint
from fastbag.sweep.fast_path import FastPathJob, SplitCache
from fastbag.sweep.general_path import GeneralPathJob
from fastbag.sweep.job import Job, Outcome, Outcomes, Sweep
from fastbag.training.settings import Report

# A job, and the input digests of its stored outcomes. None means that there is no checkpoint.
_Task = tuple[Job, set[str] | None]
_SMALL_FIT = 500_000  # Up to this many rows times trees, a fit is better left to one thread.
_JOBS_PER_THREAD = 8  # Each thread runs about this many between two reports of progress.


class _JobRunner:
    """Runs jobs, sharing the prepared split between them. It is sent to each worker once."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._cache = sweep, SplitCache()

    def __reduce__(self) -> tuple[Any, ...]:
        return _JobRunner, (self._sweep,)  # Each worker starts with an empty cache.

    def run(self, task: _Task) -> Outcome:
        """Run a job. If an outcome is stored for its inputs, return one that has only `inputs`."""
        job, stored_inputs = task
        sweep, cache = self._sweep, self._cache
        try:
            with config_context(**sweep.sklearn_config):
                is_fast = sweep.takes_fast_path(sweep.candidate_groups[job.group_index])
                path = FastPathJob(sweep, job, cache) if is_fast else GeneralPathJob(sweep, job)
                if stored_inputs is None:
                    return path.run()
                inputs = path.input_digest()
                return replace(Outcome() if inputs in stored_inputs else path.run(), inputs=inputs)
        except Exception as error:
            return Outcome(errors=[sweep.describe_or_raise(error)])


def run_jobs(sweep: Sweep, folder: Path | None, verbose: int) -> tuple[Outcomes, int]:
    """Return each job's outcome, and how many of the fits the checkpoint `folder` already held."""
    shape = (len(sweep.splits), len(sweep.candidate_groups), sweep.n_seeds)
    jobs = [Job(*indices) for indices in np.ndindex(shape)]
    if verbose and len(jobs) == 1:  # A bar of one step would show nothing, so count the trees.
        sweep, verbose = replace(sweep, show_tree_progress=True), 0
    with progress_bar(len(jobs), "fit", verbose) as report:
        if folder is None:
            return dict(_run(sweep, [(job, None) for job in jobs], report)), 0
        return _resume(sweep, jobs, folder, report)


def _resume(sweep: Sweep, jobs: list[Job], folder: Path, report: Report) -> tuple[Outcomes, int]:
    """Run the checkpoint's reference jobs, and then the others with no valid stored outcome."""
    checkpoint = Checkpoint(folder, sweep)
    outcomes, n_resumed = {}, 0
    for job, outcome in _run(sweep, [(job, set()) for job in checkpoint.reference_jobs], report):
        outcomes[job] = outcome
        n_resumed += outcome.fits if checkpoint.save(job, outcome) else 0
    stored = {job: checkpoint.load(job) for job in jobs if job not in outcomes}
    tasks: list[_Task] = []
    for job, by_inputs in stored.items():
        if not by_inputs and (old_outcome := checkpoint.load_format_1(job)):
            outcomes[job] = old_outcome
            n_resumed += old_outcome.fits
            report(1)
        else:
            tasks.append((job, set(by_inputs)))
    for job, outcome in _run(sweep, tasks, report):
        was_skipped = not outcome.errors and outcome.inputs in stored[job]
        outcomes[job] = stored[job][outcome.inputs] if was_skipped else outcome
        if was_skipped or checkpoint.save(job, outcome):
            n_resumed += outcomes[job].fits
    return outcomes, n_resumed


def _run(sweep: Sweep, tasks: list[_Task], report: Report) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job with its outcome, in the order in which they finish.

    Either the jobs run in parallel with one thread each, or they run in turn and each spreads its
    own trees. The latter is better if there are fewer jobs than workers. Threads return their jobs
    in batches, which does not suit a checkpoint, since it saves each as soon as it finishes.
    """
    n_jobs, one_thread = sweep.n_jobs, _JobRunner(replace(sweep, n_jobs=1))
    if tasks and uses_workers(n_jobs) and len(tasks) >= count_workers(n_jobs):
        finished = map_workers(_JobRunner.run, one_thread, tasks, n_jobs)
    elif all(stored is None for _, stored in tasks) and _suits_threads(sweep, len(tasks)):
        finished = enumerate(
            outcome
            for batch in slices(len(tasks), _JOBS_PER_THREAD * resolve_n_jobs(n_jobs))
            for outcome in map_threads(one_thread.run, tasks[batch], n_jobs, MIN_PARALLEL_STEPS)
        )
    else:
        finished = enumerate(map(_JobRunner(sweep).run, tasks))
    for index, outcome in finished:
        yield tasks[index][0], outcome
        report(1)


def _suits_threads(sweep: Sweep, n_tasks: int) -> bool:
    """Return whether to give each thread whole jobs.

    The jobs must be small and numerous, and run none of the user's code, which may not be
    thread-safe.
    """
    counts = {c.n_trees for group in sweep.candidate_groups for c in group.candidates}
    return (
        1 < resolve_n_jobs(sweep.n_jobs) <= n_tasks
        and all(isinstance(n, Integral) and n * len(sweep.y) <= _SMALL_FIT for n in counts)
        and all(sweep.is_bare_model(group) for group in sweep.candidate_groups)
        and sweep.has_named_scorers
    )
