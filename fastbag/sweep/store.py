"""Keep each finished fit on disk, under a fingerprint of all that decided its scores."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbag.estimators.seams import spec_of
from fastbag.files import replacing
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.plan import Family, configure, identity, split_pipeline
from fastbag.sweep.runner import Job, Outcome, Runner

FORMAT = 1


class Record(NamedTuple):
    """The candidates of a family that share a file."""

    fingerprint: str
    indices: list[int]


class Checkpoint:
    """A folder that any number of sweeps can share, since each fit has files of its own."""

    def __init__(self, folder: Path, runner: Runner) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        shared = [runner.X, runner.y, runner.weights, runner.groups, runner.scoring]
        self._data = fingerprint(shared)
        self._splits = [fingerprint(split) for split in runner.splits]
        self._records = [_records(family) for family in runner.families]

    def _path(self, job: Job, record: Record) -> Path:
        name = fingerprint([self._data, self._splits[job.split], record.fingerprint])
        return self._folder / f"{name}.json"

    def load(self, job: Job) -> Outcome | None:
        records = self._records[job.family]
        paths = [self._path(job, record) for record in records]
        if not all(path.exists() for path in paths):
            return None
        size = sum(len(record.indices) for record in records)
        scores: dict[str, Any] = {}
        for record, path in zip(records, paths, strict=True):
            outcome = _read(path, len(record.indices))
            for name, values in outcome.scores.items():
                scores.setdefault(name, np.full(size, np.nan))[record.indices] = values
        return replace(outcome, scores={name: values.tolist() for name, values in scores.items()})

    def save(self, job: Job, outcome: Outcome) -> None:
        if outcome.errors:  # The cause may pass, so a failure is tried again.
            return
        for record in self._records[job.family]:
            own = {name: [row[k] for k in record.indices] for name, row in outcome.scores.items()}
            with replacing(self._path(job, record)) as file:
                file.write(
                    json.dumps({"format": FORMAT, **asdict(outcome), "scores": own}).encode()
                )


def _read(path: Path, n_candidates: int) -> Outcome:
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored.pop("format")) == FORMAT:
            outcome = Outcome(**stored)
            np.array([*outcome.scores.values()], float).reshape(len(outcome.scores), n_candidates)
            return outcome
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged. Delete it to have that fit redone.") from None
    raise ValueError(f"{path} has format {version!r}, from a newer fastbag. Upgrade to read it.")


def _records(family: Family) -> list[Record]:
    """Divide a family as the format does, whichever parameters its fit happens to share.

    A file holds all tree counts and, unless they are pruned, all depths and split sizes.
    """
    _, model, prefix = split_pipeline(family.estimator)
    spec = spec_of(model) if any(family.shapes) else None
    within = []
    for shape in family.shapes:
        own = spec and replace(spec, **shape)
        pruned = own and (own.max_leaf_nodes or own.ccp_alpha)
        within.append({"n_estimators", *(() if pruned else ("max_depth", "min_samples_split"))})
    groups: dict[Any, tuple[dict[str, Any], dict[int, Any]]] = {}
    for index, candidate in enumerate(family.candidates):
        inner, outer = {}, {}
        for name, value in candidate.params.items():
            if name.split("__")[-1] in within[candidate.shape]:
                inner[name] = value
            else:
                outer[prefix + name] = value
        groups.setdefault(identity(outer), (outer, {}))[1][index] = inner
    return [
        Record(fingerprint([configure(family.estimator, outer), [*inner.values()]]), [*inner])
        for outer, inner in groups.values()
    ]
