"""The linear function from which a boosted sequence of trees starts."""

from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import EncodedX, slices
from fastbag.data.nonzeros import as_csr
from fastbag.kernels.layout import F64, I64

_CELLS_PER_BLOCK = 1 << 16  # The products of a block stay in the CPU's cache.


class LinearTerm(NamedTuple):
    """Predicts `intercepts + z @ coefficients`, where z holds some standardised features.

    A feature is first clipped to its range in the training rows, so that an outlier cannot give a
    wild prediction. A missing value counts as the mean. With no features, the term is a constant.

    Attributes
    ----------
    features
        The indices of the features.
    lowest, highest, means, deviations
        The range, the mean and the standard deviation of each of them.
    coefficients, intercepts
        They have the shapes (len(features), n_values) and (n_values,).
    root_gains
        The square root of each feature's part in the reduction of the mean squared error. The
        gains themselves could overflow.
    """

    features: I64
    lowest: F64
    highest: F64
    means: F64
    deviations: F64
    coefficients: F64
    intercepts: F64
    root_gains: F64

    @classmethod
    def constant(cls, intercepts: F64) -> "LinearTerm":
        empty, coefficients = np.empty(0), np.empty((0, len(intercepts)))
        features = np.empty(0, np.int64)
        return cls(features, empty, empty, empty, empty, coefficients, intercepts, empty)

    def of_feature(self, feature: int) -> "LinearTerm":
        """Return one feature's summand, as the term of a matrix that has only that column."""
        at = self.features == feature
        arrays = {name: getattr(self, name)[at] for name in self._fields if name != "intercepts"}
        return self._replace(**arrays)._replace(features=np.zeros(1, np.int64))

    def standardise(self, cells: F64) -> F64:
        """Return z for an (n_rows, len(features)) array of the features' values."""
        z = (np.clip(cells, self.lowest, self.highest) - self.means) / self.deviations
        z[np.isnan(z)] = 0
        return z

    def contributions(self, X: EncodedX) -> F64:
        """Return what each feature adds to each row, as (n_rows, len(features), n_values)."""
        return self.standardise(self._cells(X))[:, :, None] * self.coefficients

    def predict(self, X: EncodedX) -> F64:
        """Return the (n_rows, n_values) predictions.

        A matrix product is not used, since its rounding for one row depends on the other rows.
        """
        predictions = np.tile(self.intercepts, (X.shape[0], 1))
        if len(self.features):
            X = X if isinstance(X, np.ndarray) else as_csr(X)
            for rows in slices(X.shape[0], _CELLS_PER_BLOCK // self.coefficients.size + 1):
                z = np.ascontiguousarray(self.standardise(self._cells(X[rows])))
                for value, coefficients in enumerate(self.coefficients.T):
                    predictions[rows, value] += (z * coefficients).sum(axis=1)
        return predictions

    def _cells(self, X: EncodedX) -> F64:
        if isinstance(X, np.ndarray):
            return np.asarray(X[:, self.features], np.float64)
        return np.asarray(as_csr(X)[:, self.features].toarray(), np.float64)
