"""Copy a sweep's results from checkpoint formats 1 and 2 into the current format.

Those formats do not name their candidates, so they serve only the grid that wrote them. Their files
are used only if a repeat of a *reference job*, on the first split, gives the scores that it gave.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from sklearn import config_context

from fastbag.compat.checkpoints import Format1Folder, Format2Folder, scores_agree
from fastbag.estimators.fitting import tree_settings_of
from fastbag.sweep.checkpoint import Checkpoint, is_seeded
from fastbag.sweep.execution import JobRunner, Task
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.job import Job, Outcome, Outcomes, Sweep
from fastbag.sweep.wrappers import configure


def migrate_checkpoint(checkpoint: Checkpoint, runner: JobRunner, repeated: Outcomes) -> None:
    """Store anew each job that only an earlier format has.

    `repeated` has the jobs that have run already. Those that were stored get marked as resumed.
    """
    if all(path.name.startswith("fit-") for path in checkpoint.folder.glob("*.json")):
        return
    migration = _Migration(checkpoint, runner, repeated)
    with config_context(**runner.sweep.sklearn_config):
        for job in runner.sweep.jobs():
            if job in repeated:
                if not repeated[job].resumed_fits and migration.load(job):
                    repeated[job] = replace(repeated[job], resumed_fits=repeated[job].fits)
            elif not checkpoint.holds(job) and (outcome := migration.load(job)):
                n_candidates = len(runner.sweep.candidate_groups[job.group_index].candidates)
                checkpoint.save(job, range(n_candidates), outcome)


class _Migration:
    """Finds and verifies the outcomes of the earlier formats."""

    def __init__(self, checkpoint: Checkpoint, runner: JobRunner, repeated: Outcomes) -> None:
        self._checkpoint, self._runner, self._repeated = checkpoint, runner, dict(repeated)
        self._sweep = sweep = runner.sweep
        self._references = _choose_references(sweep)
        self._group_digests = [
            fingerprint([group.estimator, [candidate.params for candidate in group.candidates]])
            for group in sweep.candidate_groups
        ]
        self._verified: dict[Job | None, list[str]] = {None: [""]}
        self._format_2 = Format2Folder(checkpoint.folder, checkpoint.data_digest, fingerprint)
        self._format_1 = Format1Folder(
            checkpoint.folder, X=sweep.X, y=sweep.y, fit_params=sweep.fit_params,
            groups=sweep.groups, scoring=sweep.scoring, train_scores=sweep.train_scores,
            fingerprint=fingerprint,
        )  # fmt: skip

    def load(self, job: Job) -> Outcome | None:
        """Return a job's verified outcome, with its input digest as it is now."""
        reference = self._references[job.group_index]
        by_inputs = {
            fields["inputs"]: Outcome(**fields)
            for digest in self._verified_digests(reference)
            for fields in self._format_2.load(self._description(job), digest)
        }
        old = None if by_inputs else self._read_format_1(job)
        if old and reference and not self._is_reproduced(reference, self._read_format_1(reference)):
            return None
        if by_inputs or old:
            with suppress(Exception):  # The job will report it.
                path = self._runner.prepare(job)
                outcome = old or by_inputs.get(path.format_2_digest)
                return outcome and replace(outcome, inputs=path.input_digest)
        return None

    def _description(self, job: Job) -> list[str | int]:
        split = self._checkpoint.split_digests[job.split_index]
        return [split, self._group_digests[job.group_index], job.seed_offset]

    def _verified_digests(self, reference: Job | None) -> list[str]:
        """Return the format-2 digests of the stored reference outcomes that a repeat reproduces."""
        if reference is not None and reference not in self._verified:
            stored = self._format_2.load_references(self._description(reference)).items()
            self._verified[reference] = [
                digest
                for digest, fields in stored
                if self._is_reproduced(reference, Outcome(**fields))
            ]
        return self._verified[reference]

    def _is_reproduced(self, job: Job, stored: Outcome | None) -> bool:
        if stored is None:
            return False
        if job not in self._repeated:
            fresh = replace(self._runner, kept=None, finds_equal_jobs=False).run(Task(job))
            assert isinstance(fresh, Outcome)
            self._repeated[job] = fresh
        return scores_agree(stored.main_scores(), self._repeated[job].scores)

    def _read_format_1(self, job: Job) -> Outcome | None:
        sweep = self._sweep
        split, group = sweep.splits[job.split_index], sweep.candidate_groups[job.group_index]
        if not (self._format_1.may_hold(split, job.seed_offset) and sweep.is_bare_model(group)):
            return None
        common = vars(tree_settings_of(group.estimator)) if any(group.tree_params) else {}
        trees = [common | params for params in group.tree_params]
        candidates = [(c.params, trees[c.tree_params_index]) for c in group.candidates]
        stored = self._format_1.load(split, candidates, partial(configure, group.estimator))
        return None if stored is None else Outcome(**stored)


def _choose_references(sweep: Sweep) -> list[Job | None]:
    """Return the reference job of each candidate group, as format 2 chose them.

    A group that runs the user's code is its own reference. The first seeded group is that of the
    other seeded ones, and an unseeded group has none.
    """
    references: list[Job | None] = []
    first_seeded = None
    for index, group in enumerate(sweep.candidate_groups):
        job = Job(split_index=0, group_index=index, seed_offset=0)
        if sweep.runs_user_code(group):
            references.append(job)
        elif is_seeded(group):
            first_seeded = first_seeded or job
            references.append(first_seeded)
        else:
            references.append(None)
    return references
