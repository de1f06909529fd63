"""The confusion matrix of two classes at every threshold, and the choice of the best threshold.

A row is *flagged* if its probability of the positive class is at least the threshold.
"""

from typing import NamedTuple

import numpy as np

from fastbag.evaluation.comparisons import row_blocks
from fastbag.kernels.layout import F64, I64, Array

# Each metric of one class is `tp / (tp + a * fp + b * fn)`, with these factors a and b.
_FACTORS = {"precision": (1, 0), "recall": (0, 1), "f1": (1 / 2, 1 / 2), "jaccard": (1, 1)}
_AVERAGES = ("", "_macro", "_micro", "_weighted")
_SYNONYMS = {"accuracy": "recall_micro", "balanced_accuracy": "recall_macro"}
_MATTHEWS = "matthews_corrcoef"
# The names of scikit-learn's scorers that can choose a threshold.
SCORERS = (*_SYNONYMS, _MATTHEWS, *(name + average for name in _FACTORS for average in _AVERAGES))


def ratio(numerators: Array, denominators: Array | float) -> F64:
    """Divide, with 0 wherever the denominator is 0, as scikit-learn's scorers do."""
    return np.asarray(numerators / np.where(denominators == 0, np.inf, denominators))


class ConfusionCurve(NamedTuple):
    """The weighted counts of flagged rows, as the threshold falls past each distinct probability.

    Attributes
    ----------
    probabilities
        The distinct probabilities, in descending order.
    steps
        Each row's index into those.
    true_positives, false_positives
        Item k is for flagging the k highest of the `probabilities`, so both begin with 0.
    """

    probabilities: F64
    steps: I64
    true_positives: F64
    false_positives: F64

    @classmethod
    def of(cls, is_positive: Array, probabilities: F64, weights: F64) -> "ConfusionCurve":
        negated, steps = np.unique(-probabilities, return_inverse=True)
        return cls(-negated, steps, np.empty(0), np.empty(0)).counting(is_positive, weights)

    def counting(self, is_positive: Array, weights: F64) -> "ConfusionCurve":
        """Return the curve of the same probabilities, under these labels and weights."""
        true, false = (
            np.bincount(self.steps + 1, weights * mask).cumsum()
            for mask in (is_positive, ~is_positive)
        )
        return self._replace(true_positives=true, false_positives=false)

    def index_of(self, thresholds: F64) -> I64:
        """Return the index into the counts for each threshold."""
        return np.searchsorted(-self.probabilities, -thresholds, side="right")

    def scores(self, scoring: str) -> F64:
        """Return what the scorer of this name gives for each item of the counts."""
        tp, fp = self.true_positives, self.false_positives
        fn, tn = tp[-1] - tp, fp[-1] - fp
        if scoring == _MATTHEWS:
            return ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tn + fn) * tp[-1] * fp[-1]))
        metric, _, average = _SYNONYMS.get(scoring, scoring).partition("_")
        a, b = _FACTORS[metric]
        if average == "micro":
            return ratio(tp + tn, tp + tn + (a + b) * (fp + fn))
        share = {"": 1, "macro": 1 / 2, "weighted": float(ratio(tp[-1], tp[-1] + fp[-1]))}[average]
        of_positives, of_negatives = (
            ratio(tp, tp + a * fp + b * fn),
            ratio(tn, tn + a * fn + b * fp),
        )
        return np.asarray(share * of_positives + (1 - share) * of_negatives)

    def best_threshold(self, scoring: str) -> float:
        """Return a threshold with the highest score, halfway between two of the probabilities."""
        scores, edges = self.scores(scoring), np.concatenate([[1], self.probabilities, [0]])
        if self.probabilities[0] >= 1:  # No threshold leaves these rows unflagged.
            scores[0] = -np.inf
        tied = np.flatnonzero(scores == scores.max())
        above, below = edges[tied[len(tied) // 2] :][:2]
        return float(middle if (middle := (above + below) / 2) > below else above)


def choose_threshold(
    scoring: str, is_positive: Array, probabilities: F64, weights: F64, clusters: I64
) -> tuple[float, F64]:
    """Return the best threshold, and for each row one that was chosen without that row's cluster.

    The best threshold owes part of its score to luck, so it is the cross-fitted ones that show how
    new rows will score.
    """
    curve, folds = ConfusionCurve.of(is_positive, probabilities, weights), row_blocks(clusters)
    by_fold = [
        curve.counting(is_positive, weights * (folds != fold)).best_threshold(scoring)
        for fold in range(folds.max() + 1)
    ]
    return curve.best_threshold(scoring), np.array(by_fold)[folds]
