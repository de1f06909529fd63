"""Run a sweep's jobs in turn, in threads or on workers, and equal jobs only once."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

from sklearn import config_context

from fastbag.parallel.memory import WORKING_SHARE, free_memory
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads, resolve_n_jobs
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.sweep.fast_path import FastPathJob, SplitCache
from fastbag.sweep.general_path import GeneralPathJob
from fastbag.sweep.job import Job, Outcome, Sweep
from fastbag.sweep.shared_fit import GrownMembers
from fastbag.sweep.stored_fit import candidate_names

_NODES_PER_MEMORY_CHECK = 500_000  # A check takes as long as fitting a small forest.
_SMALL_FIT = 500_000  # Up to this many rows times trees, a fit is better left to one thread.


class Task(NamedTuple):
    """A job, and the indices of its candidates that a checkpoint holds, by their input digest."""

    job: Job
    stored: Mapping[str, frozenset[int]] = {}

    def missing(self, sweep: Sweep, inputs: str) -> list[int]:
        """Return the indices of the candidates that are left to score, for this input digest."""
        n_candidates = len(sweep.candidate_groups[self.job.group_index].candidates)
        stored = self.stored.get(inputs, frozenset())
        return [index for index in range(n_candidates) if index not in stored]


class KeptMembers:
    """The members that one round of a race grew, and that the next round continues.

    They are kept only while half of the memory that was free at first still is. The others are
    grown again, which gives the same members.
    """

    def __init__(self) -> None:
        self._earlier: dict[Hashable, GrownMembers] = {}
        self._latest: dict[Hashable, GrownMembers] = {}
        self._is_last_round, self._unchecked_nodes = False, 0
        self._min_free_bytes = free_memory() * WORKING_SHARE

    def start_round(self, is_last: bool) -> None:
        self._earlier, self._latest, self._is_last_round = self._latest, {}, is_last

    def take(self, key: Hashable) -> GrownMembers | None:
        return self._earlier.pop(key, None)

    def keep(self, key: Hashable, members: GrownMembers | None) -> None:
        if members is None or self._is_last_round:
            return
        # The size of scikit-learn's members is unknown, so those are always checked.
        self._unchecked_nodes += getattr(members.members, "n_nodes", _NODES_PER_MEMORY_CHECK)
        if self._unchecked_nodes >= _NODES_PER_MEMORY_CHECK:
            if free_memory() < self._min_free_bytes:
                return
            self._unchecked_nodes = 0
        self._latest[key] = members


@dataclass(frozen=True)
class JobRunner:
    """Runs the jobs of one sweep, which share their prepared split. Each worker gets a copy."""

    sweep: Sweep
    kept: KeptMembers | None = None
    finds_equal_jobs: bool = True
    cache: SplitCache = field(default_factory=SplitCache)
    _first_jobs: dict[Hashable, Job] = field(default_factory=dict)  # Of each set of equal jobs.
    _candidate_names: dict[int, Hashable] = field(default_factory=dict)  # By the index of a group.

    def __reduce__(self) -> tuple[Any, ...]:
        return JobRunner, (self.sweep, None, False)  # A worker sees only some of the jobs.

    def prepare(self, job: Job) -> FastPathJob | GeneralPathJob:
        if self.sweep.takes_fast_path(self.sweep.candidate_groups[job.group_index]):
            return FastPathJob(self.sweep, job, self.cache)
        return GeneralPathJob(self.sweep, job)

    def run(self, task: Task) -> Outcome | Job:
        """Score a task's missing candidates, or return an equal job that has that work."""
        sweep, inputs = self.sweep, ""
        try:
            with config_context(**sweep.sklearn_config):
                path = self.prepare(task.job)
                inputs = path.input_digest if sweep.has_checkpoint else ""
                if (first := self._first_equal_job(task, path)) != task.job:
                    return first
                if not (indices := task.missing(sweep, inputs)):
                    return Outcome(inputs=inputs)
                return replace(self._run_path(task.job, path, indices), inputs=inputs)
        except Exception as error:
            return Outcome(errors=[sweep.describe_or_raise(error)], inputs=inputs)

    def probe(self, task: Task) -> Outcome:
        """Return an outcome whose `inputs` is the digest of a job's first member, or else ""."""
        with suppress(Exception), config_context(**self.sweep.sklearn_config):  # `run` reports it.
            return Outcome(
                inputs=FastPathJob(self.sweep, task.job, self.cache).first_member_digest()
            )
        return Outcome()

    def find_equal_job(self, task: Task) -> Job:
        """Return the first job that has the same work as a task, without running either."""
        with suppress(Exception):  # `run` reports it.
            return self._first_equal_job(task, self.prepare(task.job))
        return task.job

    def _first_equal_job(self, task: Task, path: FastPathJob | GeneralPathJob) -> Job:
        job, groups = task.job, self.sweep.candidate_groups
        can_share = self.finds_equal_jobs and len(groups) > 1
        if not (can_share and path.is_decided_by_digest):
            return job
        if job.group_index not in self._candidate_names:
            self._candidate_names[job.group_index] = tuple(candidate_names(groups[job.group_index]))
        inputs = path.input_digest
        work = (inputs, self._candidate_names[job.group_index], task.stored.get(inputs))
        return self._first_jobs.setdefault((job.split_index, job.seed_offset, work), job)

    def _run_path(
        self, job: Job, path: FastPathJob | GeneralPathJob, indices: list[int]
    ) -> Outcome:
        if self.kept is None or not isinstance(path, FastPathJob):
            return path.run(indices)
        # Groups are numbered anew in each round, but keep their estimators. The digest differs if
        # a random step of a pipeline gives other features.
        estimator = self.sweep.candidate_groups[job.group_index].estimator
        key = (id(estimator), job.split_index, job.seed_offset, path.input_digest)
        path.grown = self.kept.take(key)
        outcome = path.run(indices)
        self.kept.keep(key, path.grown)
        return outcome


Work = Callable[[JobRunner, Task], Outcome | Job]


class _Collector:
    """Passes on each task's outcome, one at a time, and gives equal jobs a copy of it."""

    def __init__(self, finish: Callable[[Task, Outcome], None]) -> None:
        self._finish, self._lock, self._is_open = finish, threading.Lock(), True
        self._outcomes: dict[Job, Outcome] = {}
        self._waiting: dict[Job, list[Task]] = defaultdict(list)

    def add(self, task: Task, result: Outcome | Job) -> None:
        with self._lock:
            if not self._is_open:
                return
            if isinstance(result, Outcome):
                self._finish(task, result)
                self._outcomes[task.job], first = result, task.job
            else:
                self._waiting[result].append(task)
                first = result
            for equal in self._waiting.pop(first, []) if first in self._outcomes else []:
                self._finish(equal, replace(self._outcomes[first], is_copy=True))

    def close(self) -> None:
        """Wait for any call of `finish`, and make no more. After Ctrl-C, threads may still run."""
        with self._lock:
            self._is_open = False


def run_tasks(
    runner: JobRunner,
    tasks: Sequence[Task],
    finish: Callable[[Task, Outcome], None],
    work: Work = JobRunner.run,
) -> None:
    """Call `finish` with each task and its outcome, as soon as it has one.

    Either the jobs run in parallel with one thread each, or they run in turn and each spreads its
    own trees. The latter is better if there are fewer jobs than workers.
    """
    sweep, collector = runner.sweep, _Collector(finish)
    n_jobs, one_thread = sweep.n_jobs, replace(runner, sweep=replace(sweep, n_jobs=1))
    try:
        if tasks and uses_workers(n_jobs) and len(tasks) >= count_workers(n_jobs):
            if work is JobRunner.run and _are_bare_models(sweep):
                tasks = _without_equal_jobs(runner, tasks, collector)
            for index, result in map_workers(work, one_thread, tasks, n_jobs):
                collector.add(tasks[index], result)
        elif _suits_threads(sweep, len(tasks)):
            map_threads(
                lambda task: collector.add(task, work(one_thread, task)),
                tasks, n_jobs, MIN_PARALLEL_STEPS,
            )  # fmt: skip
        else:
            for task in tasks:
                collector.add(task, work(runner, task))
    finally:
        collector.close()


def _without_equal_jobs(
    runner: JobRunner, tasks: Sequence[Task], collector: _Collector
) -> list[Task]:
    """Return one task of each set of equal ones. Workers cannot see each other's jobs."""
    if len(runner.sweep.candidate_groups) == 1:
        return list(tasks)
    distinct = []
    for task in tasks:
        if (first := runner.find_equal_job(task)) == task.job:
            distinct.append(task)
        else:
            collector.add(task, first)
    return distinct


def _are_bare_models(sweep: Sweep) -> bool:
    return all(sweep.is_bare_model(group) for group in sweep.candidate_groups)


def _suits_threads(sweep: Sweep, n_tasks: int) -> bool:
    """Return whether to give each thread whole jobs.

    The jobs must be small and numerous, and run none of the user's code, which may not be
    thread-safe.
    """
    counts = {c.n_trees for group in sweep.candidate_groups for c in group.candidates}
    return (
        1 < resolve_n_jobs(sweep.n_jobs) <= n_tasks
        and all(isinstance(n, Integral) and n * len(sweep.y) <= _SMALL_FIT for n in counts)
        and _are_bare_models(sweep)
        and sweep.has_named_scorers
    )
