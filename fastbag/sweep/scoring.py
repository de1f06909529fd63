"""Score every candidate of a family from the one model that was fitted for it."""

import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, check_scoring, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if

from fastbag.engine import pruning
from fastbag.engine.arrays import spans
from fastbag.engine.bags import History
from fastbag.engine.curves import Curves, make_truth, trace_curves
from fastbag.engine.forest import Forest
from fastbag.engine.growing import NO_DEPTH_LIMIT
from fastbag.estimators.averaging import Ensemble, average, running_sums
from fastbag.estimators.base import Model
from fastbag.estimators.rules import count_rows
from fastbag.estimators.training import Training
from fastbag.kernels.layout import F64, Array
from fastbag.sweep.plan import Candidate, configure

# What is reported beside the scores. The brackets keep them apart from any scorer's name.
FLOOR, VARIANCE, SCORED_SHARE = "(floor)", "(variance)", "(scored share)"

_DEPTHS_PER_PASS = 8  # Each holds a running sum for every row.

_REGRESSION: dict[str | None, Callable[[Curves], F64]] = {
    None: Curves.r_squared,
    "r2": Curves.r_squared,
    "neg_mean_squared_error": lambda curves: -curves.squared_error(),
    "neg_root_mean_squared_error": lambda curves: -curves.root_squared_error(),
    "neg_mean_absolute_error": lambda curves: -curves.absolute_error(),
}
_CLASSIFICATION: dict[str | None, Callable[[Curves], F64]] = {
    None: Curves.accuracy,
    "accuracy": Curves.accuracy,
    "neg_log_loss": lambda curves: -curves.log_loss(),
    "neg_brier_score": lambda curves: -curves.brier_score(),
}


@dataclass(frozen=True)
class Exam:
    """The rows that a model is scored on."""

    raw_X: Any  # Before the pipeline's steps.
    raw_y: Any
    steps: list[Any]
    X: Any
    y: Array
    weights: F64 | None
    out_of_bag: bool


class _Answers:
    """Stands in for a model whose mean votes on the rows to score are already known."""

    def __init__(self, model: Model, means: F64) -> None:
        self._outputs, self._means = model._fitted.outputs, means
        self.__sklearn_tags__ = model.__sklearn_tags__
        if model._classifies:
            self.classes_ = model.classes_

    @available_if(lambda answers: hasattr(answers, "classes_"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._outputs.probabilities(self._means)

    def predict(self, X: Any) -> Array:
        return self._outputs.predictions(self._means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if self._outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


class Scorecard:
    """Fills `scores`, which holds for each name a value for each candidate."""

    def __init__(
        self, model: Model, training: Training, exam: Exam, candidates: Sequence[Candidate]
    ) -> None:
        self.model, self.training, self.exam, self.candidates = model, training, exam, candidates
        self.state = model._fitted
        self.bags = self.state.rows if exam.out_of_bag else None
        self.scores: dict[str, F64] = defaultdict(lambda: np.full(len(candidates), np.nan))
        self.errors: list[Exception] = []

    def fill(self, scoring: dict[str, Any], error_score: Any) -> dict[str, F64]:
        outputs, ensemble = self.state.outputs, self.state.ensemble
        targets = outputs.encode(self.exam.y)
        compiled = isinstance(ensemble, Forest) and not (outputs.classes and outputs.count > 1)
        known = _CLASSIFICATION if outputs.classes else _REGRESSION
        # scikit-learn decides what a single row or an unknown class scores.
        if not compiled or len(targets) < 2 or (outputs.classes and targets.min() < 0):
            known = {}
        quick = {n: known[s] for n, s in scoring.items() if not callable(s) and s in known}
        slow = {n: check_scoring(self.model, s) for n, s in scoring.items() if n not in quick}

        deepest = max(candidate.depth for candidate in self.candidates)
        by_size: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, candidate in enumerate(self.candidates):
            min_rows = count_rows(candidate.min_split, len(self.training.y))
            by_size[min_rows][candidate.depth].append(index)
        for min_rows, by_depth in by_size.items():
            sized = (
                self._cut(ensemble, NO_DEPTH_LIMIT, min_rows)
                if min_rows > min(by_size)
                else ensemble
            )
            # A regression is traced for its error floor, whatever its scorers.
            if compiled and isinstance(sized, Forest) and (quick or not outputs.classes):
                self._trace(sized, targets, by_depth, quick, "neg_log_loss" in scoring.values())
            for depth, indices in by_depth.items() if slow else ():
                cut = self._cut(sized, depth, 0) if depth < deepest else sized
                self._call_scorers(cut, indices, slow, error_score)
        if self.bags is not None and outputs.classes:
            self._void_missing_classes(self.bags, targets)
        return dict(self.scores)

    def _cut(self, ensemble: Ensemble, depth: int, min_rows: int) -> Ensemble:
        return pruning.cut(ensemble, depth, min_rows) if isinstance(ensemble, Forest) else ensemble

    def _trace(
        self,
        forest: Forest,
        targets: F64,
        by_depth: dict[int, list[int]],
        quick: dict[str, Callable[[Curves], F64]],
        log_loss: bool,
    ) -> None:
        """Compute the common scores while averaging."""
        classes = bool(self.state.outputs.classes)
        truth = make_truth(targets, self.exam.weights, classes, log_loss)
        counts = np.array([candidate.trees for candidate in self.candidates])
        for some in spans(len(by_depth), _DEPTHS_PER_PASS):
            depths = sorted(by_depth)[some]
            curves = trace_curves(
                forest, self.exam.X, truth, self.model.n_jobs,
                bags=self.bags, depths=depths, tree_counts=counts.tolist(),
            )  # fmt: skip
            tables = {name: score(curves) for name, score in quick.items()}
            if self.bags is not None:
                tables[SCORED_SHARE] = curves.scored_share()
            if not classes:
                for name, row in zip((FLOOR, VARIANCE), curves.floor_and_variance(), strict=True):
                    tables[name] = np.broadcast_to(row, (len(forest), len(depths)))
            for column, depth in enumerate(depths):
                indices = by_depth[depth]
                for name, table in tables.items():
                    self.scores[name][indices] = table[counts[indices] - 1, column]

    def _call_scorers(
        self, ensemble: Ensemble, indices: list[int], scorers: dict[str, Any], error_score: Any
    ) -> None:
        by_count = defaultdict(list)
        for index in indices:
            by_count[self.candidates[index].trees].append(index)
        first = ensemble[0 : max(by_count)]
        stages = running_sums(first, self.exam.X, self.model.n_jobs, self.bags)
        for count, (sums, votes) in enumerate(stages, 1):
            for index in by_count.get(count, ()):
                for name, scorer in scorers.items():
                    try:
                        found = self._call(scorer, ensemble, index, sums, votes)
                    except Exception as error:
                        if error_score == "raise":
                            raise
                        self.errors.append(error)
                        found = error_score
                    for key, score in (found if isinstance(found, dict) else {name: found}).items():
                        self.scores[key][index] = score
                if self.bags is not None:
                    share = np.average(votes[:, 0] > 0, weights=self.exam.weights)
                    self.scores[SCORED_SHARE][index] = share

    def _call(self, scorer: Any, ensemble: Ensemble, index: int, sums: F64, votes: Array) -> Any:
        exam, means = self.exam, average(sums, votes)
        X, y, weights = exam.raw_X, exam.raw_y, exam.weights
        reads_votes = type(scorer).__module__.startswith("sklearn.metrics")
        subject: Any = _Answers(self.model, means)
        if exam.out_of_bag:
            rows = np.flatnonzero(votes)
            X, y = _safe_indexing(X, rows), _safe_indexing(y, rows)
            subject = _Answers(self.model, means[rows])
            weights = None if weights is None else weights[rows]
        elif not reads_votes or hasattr(self.model, "decision_function"):
            subject = self._model_of(ensemble, self.candidates[index])
        if weights is None:
            return scorer(subject, X, y)
        parameters = inspect.signature(scorer).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise TypeError(f"The scorer {scorer!r} takes no sample_weight.")
        return scorer(subject, X, y, sample_weight=weights)

    def _model_of(self, ensemble: Ensemble, candidate: Candidate) -> Any:
        """Return the estimator that fitting this candidate would have made."""
        model = configure(self.model, candidate.params)
        state = replace(
            self.state, ensemble=ensemble[0 : candidate.trees], template=model._template()
        )
        model._state = model._finish(state, self.training)
        return make_pipeline(*self.exam.steps, model) if self.exam.steps else model

    def _void_missing_classes(self, bags: History, targets: F64) -> None:
        """Make NaN the scores of tree counts at which some class was never out of bag."""
        waiting, count = np.unique(targets), 0
        while len(waiting) and count < len(self.state.ensemble):
            last, count = waiting, count + 1
            waiting = np.setdiff1d(waiting, targets[bags.counts(slice(count - 1, count))[0] == 0])
        void = [candidate.trees < count + bool(len(waiting)) for candidate in self.candidates]
        if any(void):
            names = np.concatenate(self.state.outputs.classes)[last.astype(int)].tolist()
            warnings.warn(
                f"{sum(void)} candidates score NaN, because their trees never left out a row of "
                f"the classes {names}. Use more trees, milder weights or cross-validation.",
                stacklevel=2,
            )
            for name in self.scores.keys() - {SCORED_SHARE}:
                self.scores[name][void] = np.nan
