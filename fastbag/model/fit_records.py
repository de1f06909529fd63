"""What a model remembers of its fit, so that new rows can be compared with it."""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.kernels.layout import F64, I64, Array

# These judge probabilities, so unlike the other scores of a classifier they ignore the threshold.
PROBABILITY_SCORES = (
    "roc_auc", "roc_auc_ovr", "average_precision", "neg_brier_score", "neg_log_loss",
)  # fmt: skip
_CELLS_PER_STEP = 1024


class TrainingSummary(NamedTuple):
    """Statistics of the training rows that have any weight.

    Attributes
    ----------
    target_means
        The mean of each output, or the share of each class. The baseline predicts these.
    ranges
        The lowest and the highest encoded value of each input column, in two rows. They are NaN for
        an empty column. There are none for sparse or unencoded X.
    """

    target_means: F64
    ranges: F64 | None

    @classmethod
    def of(cls, dataset: Dataset, rows: I64) -> "TrainingSummary":
        X, ranges = dataset.X, None
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
            X = take_encoded_rows(X, rows)
            ranges = np.array([_reduce_rows(np.fmin, X), _reduce_rows(np.fmax, X)], np.float64)
            ranges = ranges[:, : dataset.schema.n_columns]
        return cls(dataset.outputs.mean_of(dataset.targets[rows]), ranges)

    def after(self, earlier: "TrainingSummary | None") -> "TrainingSummary":
        """Return the summary of a warm start, whose ranges include those of the earlier fits."""
        if earlier is None or earlier.ranges is None or self.ranges is None:
            return self
        lowest, highest = np.stack([self.ranges, earlier.ranges], axis=1)
        return self._replace(ranges=np.array([np.fmin(*lowest), np.fmax(*highest)]))


def _reduce_rows(extreme: np.ufunc, X: Array) -> Array:
    """Return `extreme.reduce(X)`. NumPy is slow on short rows, so several are joined into one."""
    step = _CELLS_PER_STEP // X.shape[1] + 1
    if X.flags.c_contiguous and (n_joined := len(X) // step * step):
        joined = extreme.reduce(X[:n_joined].reshape(-1, step * X.shape[1]))
        X = np.concatenate([joined.reshape(step, -1), X[n_joined:]])
    return np.asarray(extreme.reduce(X))


class ValidationScores(NamedTuple):
    """The scores that a fit estimated for new rows, from rows that the members had not seen.

    Attributes
    ----------
    method
        A phrase for those rows, such as "out-of-bag rows" or "5 shuffled folds".
    scores, standard_errors
        By the names of scikit-learn's scorers. A score may lack a standard error.
    """

    method: str
    scores: dict[str, float]
    standard_errors: dict[str, float]

    def of_probabilities(self) -> "ValidationScores":
        """Return only the scores that hold under any threshold."""
        scores, errors = (
            {name: by_name[name] for name in by_name if name in PROBABILITY_SCORES}
            for by_name in (self.scores, self.standard_errors)
        )
        return ValidationScores(self.method, scores, errors)
