"""Score every candidate of a family from the one model that was fitted for it."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from fastbag.data.arrays import spans
from fastbag.estimators.metrics import Answers
from fastbag.kernels.layout import F64, Array
from fastbag.model.coverage import measure_coverage
from fastbag.model.curves import Curves, Wanted, make_truth, trace_curves
from fastbag.model.errors import traceable_forest
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.members import Votes
from fastbag.sklearn_private import call_scorer, take_rows, takes_weights
from fastbag.sweep.job import FLOOR, NODES, SCORED_SHARE, VARIANCE, Rows, Sweep
from fastbag.sweep.sharing import SharedFit

_DEPTHS_PER_PASS = 8  # Each holds a running sum for every row.


class _Quick(NamedTuple):
    """A scorer that is computed while averaging."""

    read: Callable[[Curves], F64]
    needs: Wanted = Wanted.NOTHING


_REGRESSION = {
    None: _Quick(Curves.r_squared),
    "r2": _Quick(Curves.r_squared),
    "neg_mean_squared_error": _Quick(lambda curves: -curves.squared_error()),
    "neg_root_mean_squared_error": _Quick(lambda curves: -curves.root_squared_error()),
    "neg_mean_absolute_error": _Quick(lambda curves: -curves.absolute_error()),
}
_ANY_LABELS = {"neg_brier_score": _Quick(lambda curves: -curves.brier_score())}
_KNOWN_LABELS = {
    None: _Quick(Curves.accuracy),
    "accuracy": _Quick(Curves.accuracy),
    "neg_log_loss": _Quick(lambda curves: -curves.log_loss(), Wanted.LOG_LOSS),
}
_BY_CLASS = {
    "balanced_accuracy": _Quick(Curves.balanced_accuracy, Wanted.BY_CLASS),
    "f1_macro": _Quick(Curves.macro_f1, Wanted.BY_CLASS),
}
_TWO_CLASSES = {"roc_auc": _Quick(Curves.roc_auc, Wanted.ORDER)}
_SECOND_IS_ONE = {  # These take the label 1 for the positive class.
    "average_precision": _Quick(Curves.average_precision, Wanted.ORDER),
    "f1": _Quick(lambda curves: curves.f1_by_class()[..., 1], Wanted.BY_CLASS),
}


@dataclass(frozen=True)
class Exam:
    """The rows that a model is scored on."""

    raw: Rows  # Before a pipeline's steps.
    steps: Pipeline | None
    last_step: str | None  # The model's name in a pipeline.
    X: Any
    y: Array
    out_of_bag: bool

    @property
    def weights(self) -> F64 | None:
        weights = self.raw.params.get("sample_weight")
        return None if weights is None else np.full(len(self.y), weights, np.float64)


class Scorecard:
    """Fills `scores`, which holds for each name a value for each candidate."""

    def __init__(self, fit: SharedFit, exam: Exam, sweep: Sweep) -> None:
        self.fit, self.exam, self.sweep, self.weights = fit, exam, sweep, exam.weights
        self.outputs, self.n_jobs = fit.model.outputs, fit.n_jobs
        self.counts = np.array([candidate.trees for candidate in fit.candidates])
        self.bags = fit.model.rows if exam.out_of_bag else None
        self.scores: dict[str, F64] = defaultdict(lambda: np.full(len(self.counts), np.nan))
        self.errors: list[str] = []

    def fill(self) -> dict[str, F64]:
        targets = self.outputs.encode(self.exam.y, self.exam.X.shape[0])
        known, scoring = self._quick_scorers(targets), self.sweep.scoring
        quick = {n: known[s] for n, s in scoring.items() if not callable(s) and s in known}
        slow = {
            n: check_scoring(self.fit.estimator, s) for n, s in scoring.items() if n not in quick
        }
        wanted = Wanted.FLOOR
        for scorer in quick.values():
            wanted |= scorer.needs
        truth = None
        if traceable_forest(self.fit.model) is not None:
            truth = make_truth(targets, self.weights, bool(self.outputs.classes), wanted)
        for branch in self.fit.branches():
            if (forest := branch.model.forest) is not None:
                self._count_nodes(forest, branch.by_depth)
            if forest is not None and truth is not None:
                self._trace(forest, truth, branch.by_depth, quick)
            for depth, indices in branch.by_depth.items() if slow else ():
                self._call_scorers(branch.at_depth(depth), indices, slow)
        if self.exam.out_of_bag:
            self._void_skewed()
        return dict(self.scores)

    def _quick_scorers(self, targets: F64) -> dict[Any, _Quick]:
        """Leave every odd case to scikit-learn: a lone row, an unknown class, a weight of zero."""
        if len(targets) < 2 or traceable_forest(self.fit.model) is None:
            return {}
        if not self.outputs.classes:
            return _REGRESSION
        if targets.min() < 0:
            return {**_ANY_LABELS}
        known = _KNOWN_LABELS | _ANY_LABELS
        if self.weights is not None and self.weights.min() <= 0:
            return known
        if self.outputs.width != 2 or targets.min() == targets.max():
            return known | _BY_CLASS
        second_is_one = self.outputs.channel_labels()[1] == 1
        return known | _BY_CLASS | _TWO_CLASSES | (_SECOND_IS_ONE if second_is_one else {})

    def _count_nodes(self, forest: Forest, by_depth: dict[int, list[int]]) -> None:
        cut = min(by_depth) < forest.depths.max()
        depths = forest.node_depths() if cut else None
        for depth, indices in by_depth.items():
            ends = forest.starts[self.counts[indices]]
            self.scores[NODES][indices] = (
                ends if depths is None else np.cumsum(depths <= depth)[ends - 1]
            )

    def _trace(
        self, forest: Forest, truth: Any, by_depth: dict[int, list[int]], quick: dict[str, _Quick]
    ) -> None:
        """Compute the common scores, and the error floor, while averaging."""
        for some in spans(len(by_depth), _DEPTHS_PER_PASS):
            depths = sorted(by_depth)[some]
            counts = self.counts[[index for depth in depths for index in by_depth[depth]]]
            curves = trace_curves(
                forest, self.exam.X, truth, self.n_jobs,
                bags=self.bags, depths=depths, tree_counts=counts.tolist(),
            )  # fmt: skip
            tables = {name: scorer.read(curves) for name, scorer in quick.items()}
            if self.bags is not None:
                tables[SCORED_SHARE] = curves.scored_share()
            floors = dict(zip((FLOOR, VARIANCE), curves.floor_and_variance(), strict=True))
            for column, depth in enumerate(depths):
                indices = by_depth[depth]
                for name, table in tables.items():
                    self.scores[name][indices] = table[self.counts[indices] - 1, column]
                for name, row in floors.items():
                    self.scores[name][indices] = row[column]

    def _call_scorers(
        self, model: FittedModel, indices: list[int], scorers: dict[str, Any]
    ) -> None:
        by_count, sweep = defaultdict(list), self.sweep
        for index in indices:
            by_count[self.counts[index]].append(index)
        members = model.members[0 : max(by_count)]
        for count, votes in enumerate(
            members.running_votes(self.exam.X, self.n_jobs, self.bags), 1
        ):
            for index in by_count.get(count, ()):
                for name, scorer in scorers.items():
                    subject, rows = self._subject(scorer, model, index, votes)
                    rows = rows if takes_weights(scorer) else rows._replace(params={})
                    found, errors = call_scorer(scorer, subject, rows, sweep.error_score)
                    self.errors += errors
                    for key, score in found.items():
                        own = name if key == "score" else key
                        self.scores.setdefault(own, sweep.unscored(len(self.counts)))[index] = score
                if self.bags is not None:
                    share = np.average(votes.counts > 0, weights=self.weights)
                    self.scores[SCORED_SHARE][index] = share

    def _subject(
        self, scorer: Any, model: FittedModel, index: int, votes: Votes
    ) -> tuple[Any, Rows]:
        """Return what a scorer is to score, and on which rows."""
        exam, estimator, means = self.exam, self.fit.estimator, votes.means()
        if exam.out_of_bag:
            rows = np.flatnonzero(votes.counts)
            params = {} if self.weights is None else {"sample_weight": self.weights[rows]}
            scored = Rows(take_rows(exam.raw.X, rows), take_rows(exam.raw.y, rows), params)
            return Answers(estimator, self.outputs, means[rows]), scored
        reads_votes = type(scorer).__module__.startswith("sklearn.metrics")
        if reads_votes and not hasattr(estimator, "decision_function"):
            return Answers(estimator, self.outputs, means), exam.raw
        fitted = self.fit.estimator_of(self.fit.candidates[index], model)
        earlier = exam.steps.steps if exam.steps else []
        if exam.last_step:
            fitted = Pipeline([*earlier, (exam.last_step, fitted)])
        return fitted, exam.raw

    def _void_skewed(self) -> None:
        """Make NaN the scores of tree counts whose out-of-bag rows cannot stand for all."""
        coverage = measure_coverage(self.fit.model, self.fit.dataset)
        if (void := coverage.misleads[self.counts - 1]).any():
            cause = coverage.cause(self.counts[void].max())
            warnings.warn(f"{void.sum()} candidates score NaN, because {cause}", stacklevel=2)
            for name in self.scores.keys() - {SCORED_SHARE, NODES}:
                self.scores[name][void] = np.nan
