"""Keep each finished fit on disk, and find only those that a fresh run would give again.

Code cannot be fingerprinted, but its results can. A file is named after the sweep as far as it
can be described, after the scores of a *witness* job that every run does again, and after the
numbers and settings that reached the model.
"""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from fastbag.compat.checkpoints import Format1, read_outcome
from fastbag.files import replacing
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.job import CORRECTED, Job, Outcome, Sweep
from fastbag.sweep.runner import takes_shortcut
from fastbag.sweep.wrappers import is_seeded

FORMAT = 2


class Checkpoint:
    """A folder that any number of sweeps can share. No file in it is ever replaced by another."""

    def __init__(self, folder: Path, sweep: Sweep) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._older = folder, Format1(folder, sweep)
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in folder.glob("*-*.json"):
            self._files[path.stem.split("-")[0]].append(path)
        asked = [sweep.fit_params, sweep.score_params, sweep.scoring, sweep.train_scores]
        if sweep.out_of_bag:  # Keeps out the scores that were stored before they were corrected.
            asked.append(CORRECTED)
        self._data = fingerprint([sweep.X, sweep.y, sweep.groups, *asked])
        self._splits = [fingerprint(split) for split in sweep.splits]
        self._families = [
            fingerprint([family.estimator, [candidate.params for candidate in family.candidates]])
            for family in sweep.families
        ]
        # Where all that follows the model's inputs is our own code, one witness speaks for it.
        # With no seed it could not, and any draw of trees is as good as another.
        ours = [sweep.has_named_scorers and takes_shortcut(sweep, f) for f in sweep.families]
        seeded = [is_seeded(family.estimator) for family in sweep.families]
        first = next((k for k in range(len(ours)) if ours[k] and seeded[k]), 0)
        self._witness_of = [
            Job(0, k, 0) if not ours[k] else Job(0, first, 0) if seeded[k] else None
            for k in range(len(ours))
        ]
        self._testimony: dict[Job | None, str] = {None: ""}
        self._confirms_older: dict[Job | None, bool] = {None: True}

    @property
    def witnesses(self) -> list[Job]:
        """The jobs to run and to `save` before anything is looked up."""
        return [job for job in dict.fromkeys(self._witness_of) if job is not None]

    def _key(self, job: Job) -> str:
        testimony = self._testimony[self._witness_of[job.family]]
        parts = [self._data, self._splits[job.split], self._families[job.family], job.repeat]
        return fingerprint([*parts, testimony])

    def _path(self, job: Job, outcome: Outcome) -> Path:
        content = fingerprint([outcome.inputs, json.dumps(outcome.main_scores())])
        return self._folder / f"{self._key(job)}-{content}.json"

    def stored(self, job: Job) -> dict[str, Outcome]:
        """Return what the job gave before, by its inputs."""
        found = {path: read_outcome(path, FORMAT) for path in sorted(self._files[self._key(job)])}
        return {o.inputs: o for path, o in found.items() if path == self._path(job, o)}

    def older(self, job: Job) -> Outcome | None:
        """Return what a plain sweep stored in format 1, if its witness stored the same too."""
        return self._older.load(job) if self._confirms_older[self._witness_of[job.family]] else None

    def save(self, job: Job, outcome: Outcome) -> bool:
        """Keep an outcome, and return whether it was known already."""
        if job in self.witnesses:
            self._testimony[job] = fingerprint(json.dumps(outcome.main_scores()))
            self._confirms_older[job] = self._older.agrees(job, outcome)
        if outcome.errors:  # The cause may pass, so a failure is tried again.
            return False
        path = self._path(job, outcome)
        if not (known := path.exists()):
            with replacing(path) as file:
                file.write(json.dumps({"format": FORMAT, **asdict(outcome)}).encode())
        return known or self._confirms_older.get(job, False)
