"""Score all the candidates of a group from their shared fit, on the fast path.

A scorer is evaluated in the cheapest of three ways that gives its exact result.

1. The common named scorers are *compiled*: one traversal of the forest computes them for every
   number of trees and several depths, while it averages the trees.
2. Other scikit-learn scorers are called for each candidate, on the running mean of the predictions.
3. Any other callable is called with a fitted estimator for each candidate.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from fastbag.data.arrays import EncodedX, slices
from fastbag.data.features import take_encoded_rows
from fastbag.estimators.metrics import PrecomputedPredictor
from fastbag.evaluation.curves import (
    CurveExtras,
    Curves,
    compute_curves,
    curve_targets,
    has_compiled_curves,
)
from fastbag.evaluation.error_floor import floor_of_members
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.evaluation.predictions import BoostingStages, RunningMean, running_means
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.curves import CurveTargets
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.parallel.threads import map_threads
from fastbag.sklearn_private import call_scorer, takes_weights
from fastbag.sweep import keys
from fastbag.sweep.job import Rows, Sweep
from fastbag.sweep.replicates import ROW_BLOCKS, ReplicateScores, Scores
from fastbag.sweep.shared_fit import CandidatesByDepth, SharedFit
from fastbag.warning import warn

_DEPTHS_PER_TRAVERSAL = 8  # Limits the memory, since each depth has a running sum for every row.
_BAGS_SAMPLED = 8  # Enough to estimate the fraction of the trees that leave a row out.
_NODES_PER_BATCH = 1 << 17  # The depths of this many nodes stay in the cache.
_STEPS_PER_NODE = 4  # For `map_threads`.


class _CompiledScorer(NamedTuple):
    """A named scorer whose (trees, depths) table of scores can be read from `Curves`."""

    read: Callable[[Curves], F64]
    needs: CurveExtras = CurveExtras.NOTHING
    is_corrected: bool = False  # Whether its out-of-bag value is corrected to all the trees.


def _negated(loss: Callable[[Curves], F64], **options: Any) -> _CompiledScorer:
    return _CompiledScorer(lambda curves: -loss(curves), **options)


# The compiled scorers, by what they require of the data. None is the estimator's own `score`.
_REGRESSION = {
    None: _CompiledScorer(Curves.r_squared, is_corrected=True),
    "r2": _CompiledScorer(Curves.r_squared, is_corrected=True),
    "neg_mean_squared_error": _negated(Curves.squared_error, is_corrected=True),
    "neg_root_mean_squared_error": _negated(Curves.root_squared_error, is_corrected=True),
    "neg_mean_absolute_error": _negated(Curves.absolute_error),
}
_CLASSIFICATION = {
    None: _CompiledScorer(Curves.accuracy),
    "accuracy": _CompiledScorer(Curves.accuracy),
    "neg_brier_score": _negated(Curves.brier_score, is_corrected=True),
}
_KNOWN_LABELS = {"neg_log_loss": _negated(Curves.log_loss, needs=CurveExtras.LOG_LOSS)}
_POSITIVE_WEIGHTS = {
    "balanced_accuracy": _CompiledScorer(Curves.balanced_accuracy, CurveExtras.BY_CLASS),
    "f1_macro": _CompiledScorer(Curves.macro_f1, CurveExtras.BY_CLASS),
}
_BINARY = {"roc_auc": _CompiledScorer(Curves.roc_auc, CurveExtras.AUC)}
_SECOND_LABEL_IS_ONE = {  # These two take the label 1 as the positive class.
    "average_precision": _CompiledScorer(Curves.average_precision, CurveExtras.AUC),
    "f1": _CompiledScorer(lambda curves: curves.f1_by_class()[..., 1], CurveExtras.BY_CLASS),
}


class ScoredRows(NamedTuple):
    """The rows that a model is scored on, both as the user gave them and as the model sees them."""

    raw: Rows
    preprocessing: Pipeline | None  # A pipeline's fitted steps before the model.
    step_name: str | None  # The model's name in the pipeline, or None for a bare model.
    X: EncodedX
    y: Array
    out_of_bag: bool


class GroupScorer:
    """Scores the candidates of one shared fit on one set of rows.

    `run` fills `scores`, which has a value for each candidate under each key, and adds to
    `replicates`. The messages of the scorers that failed go to `errors`. In the methods, an `index`
    is a candidate's position in its group.
    """

    def __init__(
        self, fit: SharedFit, rows: ScoredRows, sweep: Sweep, replicates: ReplicateScores
    ) -> None:
        self._fit, self._rows, self._sweep, self._replicates = fit, rows, sweep, replicates
        self._outputs = fit.model.outputs
        self._targets = self._outputs.encode(rows.y, rows.X.shape[0])
        weights = rows.raw.params.get("sample_weight")
        self._weights = None if weights is None else np.full(len(rows.y), weights, np.float64)
        self._bags = fit.model.row_bags if rows.out_of_bag else None
        self._stages = BoostingStages(rows.X, fit.n_jobs, self._bags)
        self._n_trees = np.array([candidate.n_trees for candidate in fit.candidates])
        self.scores: dict[str, F64] = defaultdict(lambda: np.full(len(fit.candidates), np.nan))
        self.errors: list[str] = []

        available = self._available_compiled_scorers()
        self._compiled: dict[str, _CompiledScorer] = {}
        self._called: dict[str, Any] = {}
        self._extras = CurveExtras.FLOOR
        for name, scoring in sweep.scoring.items():
            if callable(scoring) or scoring not in available:
                self._called[name] = check_scoring(fit.estimator, scoring)
            else:
                self._compiled[name] = available[scoring]
                self._extras |= available[scoring].needs

    def run(self) -> None:
        for batch in self._fit.batches():
            if batch.model.forest is not None:
                self._count_nodes(batch.model.forest, batch.by_depth)
            elif isinstance(members := batch.model.members, BoostedMembers):
                [indices] = batch.by_depth.values()
                n_nodes = np.cumsum([sequence.trees.n_nodes for sequence in members.sequences])
                self.scores[keys.NODES][indices] = n_nodes[self._n_trees[indices] - 1]
            depths = sorted(batch.by_depth) if has_compiled_curves(batch.model) else []
            for chunk in slices(len(depths), _DEPTHS_PER_TRAVERSAL):
                by_depth = {depth: batch.by_depth[depth] for depth in depths[chunk]}
                self._score_compiled(batch.model, by_depth)
                if self._sweep.test_blocks and self._compiled and self._replicates.sizes:
                    self._score_compiled_blocks(batch.model, by_depth)
            if self._called:
                for depth, indices in batch.by_depth.items():
                    self._score_by_calls(batch.at_depth(depth), indices)
        if self._rows.out_of_bag:
            self._discard_biased_scores()
            self._record_out_of_bag_trees()

    def _available_compiled_scorers(self) -> dict[Any, _CompiledScorer]:
        """Return the compiled scorers that agree with scikit-learn's on these rows.

        Some edge cases are left to scikit-learn: a single row, and for some scorers a class that
        was not in the training set, a weight of zero, or rows that are all of one class.
        """
        targets = self._targets
        if len(targets) < 2 or not has_compiled_curves(self._fit.model):
            return {}
        if not self._outputs.classes:
            return _REGRESSION
        available: dict[Any, _CompiledScorer] = dict(_CLASSIFICATION)
        lowest = targets.min()  # An unknown class has code -1.
        if lowest >= 0:
            available |= _KNOWN_LABELS
        if self._weights is None or self._weights.min() > 0:
            available |= _POSITIVE_WEIGHTS
            if self._outputs.n_values == 2 and lowest == 0 and targets.max() == 1:
                available |= _BINARY
                if self._outputs.class_labels()[1] == 1:
                    available |= _SECOND_LABEL_IS_ONE
        return available

    def _count_nodes(self, forest: Forest, by_depth: CandidatesByDepth) -> None:
        """Record the number of nodes in each candidate's first trees, down to its depth."""
        if min(by_depth) >= forest.depths.max():
            totals = [forest.starts[1:]] * len(by_depth)
        else:
            totals = list(
                _nodes_by_depth(forest, list(by_depth), self._fit.n_jobs).cumsum(axis=0).T
            )
        for by_trees, indices in zip(totals, by_depth.values(), strict=True):
            self.scores[keys.NODES][indices] = by_trees[self._n_trees[indices] - 1]

    def _compute_curves(
        self, model: FittedModel, depths: list[int], counts: list[int], block: I64 | None = None
    ) -> Curves:
        """Traverse the forest with all the rows or one block, and score it at these tree counts."""
        X, y, truth, bags = self._rows.X, self._rows.y, self._truth, self._bags
        if block is not None:
            X, y, truth = take_encoded_rows(X, block), y[block], self._truth_of(block)
            bags = None if bags is None else bags.take_rows(block)
        n_jobs = self._fit.n_jobs
        curves = compute_curves(
            model, X, truth, n_jobs, bags=bags, depths=depths, tree_counts=counts
        )
        if truth.with_class_totals:
            return replace(curves, n_unknown_classes=len(set(y[truth.targets < 0].tolist())))
        return curves

    def _truth_of(self, rows: I64 | slice) -> CurveTargets:
        weights = None if self._weights is None else self._weights[rows]
        return curve_targets(
            self._targets[rows], weights, bool(self._outputs.classes), self._extras
        )

    @cached_property
    def _truth(self) -> CurveTargets:
        return self._truth_of(slice(None))

    def _score_compiled(self, model: FittedModel, by_depth: CandidatesByDepth) -> None:
        """Record the compiled scores, their subensemble replicates and the error floor."""
        sizes, counts = self._replicates.sizes, set[int]()
        for indices in by_depth.values():
            counts.update(self._n_trees[indices].tolist())
            counts.update(size for index in indices for size in sizes.get(index, ()))
        curves = self._compute_curves(model, list(by_depth), list(counts))
        tables = {name: scorer.read(curves) for name, scorer in self._compiled.items()}
        shares = {} if self._bags is None else {keys.SCORED_SHARE: curves.scored_share()}
        floors, variances = curves.error_floor(self._fit.n_jobs)
        for column, indices in enumerate(by_depth.values()):
            for name, table in (tables | shares).items():
                self.scores[name][indices] = table[self._n_trees[indices] - 1, column]
            self.scores[keys.FLOOR][indices] = floors[column]
            self.scores[keys.VARIANCE][indices] = variances[column]
            for index in filter(sizes.get, indices):
                for name, table in tables.items():
                    scores = table[np.subtract(sizes[index], 1), column]
                    self._replicates.add_subensembles(index, name, scores)

    def _score_compiled_blocks(self, model: FittedModel, by_depth: CandidatesByDepth) -> None:
        """Record the compiled scores on each block of rows. A block with no weight scores NaN."""
        depth_columns = {
            index: column
            for column, indices in enumerate(by_depth.values())
            for index in indices
            if index in self._replicates.sizes
        }
        counts, blocks = self._n_trees[list(depth_columns)], self._sweep.test_blocks
        scores = np.full((len(self._compiled), len(depth_columns), len(blocks)), np.nan)
        for number, block in enumerate(blocks):
            if self._weights is None or self._weights[block].any():
                curves = self._compute_curves(model, list(by_depth), counts.tolist(), block)
                tables = np.array([scorer.read(curves) for scorer in self._compiled.values()])
                scores[:, :, number] = tables[:, counts - 1, list(depth_columns.values())]
        for name, by_candidate in zip(self._compiled, scores, strict=True):
            for index, by_block in zip(depth_columns, by_candidate, strict=True):
                self._replicates.add(ROW_BLOCKS, index, name, by_block)

    def _score_by_calls(self, model: FittedModel, indices: list[int]) -> None:
        """Call the scorers that are not compiled, for candidates that differ only in tree count.

        The trees are averaged one at a time, and the scorers are called whenever their number is
        that of a candidate or of one of its subensembles.
        """
        sizes = self._replicates.sizes
        blocks, error_score = self._sweep.test_blocks, self._sweep.error_score
        by_count, by_subensemble_size = defaultdict(list), defaultdict(list)
        for index in indices:
            by_count[self._n_trees[index]].append(index)
            for size in sizes.get(index, ())[:-1]:  # The last size is the candidate itself.
                by_subensemble_size[size].append(index)
        subensembles = defaultdict(list)
        members, needs_floor = model.members[0 : max(by_count)], not has_compiled_curves(model)
        if isinstance(members, BoostedMembers):  # A floor assumes independent bags, unlike folds.
            means, needs_floor = self._stages.running_means(members), False
        else:
            means = running_means(members, self._rows.X, self._fit.n_jobs, self._bags, needs_floor)
        for count, mean in enumerate(means, 1):
            for index in by_subensemble_size.get(count, ()):
                subensembles[index].append(self._call(model, index, count, mean)[0])
            for index in by_count.get(count, ()):
                scores, errors = self._call(model, index, count, mean, error_score=error_score)
                self.errors += errors
                for name, score in scores.items():
                    if name not in self.scores:
                        self.scores[name] = self._sweep.error_scores(len(self._n_trees))
                    self.scores[name][index] = score
                if self._bags is not None:
                    share = np.average(mean.counts > 0, weights=self._weights)
                    self.scores[keys.SCORED_SHARE][index] = share
                if index in sizes:
                    by_block = [self._call(model, index, count, mean, block)[0] for block in blocks]
                    self._replicates.add_scores(index, [*subensembles[index], scores], by_block)
        if needs_floor and (self._weights is None or self._weights.any()):
            floors, variances = floor_of_members(mean, self._truth, self._outputs)
            self.scores[keys.FLOOR][indices] = floors[0]
            self.scores[keys.VARIANCE][indices] = variances[0]

    def _call(
        self,
        model: FittedModel,
        index: int,
        n_trees: int,
        mean: RunningMean,
        subset: I64 | None = None,
        error_score: Any = np.nan,
    ) -> tuple[Scores, list[str]]:
        """Return the scores of a candidate's first `n_trees` trees, and the errors of any scorers.

        `mean` is the mean prediction of those trees. `subset` selects the rows to score. Out of
        bag, the rows that have no prediction or no weight are left out.
        """
        means, rows, estimator = model.calibrated(mean.means()), self._rows.raw, self._fit.estimator
        if self._rows.out_of_bag:
            subset = np.arange(len(means)) if subset is None else subset
            has_weight = True if self._weights is None else self._weights[subset] > 0
            subset = subset[(mean.counts[subset] > 0) & has_weight]
        if subset is not None:
            means, rows = means[subset], rows.take(subset)
        scores: Scores = {}
        errors = []
        for name, scorer in self._called.items():
            # scikit-learn's scorers only ask for predictions, or for a `decision_function`.
            is_sklearn = type(scorer).__module__.startswith("sklearn.metrics")
            needs_only_means = is_sklearn and not hasattr(estimator, "decision_function")
            if needs_only_means or self._rows.out_of_bag:
                predictor = PrecomputedPredictor(estimator, self._outputs, means)
            else:
                predictor = self._fitted_estimator(index, model.first(n_trees))
            scorer_rows = rows if takes_weights(scorer) else rows._replace(params={})
            returned, failures = call_scorer(scorer, predictor, scorer_rows, error_score)
            scores |= {name if key == "score" else key: score for key, score in returned.items()}
            errors += failures
        return scores, errors

    def _fitted_estimator(self, index: int, model: FittedModel) -> Any:
        """Return a candidate's fitted estimator, inside its pipeline if it has one."""
        fitted = self._fit.fitted_estimator(index, model)
        if not self._rows.step_name:
            return fitted
        steps = self._rows.preprocessing.steps if self._rows.preprocessing else []
        return Pipeline([*steps, (self._rows.step_name, fitted)])

    def _discard_biased_scores(self) -> None:
        """Set to NaN the scores of the candidates whose out-of-bag rows are not representative."""
        bias = measure_bias(self._fit.model, self._targets, self._fit.model.weighted_rows())
        is_biased = bias.is_biased[self._n_trees - 1]
        if is_biased.any():
            cause = bias.explain(self._n_trees[is_biased].max())
            warn(f"{is_biased.sum()} candidates score NaN, because {cause}")
            for name in self.scores.keys() - {keys.SCORED_SHARE, keys.NODES}:
                self.scores[name][is_biased] = np.nan

    def _record_out_of_bag_trees(self) -> None:
        """Record how many trees leave out an average row, and which scores correct for that."""
        model = self._fit.model
        draws = model.row_bags.counts(slice(0, min(len(model.members), _BAGS_SAMPLED)))
        self.scores[keys.TREES] = self._n_trees.astype(np.float64)
        self.scores[keys.OOB_TREES] = self._n_trees * np.mean(draws[:, model.weighted_rows()] == 0)
        for name, scorer in self._compiled.items():
            if scorer.is_corrected:
                self.scores[keys.CORRECTED + name] = np.ones(len(self._n_trees))


def _nodes_by_depth(forest: Forest, depths: list[int], n_jobs: int | None) -> I64:
    """Return the (n_trees, n_depths) number of nodes that each tree has down to each depth."""

    def count(batch: slice) -> I64:
        trees = forest[batch]
        node_depths = trees.node_depths()
        return np.column_stack([np.add.reduceat(node_depths <= d, trees.roots) for d in depths])

    batches = slices(len(forest), _NODES_PER_BATCH * len(forest) // forest.n_nodes + 1)
    return np.concatenate(map_threads(count, batches, n_jobs, forest.n_nodes * _STEPS_PER_NODE))
