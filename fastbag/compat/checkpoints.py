"""Read stored outcomes, and find those of checkpoint format 1 for a sweep of a bare model."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbag.estimators.fitting import BaggedEnsemble, tree_settings_of
from fastbag.sweep.fingerprint import fingerprint
from fastbag.sweep.job import Job, Outcome, Sweep
from fastbag.sweep.plan import Family, identity
from fastbag.sweep.runner import takes_shortcut
from fastbag.sweep.wrappers import configure

_TOLERANCE = 1e-9  # Scores that scikit-learn computed then may be summed in another order now.


def read_outcome(path: Path, version: int) -> Outcome:
    try:
        stored = json.loads(path.read_bytes())
        if (found := stored.pop("format")) == version:
            outcome = Outcome(**stored)
            np.array([*outcome.scores.values()], float)  # Raises unless they are numbers.
            return outcome
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged. Delete it to have that fit redone.") from None
    raise ValueError(f"{path} has format {found!r}, from a newer fastbag. Upgrade to read it.")


class _Record(NamedTuple):
    """The candidates of a family that share a file."""

    fingerprint: str
    indices: list[int]


class Format1:
    def __init__(self, folder: Path, sweep: Sweep) -> None:
        self._folder, self._sweep = folder, sweep
        self._names = {path.stem for path in folder.glob("*.json") if "-" not in path.stem}
        self._records: dict[int, list[_Record]] = {}

    @cached_property
    def _data(self) -> str:
        sweep, weights = self._sweep, self._sweep.fit_params.get("sample_weight")
        return fingerprint([sweep.X, sweep.y, weights, sweep.groups, sweep.scoring])

    def load(self, job: Job) -> Outcome | None:
        sweep, family = self._sweep, self._sweep.families[job.family]
        plain = isinstance(family.estimator, BaggedEnsemble) and takes_shortcut(sweep, family)
        if (
            not (self._names and plain and sweep.has_named_scorers)
            or job.repeat
            or sweep.train_scores
            or sweep.out_of_bag  # Its scores were not corrected for the number of votes.
        ):
            return None
        if job.family not in self._records:
            self._records[job.family] = _records(family)
        split = fingerprint(sweep.splits[job.split])
        scores: dict[str, Any] = {}
        for record in self._records[job.family]:
            if (name := fingerprint([self._data, split, record.fingerprint])) not in self._names:
                return None
            outcome = read_outcome(self._folder / f"{name}.json", 1)
            for key, values in outcome.scores.items():
                scores.setdefault(key, np.full(len(family.candidates), np.nan))[record.indices] = (
                    values
                )
        return replace(outcome, scores={key: values.tolist() for key, values in scores.items()})

    def agrees(self, job: Job, fresh: Outcome) -> bool:
        stored = self.load(job)
        return stored is not None and all(
            np.allclose(values, fresh.scores.get(name, np.inf), _TOLERANCE, 0, equal_nan=True)
            for name, values in stored.scores.items()
        )


def _records(family: Family) -> list[_Record]:
    """A file holds all tree counts and, unless they are pruned, all depths and split sizes."""
    spec = tree_settings_of(family.estimator) if any(family.shapes) else None
    within = []
    for shape in family.shapes:
        own = spec and replace(spec, **shape)
        pruned = own and (own.max_leaf_nodes or own.ccp_alpha)
        within.append({"n_estimators", *(() if pruned else ("max_depth", "min_samples_split"))})
    groups: dict[Any, tuple[dict[str, Any], dict[int, Any]]] = {}
    for index, candidate in enumerate(family.candidates):
        params = candidate.params
        inner = {n: v for n, v in params.items() if n.split("__")[-1] in within[candidate.shape]}
        outer = {name: value for name, value in params.items() if name not in inner}
        groups.setdefault(identity(outer), (outer, {}))[1][index] = inner
    return [
        _Record(fingerprint([configure(family.estimator, outer), [*inner.values()]]), [*inner])
        for outer, inner in groups.values()
    ]
