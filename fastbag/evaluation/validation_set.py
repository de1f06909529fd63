"""The rows that score the candidates of a search. Higher scores are better."""

import warnings
from collections.abc import Callable

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation.comparisons import (
    Difference,
    paired_difference,
    row_blocks,
)
from fastbag.evaluation.metrics import as_table, mean_of_defined
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import F64, I64, Array

Scorer = Callable[[I64, F64], float]  # Of some row numbers, and their (rows, width) predictions.
_FEWEST_PERIODS = 3


class ValidationSet:
    """The test rows of all splits, end to end.

    Values are held centred and scaled, so that any size of target is safe to square. `means` are
    (width, rows) predictions in those standard units, for the rows that a mask marks.
    """

    def __init__(
        self,
        dataset: Dataset,
        splits: ValidationSplits,
        tested: list[I64],
        weights: F64 | None = None,
        scorer: Scorer | None = None,
    ) -> None:
        self.rows, self.outputs, self.scorer = np.concatenate(tested), dataset.outputs, scorer
        self.split_numbers = np.repeat(np.arange(len(tested)), [*map(len, tested)])
        self.weights = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        self.scoring_error: ValueError | None = None  # The scorer's latest refusal.
        self._clusters, self.in_time = splits.clusters(tested), splits.in_time
        if splits.in_time and len(tested) >= _FEWEST_PERIODS:
            # Two forests extrapolate differently, and all rows of a split share that difference.
            self._clusters = self.split_numbers
        if splits.in_time:  # Each period counts alike, as in the mean over a sweep's splits.
            self.weights /= np.bincount(self.split_numbers, self.weights)[self.split_numbers]
        targets = dataset.targets
        self.lowest, self.highest = targets.min(axis=0), targets.max(axis=0)
        trained = (targets[train] for train, _ in splits.pairs)
        self.training_ranges = [(some.min(axis=0), some.max(axis=0)) for some in trained]
        self._centres, self._scale = np.zeros(self.outputs.n_values), 1.0
        if not self.outputs.classes:
            self._centres = targets.mean(axis=0)
            self._scale = float(np.abs(targets - self._centres).max()) or 1.0
        truth = self.standard(as_table(self.outputs, targets[self.rows]))
        self.truth = np.ascontiguousarray(truth.T)

    def standard(self, values: F64) -> F64:
        """Convert a (rows, width) table to standard units."""
        return values if self.outputs.classes else (values - self._centres) / self._scale

    def natural(self, means: F64) -> F64:
        """Convert means to a (rows, width) table in the target's own units."""
        return means.T if self.outputs.classes else means.T * self._scale + self._centres

    def shares(self, marked: Array) -> F64:
        return self.weights[marked] / self.weights[marked].sum()

    def losses(self, marked: Array, means: F64) -> F64:
        """Return each row's squared error, in standard units."""
        residuals = means - self.truth[:, marked]
        return np.einsum("cr,cr->r", residuals, residuals)

    def as_score(self, error: float) -> float:
        """Return minus the mean squared error or Brier score, from an error in standard units."""
        return -float(error) * self._scale * self._scale / self.outputs.error_terms

    def difference(self, marked: Array, gains: F64) -> Difference:
        """Return the mean of some paired differences, one for each marked row."""
        return paired_difference(gains, self._clusters[marked], self.weights[marked])

    def call_scorer(self, marked: Array, means: F64) -> float:
        """Return the scorer's score, or NaN if it refuses these predictions."""
        predictions = self._filled(marked, means)
        if self.in_time:  # Across periods, R² and AUC would take credit for the drift.
            score = mean_of_defined(self._score_parts(predictions, self.split_numbers))
            if not np.isnan(score):
                return score
        return self._call(np.arange(len(self.rows)), predictions)

    def score_blocks(self, marked: Array, means: F64) -> F64:
        """Return the scorer's score on each of a few blocks of rows, for a standard error."""
        return self._score_parts(self._filled(marked, means), row_blocks(self._clusters))

    def _filled(self, marked: Array, means: F64) -> F64:
        """The few rows without a vote get a constant, so that the scorer sees every class."""
        filled = np.empty_like(self.truth)
        filled[:] = np.average(self.truth, axis=1, weights=self.weights)[:, None]
        filled[:, marked] = means
        return self.natural(filled)

    def _score_parts(self, predictions: F64, parts: I64) -> F64:
        with warnings.catch_warnings(action="ignore"):  # A part may lack a class.
            return np.array(
                [self._call(np.flatnonzero(parts == k), predictions) for k in np.unique(parts)]
            )

    def _call(self, places: I64, predictions: F64) -> float:
        assert self.scorer is not None
        try:
            return self.scorer(self.rows[places], predictions[places])
        except ValueError as error:  # Such as a deviance, for a prediction of zero.
            self.scoring_error = error
            return np.nan
