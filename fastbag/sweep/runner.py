"""Get the outcome of each job of a sweep, from a checkpoint as far as it has them."""

from dataclasses import replace
from pathlib import Path

from fastbag.parallel.progress import Progress, progress_bar
from fastbag.sweep.checkpoint import Checkpoint
from fastbag.sweep.execution import JobRunner, KeptMembers, Task, run_tasks
from fastbag.sweep.job import Job, Outcome, Outcomes, Sweep
from fastbag.sweep.migration import migrate_checkpoint
from fastbag.sweep.stored_fit import StoredFit, combine_fits, find_candidates


def run_jobs(
    sweep: Sweep,
    outcomes: Outcomes,
    folder: Path | None,
    verbose: int,
    kept: KeptMembers | None = None,
) -> None:
    """Add each job's outcome to `outcomes`, which after Ctrl-C holds those that had finished."""
    jobs = sweep.jobs()
    if verbose and len(jobs) == 1:  # A bar of one step would show nothing, so count the trees.
        sweep, verbose = replace(sweep, show_tree_progress=True), 0
    runner = JobRunner(replace(sweep, has_checkpoint=folder is not None), kept)
    with progress_bar(len(jobs), "fit", verbose) as report:
        if folder is not None:
            _ResumedSweep(runner, folder, outcomes, report).run()
            return

        def finish(task: Task, outcome: Outcome) -> None:
            outcomes[task.job] = outcome
            report(1)

        run_tasks(runner, [Task(job) for job in jobs], finish)


class _ResumedSweep:
    """Runs what a checkpoint lacks, and stores that. `checkpoint.py` explains the checks."""

    def __init__(
        self, runner: JobRunner, folder: Path, outcomes: Outcomes, report: Progress
    ) -> None:
        self._runner, self._outcomes, self._report = runner, outcomes, report
        self._sweep, self._checkpoint = runner.sweep, Checkpoint(folder, runner.sweep)
        self._stored: dict[Job, list[StoredFit]] = {}

    def run(self) -> None:
        runner, checkpoint = self._runner, self._checkpoint
        probes = [Task(job) for job in checkpoint.probed_jobs]
        run_tasks(runner, probes, self._finish_probe, JobRunner.probe)
        references = [Task(job) for job in checkpoint.reference_jobs]
        run_tasks(runner, references, self._finish_reference)
        migrate_checkpoint(checkpoint, runner, self._outcomes)
        tasks = []
        for job in self._sweep.jobs():
            if job not in self._outcomes:
                self._stored[job] = checkpoint.load(job)
                group = self._sweep.candidate_groups[job.group_index]
                tasks.append(Task(job, find_candidates(group, self._stored[job])))
        run_tasks(runner, tasks, self._finish)

    def _finish_probe(self, task: Task, outcome: Outcome) -> None:
        self._checkpoint.set_probe(task.job, outcome.inputs)

    def _finish_reference(self, task: Task, outcome: Outcome) -> None:
        """Take a reference job's fresh outcome. It counts as resumed if it was stored already."""
        job, checkpoint = task.job, self._checkpoint
        checkpoint.set_reference(job, outcome)
        group = self._sweep.candidate_groups[job.group_index]
        stored = Task(job, find_candidates(group, checkpoint.load(job)))
        if stored.missing(self._sweep, outcome.inputs):
            checkpoint.save(job, range(len(group.candidates)), outcome)
        else:
            outcome = replace(outcome, resumed_fits=outcome.fits)
        self._outcomes[job] = outcome
        self._report(1)

    def _finish(self, task: Task, outcome: Outcome) -> None:
        job, sweep = task.job, self._sweep
        group = sweep.candidate_groups[job.group_index]
        indices = task.missing(sweep, outcome.inputs)
        fits = [fit for fit in self._stored.pop(job) if fit.outcome.inputs == outcome.inputs]
        if indices:
            fits.append(self._checkpoint.save(job, indices, outcome))
        is_all_new = len(indices) == len(group.candidates)
        combined = outcome if is_all_new else combine_fits(sweep, group, fits)
        self._outcomes[job] = replace(combined, is_copy=outcome.is_copy)
        self._report(1)
