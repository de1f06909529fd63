"""Fit one family on one split, and score its candidates."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import clone
from sklearn.utils import _safe_indexing

from fastbag.estimators.base import Model
from fastbag.estimators.rules import count_rows
from fastbag.estimators.targets import read_y
from fastbag.estimators.training import Training
from fastbag.kernels.layout import F64, I64
from fastbag.sweep.plan import (
    Candidate,
    Family,
    Params,
    configure,
    fit_step,
    nested_names,
    split_pipeline,
)
from fastbag.sweep.scoring import Exam, Scorecard

Split = tuple[I64, I64] | None  # None trains on all rows and scores out of bag.


class Job(NamedTuple):
    split: int
    family: int


@dataclass
class Outcome:
    """What a job found. Each score has a value for each of the family's candidates."""

    scores: dict[str, list[float]] = field(default_factory=dict)
    fits: int = 0
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    errors: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Runner:
    """All that jobs share. A worker gets it once, and keeps the split that it ranked last."""

    X: Any
    y: Any
    weights: F64 | None
    groups: Any
    splits: list[Split]
    families: list[Family]
    scoring: dict[str, Any]
    error_score: Any
    n_jobs: int | None
    show_trees: bool = False

    def __post_init__(self) -> None:
        self._latest: tuple[Any, tuple[Training, Exam]] | None = None
        self._preparing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def run(self, job: Job) -> Outcome:
        family, outcome = self.families[job.family], Outcome()
        try:
            self._fit_and_score(job, family, outcome)
        except Exception as error:
            if self.error_score == "raise" or isinstance(error, ConnectionError | MemoryError):
                raise
            return Outcome(errors=[f"{type(error).__name__}: {error}"])
        return outcome

    def _fit_and_score(self, job: Job, family: Family, outcome: Outcome) -> None:
        steps, model, _ = split_pipeline(family.estimator)
        training, exam = self._prepare(job.split, family.stage, steps, model)
        split = self.splits[job.split]
        weights = self.weights if split is None or self.weights is None else self.weights[split[0]]
        scores: dict[str, F64] = {}
        for indices in _shared_fits(family.candidates, cuttable=not sparse.issparse(training.X)):
            candidates = [family.candidates[index] for index in indices]
            began = time.perf_counter()
            fitted = configure(model, _loosest(model, candidates, len(training.y)))
            if self.n_jobs is not None:
                fitted.set_params(n_jobs=self.n_jobs)
            fitted.set_params(verbose=self.show_trees)
            fitted._validate_params()
            if exam.out_of_bag and not fitted.bootstrap:
                raise ValueError('cv="oob" needs bootstrap=True.')
            # Only a candidate's own model has out-of-bag attributes worth computing.
            fitted._state = fitted._grow(training, weights, self.groups if split is None else None)
            outcome.fit_seconds += time.perf_counter() - began
            began = time.perf_counter()
            card = Scorecard(fitted, training, exam, candidates)
            for name, values in card.fill(self.scoring, self.error_score).items():
                scores.setdefault(name, np.full(len(family.candidates), np.nan))[indices] = values
            outcome.score_seconds += time.perf_counter() - began
            outcome.errors += [f"{type(error).__name__}: {error}" for error in card.errors[:1]]
            outcome.fits += 1
        outcome.scores = {name: values.tolist() for name, values in scores.items()}

    def _prepare(
        self, number: int, stage: Any, steps: list[Any], model: Model
    ) -> tuple[Training, Exam]:
        """Return a split after the pipeline's steps, which are fitted once for all families."""
        key = (number, stage, model._classifies, model._takes_raw_text())
        with self._preparing:
            if self._latest is None or self._latest[0] != key:
                self._latest = None  # Free the last split before making the next.
                self._latest = key, self._read_split(self.splits[number], clone(steps), model)
            return self._latest[1]

    def _read_split(self, split: Split, steps: list[Any], model: Model) -> tuple[Training, Exam]:
        reading = model._classifies, model._takes_raw_text()
        if split is None:
            training = Training.read(self.X, self.y, *reading)
            return training, Exam(self.X, self.y, [], training.X, training.y, self.weights, True)
        (X, raw_X), (y, raw_y) = (
            [_safe_indexing(a, rows) for rows in split] for a in (self.X, self.y)
        )
        test_X = raw_X
        for step in steps:
            X = fit_step(step, X, y)
            test_X = step.transform(test_X)
        training = Training.read(X, y, *reading)
        test_X = training.schema.encode(test_X, type(model).__name__)
        test_y = read_y(raw_y, test_X.shape[0], model._classifies)
        weights = None if self.weights is None else self.weights[split[1]]
        return training, Exam(raw_X, raw_y, steps, test_X, test_y, weights, False)


def _shared_fits(candidates: list[Candidate], cuttable: bool) -> list[list[int]]:
    """Group the candidates by fit. Sparse data makes scikit-learn's trees, which cannot be cut."""
    fits: dict[Any, list[int]] = {}
    for index, candidate in enumerate(candidates):
        shape = candidate.depth, candidate.min_split
        fits.setdefault(None if cuttable else shape, []).append(index)
    return list(fits.values())


def _loosest(model: Model, candidates: list[Candidate], n_rows: int) -> Params:
    """Return the nested parameters of a fit from which all these candidates can be cut."""
    extremes = {
        "n_estimators": lambda candidate: candidate.trees,
        "max_depth": lambda candidate: candidate.depth,
        "min_samples_split": lambda candidate: -count_rows(candidate.min_split, n_rows),
    }
    return {
        name: max(candidates, key=extremes[nested]).params[name]
        for nested, name in nested_names(model).items()
        if name in candidates[0].params
    }
