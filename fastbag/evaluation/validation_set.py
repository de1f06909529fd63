"""The validation rows on which the tuner scores and compares its candidates."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation.comparisons import Difference, paired_difference, row_blocks
from fastbag.evaluation.metrics import as_value_vectors, mean_of_defined
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import F64, I64, Array

Scorer = Callable[[I64, F64], float]  # It takes row indices and their predictions.
_MIN_PERIODS = 3


class ValidationSet:
    """The test rows of all splits, concatenated. For every score, higher is better.

    Regression targets are held in *standard units*, so that any size of target is safe to square:

        (y - mean(y)) / max(abs(y - mean(y)))

    Each output has its own mean, and all share one scale. Classes are one-hot, and are not scaled.

    Methods take a `mask` of the validation rows that have a prediction, and `means`, which are the
    predictions for those rows in standard units, with shape (n_values, mask.sum()).

    With splits in time, the test rows of one split are a *period*. Each period gets the same total
    weight, as in a sweep's mean over its splits. Two forests extrapolate differently, and all rows
    of a period share that difference. So if there are at least three periods, each is one cluster
    in a standard error.

    Attributes
    ----------
    rows, split_numbers, weights
        Each validation row's index in the dataset, the split that tests it, and its weight.
    targets
        The (n_values, n_rows) targets in standard units.
    lowest, highest
        The range of each output over the whole dataset.
    training_ranges
        The same range over each split's training rows. It is empty out of bag.
    scorer, scoring_error
        The user's scorer if there is one, and the last `ValueError` that it raised.
    """

    def __init__(
        self,
        dataset: Dataset,
        splits: ValidationSplits,
        test_rows: list[I64],
        weights: F64 | None,
        scorer: Scorer | None,
    ) -> None:
        self.outputs, self.scorer, self.in_time = dataset.outputs, scorer, splits.in_time
        self.scoring_error: ValueError | None = None
        self.rows = np.concatenate(test_rows)
        self.split_numbers = np.repeat(np.arange(len(test_rows)), [len(rows) for rows in test_rows])
        self.weights = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        if splits.in_time:
            self.weights /= np.bincount(self.split_numbers, self.weights)[self.split_numbers]
        by_period = splits.in_time and len(test_rows) >= _MIN_PERIODS
        self._clusters = self.split_numbers if by_period else splits.clusters(test_rows)
        targets = dataset.targets
        self.lowest, self.highest = targets.min(axis=0), targets.max(axis=0)
        training_targets = (targets[train] for train, _ in splits.pairs)
        self.training_ranges = [(y.min(axis=0), y.max(axis=0)) for y in training_targets]
        self._centres, self._scale = np.zeros(self.outputs.n_values), 1.0
        if not self.outputs.classes:
            self._centres = targets.mean(axis=0)
            self._scale = float(np.abs(targets - self._centres).max()) or 1.0
        standardised = self.standardise(as_value_vectors(self.outputs, targets[self.rows]))
        self.targets = np.ascontiguousarray(standardised.T)

    def standardise(self, values: F64) -> F64:
        """Convert an (n_rows, n_values) array to standard units, keeping its shape."""
        return values if self.outputs.classes else (values - self._centres) / self._scale

    def unstandardise(self, means: F64) -> F64:
        """Convert (n_values, n_rows) `means` to the target's units, as (n_rows, n_values)."""
        return means.T if self.outputs.classes else means.T * self._scale + self._centres

    def normalised_weights(self, mask: Array) -> F64:
        """Return the weights of the rows in `mask`, scaled to add up to 1."""
        return self.weights[mask] / self.weights[mask].sum()

    def average(self, mask: Array, by_row: F64) -> Any:
        """Return the weighted mean over the last axis, which has the rows in `mask`."""
        return (by_row * self.normalised_weights(mask)).sum(axis=-1)

    def losses(self, mask: Array, means: F64) -> F64:
        """Return each row's squared error in standard units, summed over its values."""
        residuals = means - self.targets[:, mask]
        return np.einsum("cr,cr->r", residuals, residuals)

    def as_score(self, error: float) -> float:
        """Convert a mean of `losses` to the negative mean squared error or Brier score."""
        return -float(error) * self._scale * self._scale / self.outputs.error_divisor

    def difference(self, mask: Array, differences: F64) -> Difference:
        """Return the weighted mean of per-row differences, with a cluster-robust standard error."""
        return paired_difference(differences, self._clusters[mask], self.weights[mask])

    def call_scorer(self, mask: Array, means: F64) -> float:
        """Return the score of the user's scorer, or NaN if it raises a `ValueError`.

        With splits in time, it is the mean over the periods, unless none of them can be scored.
        Pooled over the periods, R² and AUC would get credit for the drift between them.
        """
        predictions = self._for_all_rows(mask, means)
        if self.in_time:
            score = mean_of_defined(self._score_parts(predictions, self.split_numbers))
            if not np.isnan(score):
                return score
        return self._score(np.arange(len(self.rows)), predictions)

    def score_blocks(self, mask: Array, means: F64) -> F64:
        """Return the scorer's score on each of a few blocks of rows, for a standard error."""
        return self._score_parts(self._for_all_rows(mask, means), row_blocks(self._clusters))

    def _for_all_rows(self, mask: Array, means: F64) -> F64:
        """Return predictions for every row, in the target's units.

        The few rows outside `mask` get the mean target, so that the scorer still sees every class.
        """
        filled = np.empty_like(self.targets)
        filled[:] = np.average(self.targets, axis=1, weights=self.weights)[:, None]
        filled[:, mask] = means
        return self.unstandardise(filled)

    def _score_parts(self, predictions: F64, parts: I64) -> F64:
        """Return the scorer's score on each part. `parts` numbers the part of each row."""
        by_part = [np.flatnonzero(parts == part) for part in np.unique(parts)]
        with warnings.catch_warnings(action="ignore"):  # A part may lack a class.
            return np.array([self._score(positions, predictions) for positions in by_part])

    def _score(self, positions: I64, predictions: F64) -> float:
        assert self.scorer is not None
        try:
            return self.scorer(self.rows[positions], predictions[positions])
        except ValueError as error:  # A Poisson deviance raises this for a prediction of zero.
            self.scoring_error = error
            return np.nan
