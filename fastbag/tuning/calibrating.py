"""Fit a calibration to a forest's predictions on the validation set, by least squares."""

import numpy as np

from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, Array
from fastbag.model.calibration import Calibration, LinearCalibration, TemperatureScaling

_STEEPEST = 3.0
_EXPONENTS = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8, 9]) / 3)  # Ties go to the first.


def no_calibration(validation: ValidationSet) -> Calibration:
    """Return the identity. A mean can still pass the range of the targets, by rounding."""
    if validation.outputs.classes:
        return TemperatureScaling(1.0, validation.outputs.class_ends)
    identity = LinearCalibration.identity(validation.outputs.count)
    return identity._replace(lowest=validation.lowest, highest=validation.highest)


def fit_line(
    validation: ValidationSet, marked: Array, means: F64, anchor: Array
) -> LinearCalibration:
    """Return the best line through the mean prediction and mean target of the `anchor` rows.

    Anchored on all rows, it is the usual regression line.
    """
    shares, truth = validation.shares(marked), validation.truth[:, marked]
    own = shares * anchor[marked] if anchor[marked].any() else shares
    middle, target = (
        (side * own).sum(axis=1, keepdims=True) / own.sum() for side in (means, truth)
    )
    weighted = (means - middle) * shares
    slopes = clipped_slopes(
        (weighted * (truth - target)).sum(axis=1), (weighted * (means - middle)).sum(axis=1)
    )
    intercepts = validation.natural(target)[0] - slopes * validation.natural(middle)[0]
    return LinearCalibration(intercepts, slopes, validation.lowest, validation.highest)


def fit_power(validation: ValidationSet, marked: Array, means: F64) -> TemperatureScaling:
    """Single precision is enough to choose by, and several times as fast."""
    ends, shares = validation.outputs.class_ends, validation.shares(marked)
    truth, errors = validation.truth[:, marked].astype(np.float32), []
    with np.errstate(divide="ignore"):
        logarithms = np.log(means, dtype=np.float32)
    for exponent in _EXPONENTS.tolist():
        raised = np.exp(exponent * logarithms)
        for part in np.split(raised, ends[:-1]):
            part /= part.sum(axis=0)
        raised -= truth
        errors.append((np.einsum("cr,cr->r", raised, raised) * shares).sum())
    return TemperatureScaling(float(_EXPONENTS[np.argmin(errors)]), ends)


def expected_losses(validation: ValidationSet, marked: Array, means: F64, excess: F64) -> F64:
    """Return the (shrinkages, rows) squared errors to expect of a full, calibrated forest.

    `excess` is what too few votes add to each. With it left in, a race on few trees would favour
    the candidates whose trees agree. One line stands for the calibration, of classes too.
    """
    shares, truth = validation.shares(marked), validation.truth[:, marked]
    truth = truth - np.einsum("cr,r->c", truth, shares)[:, None]
    means = means - np.einsum("scr,r->sc", means, shares)[:, :, None]
    squares = np.einsum("scr,scr->sr", means, means) - excess
    products = np.einsum("scr,cr->sr", means, truth)
    spreads = np.maximum((squares * shares).sum(axis=1), 0)
    slopes = clipped_slopes((products * shares).sum(axis=1), spreads)[:, None]
    return (truth**2).sum(axis=0) - 2 * slopes * products + slopes**2 * squares


def clipped_slopes(covariances: F64, variances: F64) -> F64:
    """A forest that tells nothing gets a slope of zero, and so predicts the mean."""
    slopes = np.divide(covariances, variances, np.ones(len(variances)), where=variances > 0)
    return np.clip(slopes, 0, _STEEPEST)
