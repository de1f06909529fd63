"""Keep each finished fit on disk, under a fingerprint of all that decided its scores."""

import json
from dataclasses import asdict
from pathlib import Path

from fastbag.files import replacing
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.runner import Job, Outcome, Runner

FORMAT = 1


class Checkpoint:
    """A folder that any number of sweeps can share, since each fit has a file of its own."""

    def __init__(self, folder: Path, runner: Runner) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        shared = [runner.X, runner.y, runner.weights, runner.groups, runner.scoring]
        self._data = fingerprint(shared)
        self._splits = [fingerprint(split) for split in runner.splits]
        self._families = [
            fingerprint([family.estimator, [candidate.params for candidate in family.candidates]])
            for family in runner.families
        ]

    def _path(self, job: Job) -> Path:
        name = fingerprint([self._data, self._splits[job.split], self._families[job.family]])
        return self._folder / f"{name}.json"

    def load(self, job: Job) -> Outcome | None:
        path = self._path(job)
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format")) == FORMAT:
                return Outcome(**stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{path} is damaged. Delete it to have that fit redone.") from None
        raise ValueError(
            f"{path} has format {version!r}, from a newer fastbag. Upgrade to read it."
        )

    def save(self, job: Job, outcome: Outcome) -> None:
        if not outcome.errors:  # The cause may pass, so a failure is tried again.
            with replacing(self._path(job)) as file:
                file.write(json.dumps({"format": FORMAT, **asdict(outcome)}).encode())
