"""Fit one family on one split, and score its candidates."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone

from fastbag.data.dataset import Dataset
from fastbag.estimators.base import Ensemble
from fastbag.estimators.seams import Reading, recipe_of
from fastbag.estimators.validation import read_y
from fastbag.kernels.layout import F64, I64
from fastbag.sklearn_private import take_rows
from fastbag.sweep.plan import Family, configure, fit_step, split_pipeline
from fastbag.sweep.scoring import Exam, Scorecard
from fastbag.sweep.sharing import SharedFit, group_by_fit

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
        self._latest: tuple[Any, tuple[Dataset, Exam]] | None = None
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
        dataset, exam = self._prepare(job.split, family.stage, steps, model)
        split = self.splits[job.split]
        weights = self.weights if split is None or self.weights is None else self.weights[split[0]]
        by_row = {"sample_weight": weights, "groups": self.groups if split is None else None}
        running: dict[str, Any] = {"verbose": self.show_trees}
        if self.n_jobs is not None:
            running["n_jobs"] = self.n_jobs
        scores: dict[str, F64] = {}
        for indices in group_by_fit(family, dataset):
            candidates = [family.candidates[index] for index in indices]
            began = time.perf_counter()
            estimator = configure(model, candidates[0].params | running)
            recipe = recipe_of(estimator, dataset, **by_row)
            if exam.out_of_bag and not recipe.plan.bootstrap:
                raise ValueError('cv="oob" needs bootstrap=True.')
            fit = SharedFit(estimator, dataset, recipe, family.shapes, candidates)
            outcome.fit_seconds += time.perf_counter() - began
            began = time.perf_counter()
            card = Scorecard(fit, exam, self.error_score)
            for name, values in card.fill(self.scoring).items():
                scores.setdefault(name, np.full(len(family.candidates), np.nan))[indices] = values
            outcome.score_seconds += time.perf_counter() - began
            outcome.errors += [f"{type(error).__name__}: {error}" for error in card.errors[:1]]
            outcome.fits += 1
        outcome.scores = {name: values.tolist() for name, values in scores.items()}

    def _prepare(
        self, number: int, stage: Any, steps: list[Any], model: Ensemble
    ) -> tuple[Dataset, Exam]:
        """Return a split after the pipeline's steps, which are fitted once for all families."""
        key = (number, stage, Reading.of(model))
        with self._preparing:
            if self._latest is None or self._latest[0] != key:
                self._latest = None  # Free the last split before making the next.
                self._latest = key, self._read_split(self.splits[number], clone(steps), model)
            return self._latest[1]

    def _read_split(self, split: Split, steps: list[Any], model: Ensemble) -> tuple[Dataset, Exam]:
        reading = Reading.of(model)
        if split is None:
            dataset = reading.dataset(self.X, self.y)
            return dataset, Exam(self.X, self.y, [], dataset.X, dataset.y, self.weights, True)
        (X, raw_X), (y, raw_y) = ([take_rows(a, rows) for rows in split] for a in (self.X, self.y))
        test_X = raw_X
        for step in steps:
            X = fit_step(step, X, y)
            test_X = step.transform(test_X)
        dataset = reading.dataset(X, y)
        test_X = dataset.schema.encode(test_X, type(model).__name__)
        test_y = read_y(raw_y, reading.classes)
        weights = None if self.weights is None else self.weights[split[1]]
        return dataset, Exam(raw_X, raw_y, steps, test_X, test_y, weights, False)
