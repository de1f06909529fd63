"""The truth of the scored rows, and the scores of means against it. Higher is better."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.calibration import Calibration, Line, Power
from fastbag.tuning.request import Scorer
from fastbag.tuning.splits import Rows

_STEEPEST = 3.0
_EXPONENTS = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8, 9]) / 3)  # Ties go to the first.


class Projection(NamedTuple):
    """The squared error that a calibrated forest of the full size is expected to have."""

    errors: F64  # By shrinkage.
    losses: F64  # By row, under the best shrinkage.


class Exam:
    """Values are held centred and scaled, so that any size of target is safe to square.

    Means are (channels, rows) in those standard units, for the rows that a mask marks.
    """

    def __init__(self, data: Rows, rows: I64, scorer: Scorer | None) -> None:
        self.rows, self.scorer, self._outputs = rows, scorer, data.dataset.outputs
        self.of_classes = bool(self._outputs.classes)
        self.weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        targets, width = data.dataset.targets, self._outputs.width
        weighty = targets if data.weights is None else targets[data.weights > 0]
        self._range = weighty.min(axis=0), weighty.max(axis=0)
        self._centres, self._scale = np.zeros(width), 1.0
        if self.of_classes:
            self.truth = np.zeros((width, len(rows)))
            self.truth[targets[rows].T.astype(np.intp), np.arange(len(rows))] = 1
        else:
            self._centres = weighty.mean(axis=0)
            self._scale = float(np.abs(weighty - self._centres).max()) or 1.0
            self.truth = np.ascontiguousarray(self.standard(targets[rows]).T)

    def standard(self, values: F64) -> F64:
        """Convert a table with a column for each channel."""
        return values if self.of_classes else (values - self._centres) / self._scale

    def natural(self, means: F64) -> F64:
        return means.T if self.of_classes else means.T * self._scale + self._centres

    def as_score(self, error: float) -> float:
        """Return minus the mean squared error or Brier score, from an error in standard units."""
        return -float(error) * self._scale * self._scale / self._outputs.error_terms

    def shares(self, marked: Array) -> F64:
        return self.weights[marked] / self.weights[marked].sum()

    def error(self, marked: Array, means: F64) -> float:
        misses = means - self.truth[:, marked]
        return float(np.einsum("cr,cr,r->", misses, misses, self.shares(marked)))

    def score(self, marked: Array, means: F64) -> float:
        if self.scorer is None:
            return self.as_score(self.error(marked, means))
        # The few rows without a vote get a constant, so that the scorer sees every class.
        filled = np.empty_like(self.truth)
        filled[:], filled[:, marked] = self.guess()[:, None], means
        return self.scorer(self.rows, self.natural(filled))

    def guess(self) -> F64:
        return np.average(self.truth, axis=1, weights=self.weights)

    def project(self, marked: Array, means: F64, excess: F64) -> Projection:
        """Take means for each shrinkage, and how much more each varies than the full forest's.

        Without that excess, few trees would favour the candidates whose trees agree. One line
        stands for the calibration, of classes too.
        """
        shares, truth = self.shares(marked), self.truth[:, marked]
        truth = truth - np.einsum("cr,r->c", truth, shares)[:, None]
        means = means - np.einsum("scr,r->sc", means, shares)[:, :, None]
        squares = np.einsum("scr,scr->sr", means, means) - excess
        products = np.einsum("scr,cr->sr", means, truth)
        spreads = np.maximum((squares * shares).sum(axis=1), 0)
        slopes = _slopes((products * shares).sum(axis=1), spreads)[:, None]
        losses = (truth**2).sum(axis=0) - 2 * slopes * products + slopes**2 * squares
        errors = (losses * shares).sum(axis=1)
        return Projection(errors, losses[errors.argmin()])

    def calibrate(self, marked: Array, means: F64) -> Calibration:
        """Return the calibration with the least squared error."""
        return (self._power if self.of_classes else self._line)(marked, means)

    def calibrated(self, calibration: Calibration, means: F64) -> F64:
        return self.standard(calibration.apply(self.natural(means))).T

    def no_calibration(self) -> Calibration | None:
        """A mean can still pass the range of the targets, by rounding."""
        if self.of_classes:
            return None
        return Line(*Line.identity(self._outputs.count)[:2], *self._range)

    def _line(self, marked: Array, means: F64) -> Calibration:
        shares, truth = self.shares(marked), self.truth[:, marked]
        middle, target = ((side * shares).sum(axis=1, keepdims=True) for side in (means, truth))
        weighted = (means - middle) * shares
        slopes = _slopes((weighted * truth).sum(axis=1), (weighted * (means - middle)).sum(axis=1))
        intercepts = self.natural(target)[0] - slopes * self.natural(middle)[0]
        return Line(intercepts, slopes, *self._range)

    def _power(self, marked: Array, means: F64) -> Calibration:
        """Single precision is enough to choose by, and several times as fast."""
        ends, shares = self._outputs.class_ends, self.shares(marked)
        truth, errors = self.truth[:, marked].astype(np.float32), []
        with np.errstate(divide="ignore"):
            logarithms = np.log(means, dtype=np.float32)
        for exponent in _EXPONENTS.tolist():
            raised = np.exp(exponent * logarithms)
            for part in np.split(raised, ends[:-1]):
                part /= part.sum(axis=0)
            raised -= truth
            errors.append((np.einsum("cr,cr->r", raised, raised) * shares).sum())
        return Power(float(_EXPONENTS[np.argmin(errors)]), ends)


def _slopes(covariances: F64, variances: F64) -> F64:
    """A forest that tells nothing gets a slope of zero, and so predicts the mean."""
    slopes = np.divide(covariances, variances, np.ones(len(variances)), where=variances > 0)
    return np.clip(slopes, 0, _STEEPEST)
