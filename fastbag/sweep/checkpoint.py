"""Store each job's outcome on disk, and reuse only those that a fresh run would reproduce.

A change to the user's code, or to fastbag, cannot be detected directly, but its effect on the
scores can. So every run repeats at least one *reference job*, and the scores of that job are part
of the key of the others. A file is named `<key>-<content>.json`, after two digests.

- The key covers the data, the split, the candidates, the scorers' names, the seed offset and the
  scores of the reference job.
- The content digest covers the data and settings that reached the model, and the job's own scores.

docs/sweeps.md describes the format. What goes into the digests, and in which order, cannot change
without making the stored files useless.
"""

import json
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from fastbag.compat.checkpoints import Format1Folder, scores_agree
from fastbag.estimators.fitting import tree_settings_of
from fastbag.files import atomic_write
from fastbag.sweep import keys
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.job import Job, Outcome, Sweep
from fastbag.sweep.wrappers import configure, find_models

FORMAT = 2


class Checkpoint:
    """One sweep's view of a checkpoint folder, which any number of sweeps can share.

    Run the `reference_jobs` and `save` their outcomes before loading anything. No file is ever
    overwritten.
    """

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._sweep = folder, sweep
        self._paths_by_key: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.glob("*-*.json")):
            self._paths_by_key[path.stem.split("-")[0]].append(path)
        options = [sweep.fit_params, sweep.score_params, sweep.scoring, sweep.train_scores]
        if sweep.out_of_bag:  # Excludes the files of releases that did not correct these scores.
            options.append(keys.CORRECTED)
        self._data_digest = fingerprint([sweep.X, sweep.y, sweep.groups, *options])
        self._split_digests = [fingerprint(split) for split in sweep.splits]
        self._group_digests = [
            fingerprint([group.estimator, [candidate.params for candidate in group.candidates]])
            for group in sweep.candidate_groups
        ]
        self._references = _choose_references(sweep)
        self.reference_jobs = [job for job in dict.fromkeys(self._references) if job is not None]
        self._reference_digests: dict[Job | None, str] = {None: ""}
        self._agrees_with_format_1: dict[Job | None, bool] = {None: True}
        self._format_1 = Format1Folder(
            folder, X=sweep.X, y=sweep.y, fit_params=sweep.fit_params, groups=sweep.groups,
            scoring=sweep.scoring, train_scores=sweep.train_scores, fingerprint=fingerprint,
            read_file=lambda path, version: vars(read_outcome(path, version)),
        )  # fmt: skip

    def load(self, job: Job) -> dict[str, Outcome]:
        """Return a job's stored outcomes by their `inputs`. A file must match its own name."""
        stored = {path: read_outcome(path, FORMAT) for path in self._paths_by_key[self._key(job)]}
        return {o.inputs: o for path, o in stored.items() if path == self._path(job, o)}

    def load_format_1(self, job: Job) -> Outcome | None:
        """Return a job's outcome from format 1, if its reference job reproduced that format's."""
        is_valid = self._agrees_with_format_1[self._references[job.group_index]]
        return self._read_format_1(job) if is_valid else None

    def save(self, job: Job, outcome: Outcome) -> bool:
        """Store a job's outcome, and return whether the folder held it already."""
        if job == self._references[job.group_index]:
            self._reference_digests[job] = fingerprint(json.dumps(outcome.main_scores()))
            old = self._read_format_1(job)
            self._agrees_with_format_1[job] = bool(old and scores_agree(old.scores, outcome.scores))
        if outcome.errors:  # The cause may be temporary, so the next run tries again.
            return False
        path = self._path(job, outcome)
        if path.exists():
            return True
        with atomic_write(path) as file:
            file.write(json.dumps({"format": FORMAT, **asdict(outcome)}).encode())
        return self._agrees_with_format_1.get(job, False)

    def _key(self, job: Job) -> str:
        split, group = self._split_digests[job.split_index], self._group_digests[job.group_index]
        reference = self._reference_digests[self._references[job.group_index]]
        return fingerprint([self._data_digest, split, group, job.seed_offset, reference])

    def _path(self, job: Job, outcome: Outcome) -> Path:
        content = fingerprint([outcome.inputs, json.dumps(outcome.main_scores())])
        return self._folder / f"{self._key(job)}-{content}.json"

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
    """Return the reference job of each candidate group. It is always on the first split.

    If the user's code runs in a wrapper or a scorer, each group is its own reference. Otherwise
    only fastbag's code runs after the model's inputs, so one job can check it for all the seeded
    groups. An unseeded group then has no reference, since its scores cannot be reproduced, and
    one random draw of trees is as good as another.
    """
    references: list[Job | None] = []
    first_seeded = None
    for index, group in enumerate(sweep.candidate_groups):
        job = Job(split_index=0, group_index=index, seed_offset=0)
        if not (sweep.has_named_scorers and sweep.takes_fast_path(group)):
            references.append(job)
        elif any(model.random_state is None for model in find_models(group.estimator).values()):
            references.append(None)
        else:
            first_seeded = first_seeded or job
            references.append(first_seeded)
    return references


def read_outcome(path: Path, expected: int) -> Outcome:
    """Read a checkpoint file. Raise a `ValueError` if it is damaged or not in this format."""
    try:
        stored = json.loads(path.read_bytes())
        actual = stored.pop("format")
        if actual == expected:
            outcome = Outcome(**stored)
            np.array(list(outcome.scores.values()), float)  # Raises unless they are numbers.
            return outcome
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged. Delete it to have that fit redone.") from None
    raise ValueError(f"{path} has format {actual!r}, from a newer fastbag. Upgrade to read it.")
