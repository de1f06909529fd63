"""Score every candidate of a family from the one model that was fitted for it."""

import inspect
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, check_scoring, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.metaestimators import available_if

from fastbag.data.arrays import spans
from fastbag.kernels.layout import F64, Array
from fastbag.model.bags import History
from fastbag.model.curves import Curves, make_truth, trace_curves
from fastbag.model.errors import traceable_forest
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.members import Votes
from fastbag.sklearn_private import take_rows
from fastbag.sweep.sharing import SharedFit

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

    def __init__(self, fit: SharedFit, means: F64) -> None:
        self._outputs, self._means = fit.model.outputs, means
        self.__sklearn_tags__ = fit.estimator.__sklearn_tags__
        if self._outputs.classes:
            self.classes_ = self._outputs.public_classes()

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

    def __init__(self, fit: SharedFit, exam: Exam, error_score: Any) -> None:
        self.fit, self.exam, self.error_score = fit, exam, error_score
        self.candidates, self.outputs, self.n_jobs = fit.candidates, fit.model.outputs, fit.n_jobs
        self.bags = fit.model.rows if exam.out_of_bag else None
        self.scores: dict[str, F64] = defaultdict(lambda: np.full(len(fit.candidates), np.nan))
        self.errors: list[Exception] = []

    def fill(self, scoring: dict[str, Any]) -> dict[str, F64]:
        classes = bool(self.outputs.classes)
        targets = self.outputs.encode(self.exam.y, self.exam.X.shape[0])
        known = _CLASSIFICATION if classes else _REGRESSION
        # scikit-learn decides what a single row or an unknown class scores.
        unusual = len(targets) < 2 or (classes and targets.min() < 0)
        if unusual or traceable_forest(self.fit.model) is None:
            known = {}
        quick = {n: known[s] for n, s in scoring.items() if not callable(s) and s in known}
        slow = {
            n: check_scoring(self.fit.estimator, s) for n, s in scoring.items() if n not in quick
        }

        for branch in self.fit.branches():
            forest = traceable_forest(branch.model)
            # A regression is traced for its error floor, whatever its scorers.
            if forest is not None and (quick or not classes):
                log_loss = "neg_log_loss" in scoring.values()
                self._trace(forest, targets, branch.by_depth, quick, log_loss)
            for depth, indices in branch.by_depth.items() if slow else ():
                self._call_scorers(branch.at_depth(depth), indices, slow)
        if self.bags is not None and classes:
            self._void_missing_classes(self.bags, targets)
        return dict(self.scores)

    def _trace(
        self,
        forest: Forest,
        targets: F64,
        by_depth: dict[int, list[int]],
        quick: dict[str, Callable[[Curves], F64]],
        log_loss: bool,
    ) -> None:
        """Compute the common scores while averaging."""
        classes = bool(self.outputs.classes)
        truth = make_truth(targets, self.exam.weights, classes, log_loss)
        counts = np.array([candidate.trees for candidate in self.candidates])
        for some in spans(len(by_depth), _DEPTHS_PER_PASS):
            depths = sorted(by_depth)[some]
            curves = trace_curves(
                forest, self.exam.X, truth, self.n_jobs,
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
        self, model: FittedModel, indices: list[int], scorers: dict[str, Any]
    ) -> None:
        by_count = defaultdict(list)
        for index in indices:
            by_count[self.candidates[index].trees].append(index)
        members = model.members[0 : max(by_count)]
        for count, votes in enumerate(
            members.running_votes(self.exam.X, self.n_jobs, self.bags), 1
        ):
            for index in by_count.get(count, ()):
                for name, scorer in scorers.items():
                    try:
                        found = self._call(scorer, model, index, votes)
                    except Exception as error:
                        if self.error_score == "raise":
                            raise
                        self.errors.append(error)
                        found = self.error_score
                    for key, score in (found if isinstance(found, dict) else {name: found}).items():
                        self.scores[key][index] = score
                if self.bags is not None:
                    share = np.average(votes.counts > 0, weights=self.exam.weights)
                    self.scores[SCORED_SHARE][index] = share

    def _call(self, scorer: Any, model: FittedModel, index: int, votes: Votes) -> Any:
        exam, means = self.exam, votes.means()
        X, y, weights = exam.raw_X, exam.raw_y, exam.weights
        reads_votes = type(scorer).__module__.startswith("sklearn.metrics")
        subject: Any = _Answers(self.fit, means)
        if exam.out_of_bag:
            rows = np.flatnonzero(votes.counts)
            X, y = take_rows(X, rows), take_rows(y, rows)
            subject = _Answers(self.fit, means[rows])
            weights = None if weights is None else weights[rows]
        elif not reads_votes or hasattr(self.fit.estimator, "decision_function"):
            subject = self.fit.estimator_of(self.candidates[index], model)
            subject = make_pipeline(*exam.steps, subject) if exam.steps else subject
        if weights is None:
            return scorer(subject, X, y)
        parameters = inspect.signature(scorer).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise TypeError(f"The scorer {scorer!r} takes no sample_weight.")
        return scorer(subject, X, y, sample_weight=weights)

    def _void_missing_classes(self, bags: History, targets: F64) -> None:
        """Make NaN the scores of tree counts at which some class was never out of bag."""
        waiting, count = np.unique(targets), 0
        while len(waiting) and count < len(self.fit.model.members):
            last, count = waiting, count + 1
            waiting = np.setdiff1d(waiting, targets[bags.counts(slice(count - 1, count))[0] == 0])
        void = [candidate.trees < count + bool(len(waiting)) for candidate in self.candidates]
        if any(void):
            names = np.concatenate(self.outputs.classes)[last.astype(int)].tolist()
            warnings.warn(
                f"{sum(void)} candidates score NaN, because their trees never left out a row of "
                f"the classes {names}. Use more trees, milder weights or cross-validation.",
                stacklevel=2,
            )
            for name in self.scores.keys() - {SCORED_SHARE}:
                self.scores[name][void] = np.nan
