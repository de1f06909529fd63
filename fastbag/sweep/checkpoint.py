"""Store the scores of each fit on disk, and reuse only those that a fresh run would reproduce.

A change to the user's code, or to fastbag, cannot be detected directly, but its effects can. So
every run checks each candidate group on the first split, in one of two ways.

- If only fastbag's code runs after the model gets its data, a *probe* fits the first member. An
  unseeded group has no probe, since one random draw of trees is as good as another.
- If a wrapper or a scorer of the user's runs, the whole job is repeated as the group's *reference*.
  A stored fit is used only if its candidates' reference scores are as they were.

A file is named `fit-<key>-<content>.json`, after two digests.

- The key covers the data, the split, the scorers' names, the seed offset, the probe, and the
  estimator without its nested parameters. It does not depend on the rest of the grid.
- The content digest covers what reached the model, the candidates and their scores.

docs/sweeps.md describes the format. What goes into the digests, and in which order, cannot change
without making the stored files useless.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastbag.compat.checkpoints import read_checkpoint_file, reporting_damage
from fastbag.files import atomic_write
from fastbag.sweep import keys
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.job import STORED_FIELDS, Job, Outcome, Sweep
from fastbag.sweep.stored_fit import CandidateName, StoredFit, candidate_names, find_candidates
from fastbag.sweep.wrappers import configure, find_models

FORMAT = 3
_REFERENCE_DIGITS = 16


class Checkpoint:
    """One sweep's view of a checkpoint folder, which any number of sweeps can share.

    Run the `probed_jobs` and the `reference_jobs`, and pass on their results, before loading or
    saving a job of their groups. No file is ever overwritten.
    """

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._sweep = folder, sweep
        self._paths_by_key: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.glob("fit-*-*.json")):
            self._paths_by_key[path.stem.split("-")[1]].append(path)
        options = [sweep.fit_params, sweep.score_params, sweep.scoring, sweep.train_scores]
        if sweep.out_of_bag:  # Excludes the files of releases that did not correct these scores.
            options.append(keys.CORRECTED)
        self.data_digest = fingerprint([sweep.X, sweep.y, sweep.groups, *options])
        self.split_digests = [fingerprint(split) for split in sweep.splits]
        self._group_digests = [_group_digest(group) for group in sweep.candidate_groups]
        self._probes: dict[int, str] = {}  # These two are by the index of the group.
        self._references: dict[int, dict[CandidateName, str]] = {}
        self.probed_jobs, self.reference_jobs = [], []
        for index, group in enumerate(sweep.candidate_groups):
            if sweep.runs_user_code(group):
                self.reference_jobs.append(Job(0, index, 0))
            elif is_seeded(group):
                self.probed_jobs.append(Job(0, index, 0))

    def set_probe(self, job: Job, digest: str) -> None:
        self._probes[job.group_index] = digest

    def set_reference(self, job: Job, outcome: Outcome) -> None:
        """Record a digest of each candidate's figures, except those that depend on the grid."""
        names = candidate_names(self._sweep.candidate_groups[job.group_index])
        scores = outcome.main_scores()
        compared = sorted(scores.keys() - {keys.FLOOR, keys.VARIANCE, keys.OOB_TREES})
        rows = np.array([scores[key] for key in compared]).reshape(-1, len(names)).T
        digests = [fingerprint(row)[:_REFERENCE_DIGITS] for row in rows]
        self._references[job.group_index] = dict(zip(names, digests, strict=True))

    def holds(self, job: Job) -> bool:
        """Return whether all of a job's candidates are stored, for some input digest."""
        group = self._sweep.candidate_groups[job.group_index]
        return len(group.candidates) in map(len, find_candidates(group, self.load(job)).values())

    def load(self, job: Job) -> list[StoredFit]:
        """Return a job's stored fits that match their file's name and the current reference."""
        fits = {path: _read(path) for path in self._paths_by_key[self._key(job)]}
        current = self._references.get(job.group_index, {})
        return [
            fit
            for path, fit in fits.items()
            if path == self._path(job, fit)
            and all(
                current.get(c, d) == d for c, d in zip(fit.candidates, fit.references, strict=False)
            )
        ]

    def save(self, job: Job, indices: Sequence[int], outcome: Outcome) -> StoredFit:
        """Store the outcome of some candidates of a job, unless it has errors. Return the fit."""
        names = candidate_names(self._sweep.candidate_groups[job.group_index].take(indices))
        references = self._references.get(job.group_index)
        fit = StoredFit(outcome, names, [references[name] for name in names] if references else [])
        if outcome.errors:  # The cause may be temporary, so the next run tries again.
            return fit
        if not (path := self._path(job, fit)).exists():
            fields = {name: getattr(outcome, name) for name in STORED_FIELDS}
            contents = {"format": FORMAT, **_candidate_fields(fit), **fields}
            with atomic_write(path) as file:
                file.write(json.dumps(contents).encode())
            self._paths_by_key[self._key(job)].append(path)
        return fit

    def _key(self, job: Job) -> str:
        split, group = self.split_digests[job.split_index], self._group_digests[job.group_index]
        probe = self._probes.get(job.group_index, "")
        return fingerprint([self.data_digest, split, group, job.seed_offset, probe])

    def _path(self, job: Job, fit: StoredFit) -> Path:
        scores = json.dumps([_candidate_fields(fit), fit.outcome.main_scores()])
        return (
            self.folder / f"fit-{self._key(job)}-{fingerprint([fit.outcome.inputs, scores])}.json"
        )


def is_seeded(group: CandidateGroup) -> bool:
    return all(model.random_state is not None for model in find_models(group.estimator).values())


def _group_digest(group: CandidateGroup) -> str:
    """Return a digest of a group's estimator without its nested parameters."""
    nested = [group.prefix + name for name in group.nested_names.values()]
    return fingerprint([configure(group.estimator, dict.fromkeys(nested)), group.prefix])


def _candidate_fields(fit: StoredFit) -> dict[str, list[str] | list[int]]:
    return {
        "settings": [setting for setting, _ in fit.candidates],
        "trees": [int(n_trees) for _, n_trees in fit.candidates],
        "references": fit.references,
    }


def _read(path: Path) -> StoredFit:
    fields = read_checkpoint_file(path, FORMAT)
    with reporting_damage(path):
        candidates = list(zip(fields.pop("settings"), fields.pop("trees"), strict=True))
        references = list(fields.pop("references"))
        return StoredFit(Outcome(**fields, resumed_fits=fields["fits"]), candidates, references)
