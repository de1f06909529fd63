"""Score every candidate of a family from the one model that was fitted for it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from fastbag.data.arrays import slices
from fastbag.data.features import take_encoded_rows
from fastbag.estimators.metrics import PrecomputedPredictor
from fastbag.evaluation.comparisons import tree_effects
from fastbag.evaluation.curves import (
    CurveExtras,
    Curves,
    compute_curves,
    curve_targets,
    has_compiled_curves,
)
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.evaluation.predictions import RunningMean, running_means
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.sklearn_private import call_scorer, takes_weights
from fastbag.sweep.job import (
    CORRECTED,
    FLOOR,
    NODES,
    SCORED_SHARE,
    TREES,
    VARIANCE,
    VOTES,
    Rows,
    Sweep,
)
from fastbag.sweep.replicates import ROW_BLOCKS, TREE_EFFECTS, ReplicateScores, some_rows
from fastbag.sweep.sharing import SharedFit
from fastbag.warning import warn

_DEPTHS_PER_PASS = 8  # Each holds a running sum for every row.
_BAGS_LOOKED_AT = 8  # Enough to measure the share of the trees that leave a row out.


class _Quick(NamedTuple):
    """A scorer that is computed while averaging."""

    read: Callable[[Curves], F64]
    needs: CurveExtras = CurveExtras.NOTHING
    is_corrected: bool = False  # Out of bag, for the few votes of each row.


_REGRESSION = {
    None: _Quick(Curves.r_squared, is_corrected=True),
    "r2": _Quick(Curves.r_squared, is_corrected=True),
    "neg_mean_squared_error": _Quick(lambda curves: -curves.squared_error(), is_corrected=True),
    "neg_root_mean_squared_error": _Quick(
        lambda curves: -curves.root_squared_error(), is_corrected=True
    ),
    "neg_mean_absolute_error": _Quick(lambda curves: -curves.absolute_error()),
}
_ANY_LABELS = {"neg_brier_score": _Quick(lambda curves: -curves.brier_score(), is_corrected=True)}
_KNOWN_LABELS = {
    None: _Quick(Curves.accuracy),
    "accuracy": _Quick(Curves.accuracy),
    "neg_log_loss": _Quick(lambda curves: -curves.log_loss(), CurveExtras.LOG_LOSS),
}
_BY_CLASS = {
    "balanced_accuracy": _Quick(Curves.balanced_accuracy, CurveExtras.BY_CLASS),
    "f1_macro": _Quick(Curves.macro_f1, CurveExtras.BY_CLASS),
}
_TWO_CLASSES = {"roc_auc": _Quick(Curves.roc_auc, CurveExtras.ORDER)}
_SECOND_IS_ONE = {  # These take the label 1 for the positive class.
    "average_precision": _Quick(Curves.average_precision, CurveExtras.ORDER),
    "f1": _Quick(lambda curves: curves.f1_by_class()[..., 1], CurveExtras.BY_CLASS),
}


@dataclass(frozen=True)
class ScoredRows:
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

    def __init__(
        self, fit: SharedFit, rows: ScoredRows, sweep: Sweep, replicates: ReplicateScores
    ) -> None:
        self.fit, self.rows, self.sweep, self.weights = fit, rows, sweep, rows.weights
        self.outputs, self.n_jobs = fit.model.outputs, fit.n_jobs
        self.targets = self.outputs.encode(rows.y, rows.X.shape[0])
        self.counts = np.array([candidate.trees for candidate in fit.candidates])
        self.bags = fit.model.rows if rows.out_of_bag else None
        self.scores: dict[str, F64] = defaultdict(lambda: np.full(len(self.counts), np.nan))
        self.replicates = replicates
        self.errors: list[str] = []

    def fill(self) -> dict[str, F64]:
        known, scoring = self._quick_scorers(self.targets), self.sweep.scoring
        quick = {n: known[s] for n, s in scoring.items() if not callable(s) and s in known}
        slow = {
            n: check_scoring(self.fit.estimator, s) for n, s in scoring.items() if n not in quick
        }
        wanted = CurveExtras.FLOOR
        for scorer in quick.values():
            wanted |= scorer.needs
        for branch in self.fit.branches():
            if (forest := branch.model.forest) is not None:
                self._count_nodes(forest, branch.by_depth)
            depths = sorted(branch.by_depth) if has_compiled_curves(branch.model) else []
            for some in slices(len(depths), _DEPTHS_PER_PASS):
                by_depth = {depth: branch.by_depth[depth] for depth in depths[some]}
                self._trace(branch.model, wanted, by_depth, quick)
                if self.sweep.blocks and quick and self.replicates.sizes:
                    self._trace_blocks(branch.model, wanted, by_depth, quick)
            for depth, indices in branch.by_depth.items() if slow else ():
                self._call_scorers(branch.at_depth(depth), indices, slow)
        if self.rows.out_of_bag:
            self._void_skewed()
            self._count_votes([name for name, scorer in quick.items() if scorer.is_corrected])
        return dict(self.scores)

    def _quick_scorers(self, targets: F64) -> dict[Any, _Quick]:
        """Leave every odd case to scikit-learn: a lone row, an unknown class, a weight of zero."""
        if len(targets) < 2 or not has_compiled_curves(self.fit.model):
            return {}
        if not self.outputs.classes:
            return _REGRESSION
        if targets.min() < 0:
            return {**_ANY_LABELS}
        known = _KNOWN_LABELS | _ANY_LABELS
        if self.weights is not None and self.weights.min() <= 0:
            return known
        if self.outputs.n_values != 2 or targets.min() == targets.max():
            return known | _BY_CLASS
        second_is_one = self.outputs.class_labels()[1] == 1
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
        self,
        model: FittedModel,
        wanted: CurveExtras,
        by_depth: dict[int, list[int]],
        quick: dict[str, _Quick],
    ) -> None:
        """Compute the common scores, and the error floor, while averaging."""
        indices, sizes = [at for some in by_depth.values() for at in some], self.replicates.sizes
        counts = {*self.counts[indices].tolist(), *(n for at in indices for n in sizes.get(at, ()))}
        truth = curve_targets(self.targets, self.weights, bool(self.outputs.classes), wanted)
        curves = compute_curves(
            model, self.rows.X, truth, self.n_jobs,
            bags=self.bags, depths=list(by_depth), tree_counts=list(counts),
        )  # fmt: skip
        tables = {name: scorer.read(curves) for name, scorer in quick.items()}
        shares = {} if self.bags is None else {SCORED_SHARE: curves.scored_share()}
        floors = dict(zip((FLOOR, VARIANCE), curves.floor_and_variance(), strict=True))
        for column, indices in enumerate(by_depth.values()):
            for name, table in (tables | shares).items():
                self.scores[name][indices] = table[self.counts[indices] - 1, column]
            for name, row in floors.items():
                self.scores[name][indices] = row[column]
            for index in filter(sizes.get, indices):
                for name, table in tables.items():
                    scores = table[np.subtract(sizes[index], 1), column]
                    self.replicates.put(
                        TREE_EFFECTS, name, index, tree_effects(sizes[index], scores)
                    )

    def _trace_blocks(
        self,
        model: FittedModel,
        wanted: CurveExtras,
        by_depth: dict[int, list[int]],
        quick: dict[str, _Quick],
    ) -> None:
        columns = {
            index: column
            for column, indices in enumerate(by_depth.values())
            for index in indices
            if index in self.replicates.sizes
        }
        counts, found = self.counts[list(columns)], []
        for block in self.sweep.blocks:
            weights = None if self.weights is None else self.weights[block]
            if weights is not None and not weights.any():
                found.append(np.full((len(quick), len(columns)), np.nan))
                continue
            curves = compute_curves(
                model, take_encoded_rows(self.rows.X, block),
                curve_targets(self.targets[block], weights, bool(self.outputs.classes), wanted),
                self.n_jobs, bags=self.bags and self.bags.of_rows(block),
                depths=list(by_depth), tree_counts=counts.tolist(),
            )  # fmt: skip
            tables = np.array([scorer.read(curves) for scorer in quick.values()])
            found.append(tables[:, counts - 1, list(columns.values())])
        for name, by_index in zip(quick, np.stack(found, axis=-1), strict=True):
            for index, scores in zip(columns, by_index, strict=True):
                self.replicates.put(ROW_BLOCKS, name, index, scores)

    def _call_scorers(
        self, model: FittedModel, indices: list[int], scorers: dict[str, Any]
    ) -> None:
        by_count, by_size, sweep = defaultdict(list), defaultdict(list), self.sweep
        for index in indices:
            by_count[self.counts[index]].append(index)
            for size in self.replicates.sizes.get(index, ())[:-1]:
                by_size[size].append(index)
        members, partial = model.members[0 : max(by_count)], defaultdict(list)
        for count, votes in enumerate(
            running_means(members, self.rows.X, self.n_jobs, self.bags), 1
        ):
            for index in by_size.get(count, ()):
                partial[index].append(self._score(scorers, model, index, count, votes)[0])
            for index in by_count.get(count, ()):
                found, errors = self._score(scorers, model, index, count, votes, sweep.error_score)
                self.errors += errors
                for name, score in found.items():
                    self.scores.setdefault(name, sweep.unscored(len(self.counts)))[index] = score
                if self.bags is not None:
                    share = np.average(votes.counts > 0, weights=self.weights)
                    self.scores[SCORED_SHARE][index] = share
                if index in self.replicates.sizes:
                    blocks = [
                        self._score(scorers, model, index, count, votes, places=b)[0]
                        for b in sweep.blocks
                    ]
                    self.replicates.put_scores(index, [*partial[index], found], blocks)

    def _score(
        self,
        scorers: dict[str, Any],
        model: FittedModel,
        index: int,
        n_trees: int,
        votes: RunningMean,
        error_score: Any = np.nan,
        places: I64 | None = None,
    ) -> tuple[dict[str, float], list[str]]:
        """Score a candidate's first trees, on all rows or on some. Return also why any failed."""
        means, rows, estimator = votes.means(), self.rows.raw, self.fit.estimator
        if self.rows.out_of_bag:
            places = np.arange(len(means)) if places is None else places
            has_weight = True if self.weights is None else self.weights[places] > 0
            places = places[(votes.counts[places] > 0) & has_weight]
        if places is not None:
            means, rows = means[places], some_rows(rows, places)
        scores: dict[str, float] = {}
        errors = []
        for name, scorer in scorers.items():
            reads_votes = type(scorer).__module__.startswith("sklearn.metrics")
            if self.rows.out_of_bag or (
                reads_votes and not hasattr(estimator, "decision_function")
            ):
                subject = PrecomputedPredictor(estimator, self.outputs, means)
            else:
                subject = self._own_model(model, index, n_trees)
            own = rows if takes_weights(scorer) else rows._replace(params={})
            found, failures = call_scorer(scorer, subject, own, error_score)
            scores |= {name if key == "score" else key: score for key, score in found.items()}
            errors += failures
        return scores, errors

    def _own_model(self, model: FittedModel, index: int, n_trees: int) -> Any:
        fitted = self.fit.estimator_of(self.fit.candidates[index], model, n_trees)
        if not self.rows.last_step:
            return fitted
        earlier = self.rows.steps.steps if self.rows.steps else []
        return Pipeline([*earlier, (self.rows.last_step, fitted)])

    def _void_skewed(self) -> None:
        """Make NaN the scores of tree counts whose out-of-bag rows cannot stand for all."""
        bias = measure_bias(self.fit.model, self.targets, self.fit.model.weighted_rows())
        if (void := bias.misleads[self.counts - 1]).any():
            cause = bias.cause(self.counts[void].max())
            warn(f"{void.sum()} candidates score NaN, because {cause}")
            for name in self.scores.keys() - {SCORED_SHARE, NODES}:
                self.scores[name][void] = np.nan

    def _count_votes(self, corrected: list[str]) -> None:
        model = self.fit.model
        counts = model.rows.counts(slice(0, min(len(model.members), _BAGS_LOOKED_AT)))
        self.scores[TREES] = self.counts.astype(np.float64)
        self.scores[VOTES] = self.counts * np.mean(counts[:, model.weighted_rows()] == 0)
        for name in corrected:
            self.scores[CORRECTED + name] = np.ones(len(self.counts))
