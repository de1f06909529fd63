"""Get every job's outcome, from a checkpoint where it can be trusted and else from a run."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np

from fastbag.data.arrays import slices
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.parallel.progress import progress_bar
from fastbag.parallel.threads import SMALL_JOB, count_jobs, map_threads
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.sweep.checkpoint import Checkpoint
from fastbag.sweep.job import Job, Outcome, Sweep
from fastbag.sweep.runner import Runner, takes_shortcut

Known = dict[Job, dict[str, Outcome] | None]  # What each job gave before, by its inputs.
_SMALL_FIT = 500_000  # Rows times trees.
_JOBS_PER_THREAD = 8  # Between two reports of progress.


def run_jobs(sweep: Sweep, folder: Path | None, verbose: int) -> tuple[dict[Job, Outcome], int]:
    """Return the outcomes, and the number of their fits that the checkpoint already held."""
    jobs = [Job(*at) for at in np.ndindex(len(sweep.splits), len(sweep.families), sweep.n_seeds)]
    sweep = replace(sweep, show_trees=bool(verbose) and len(jobs) == 1)  # One fit is no progress.
    with progress_bar(len(jobs), "fit", verbose * (len(jobs) > 1)) as report:
        if folder is None:
            return dict(_run(sweep, dict.fromkeys(jobs), report)), 0
        store, outcomes, resumed = Checkpoint(folder, sweep), {}, 0
        for job, outcome in _run(sweep, {job: {} for job in store.witnesses}, report):
            outcomes[job] = outcome
            resumed += outcome.fits * store.save(job, outcome)
        known: Known = {}
        for job in jobs:
            if job in outcomes:
                continue
            if not (stored := store.stored(job)) and (older := store.older(job)):
                outcomes[job], resumed = older, resumed + older.fits
                report(1)
            else:
                known[job] = stored
        for job, outcome in _run(sweep, known, report):
            before = None if outcome.fits or outcome.errors else (known[job] or {})[outcome.inputs]
            outcomes[job] = before or outcome
            resumed += before.fits if before else outcome.fits * store.save(job, outcome)
    return outcomes, resumed


def _run(
    sweep: Sweep, known: Known, report: Callable[[int], None]
) -> Iterator[tuple[Job, Outcome]]:
    orders = [(job, None if stored is None else set(stored)) for job, stored in known.items()]
    finished: Iterator[tuple[int, Outcome]] = enumerate(map(Runner(sweep).run, orders))
    # With fewer jobs than workers, it is better that each fit spreads its own trees.
    if orders and uses_workers(sweep.n_jobs) and len(orders) >= count_workers(sweep.n_jobs):
        finished = map_workers(Runner.run, Runner(replace(sweep, n_jobs=1)), orders, sweep.n_jobs)
    elif all(stored is None for stored in known.values()) and _has_small_jobs(sweep):
        run = Runner(replace(sweep, n_jobs=1)).run
        size = _JOBS_PER_THREAD * count_jobs(sweep.n_jobs)
        waves = (orders[some] for some in slices(len(orders), size))
        finished = enumerate(
            outcome for wave in waves for outcome in map_threads(run, wave, sweep.n_jobs, SMALL_JOB)
        )
    for index, outcome in finished:
        yield orders[index][0], outcome
        report(1)


def _has_small_jobs(sweep: Sweep) -> bool:
    """Return whether to give each thread whole jobs. A user's code may not be safe for that."""
    counts = {candidate.trees for family in sweep.families for candidate in family.candidates}
    return (
        1 < count_jobs(sweep.n_jobs) <= len(sweep.splits) * len(sweep.families) * sweep.n_seeds
        and all(isinstance(n, Integral) and n * len(sweep.y) <= _SMALL_FIT for n in counts)
        and all(
            isinstance(f.estimator, BaggedEnsemble) and takes_shortcut(sweep, f)
            for f in sweep.families
        )
        and sweep.has_named_scorers
    )
