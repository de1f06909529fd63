"""Fit a calibration to a forest's predictions on the validation set, by least squares."""

import numpy as np

from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, Array
from fastbag.model.calibration import Calibration, LinearCalibration, TemperatureScaling, soft_floor

_MAX_SLOPE = 3.0
_EXPONENTS = 2 ** (np.array([0, 1, -1, 2, -2, 3, 4, 5, 6, 7, 8, 9]) / 3)  # Ties go to the first.


def no_calibration(validation: ValidationSet) -> Calibration:
    """Return the identity. It still clips, since rounding can take a mean past the targets."""
    if validation.outputs.classes:
        return TemperatureScaling(1.0, validation.outputs.class_ends)
    identity = LinearCalibration.identity(validation.outputs.n_outputs)
    return identity._replace(lowest=validation.lowest, highest=validation.highest)


def fit_line(
    validation: ValidationSet, mask: Array, means: F64, anchor: Array
) -> LinearCalibration:
    """Return the least-squares line through the mean prediction and target of the `anchor` rows.

    `anchor` masks the validation rows. If it has them all, this is the usual regression line.
    """
    weights, truth = validation.normalised_weights(mask), validation.targets[:, mask]
    anchor_weights = weights * anchor[mask] if anchor[mask].any() else weights
    mean_prediction = np.average(means, axis=1, weights=anchor_weights, keepdims=True)
    mean_target = np.average(truth, axis=1, weights=anchor_weights, keepdims=True)
    weighted = (means - mean_prediction) * weights
    covariances = (weighted * (truth - mean_target)).sum(axis=1)
    slopes = clipped_slopes(covariances, (weighted * (means - mean_prediction)).sum(axis=1))
    [anchor_x], [anchor_y] = map(validation.unstandardise, (mean_prediction, mean_target))
    intercepts = anchor_y - slopes * anchor_x
    return LinearCalibration(intercepts, slopes, validation.lowest, validation.highest)


def fit_temperature(
    validation: ValidationSet, mask: Array, means: F64, floors: F64 | None
) -> TemperatureScaling:
    """Return the temperature scaling with the lowest Brier score, among a grid of exponents."""
    class_ends, weights = validation.outputs.class_ends, validation.normalised_weights(mask)
    # Single precision is enough to choose by, and is several times as fast.
    truth, errors = validation.targets[:, mask].astype(np.float32), []
    if floors is not None:
        logarithms = np.log(soft_floor(means, floors[:, None])).astype(np.float32)
    else:
        with np.errstate(divide="ignore"):
            logarithms = np.log(means, dtype=np.float32)
    for exponent in _EXPONENTS.tolist():
        scaled = np.exp(exponent * logarithms)
        for output in np.split(scaled, class_ends[:-1]):
            output /= output.sum(axis=0)
        scaled -= truth
        errors.append((np.einsum("cr,cr->r", scaled, scaled) * weights).sum())
    return TemperatureScaling(float(_EXPONENTS[np.argmin(errors)]), class_ends, floors)


def expected_losses(validation: ValidationSet, mask: Array, means: F64, excess: F64) -> F64:
    """Return the (n_shrinkages, n_rows) squared errors to expect of the full, calibrated forest.

    `excess` is the variance that each prediction has only because it averages few trees. Left in,
    it would favour the candidates whose trees agree with each other. With centred targets y and
    predictions p, the loss under a calibration of slope b is y² - 2byp + b²(p² - excess). One slope
    stands in for the calibration, for classification too.
    """
    weights, truth = validation.normalised_weights(mask), validation.targets[:, mask]
    truth = truth - np.einsum("cr,r->c", truth, weights)[:, None]
    means = means - np.einsum("scr,r->sc", means, weights)[:, :, None]
    squares = np.einsum("scr,scr->sr", means, means) - excess
    products = np.einsum("scr,cr->sr", means, truth)
    variances = np.maximum((squares * weights).sum(axis=1), 0)
    slopes = clipped_slopes((products * weights).sum(axis=1), variances)[:, None]
    return (truth**2).sum(axis=0) - 2 * slopes * products + slopes**2 * squares


def clipped_slopes(covariances: F64, variances: F64) -> F64:
    """Return regression slopes. A forest with no signal gets zero, and so predicts the mean."""
    slopes = np.divide(covariances, variances, np.ones_like(variances), where=variances > 0)
    return np.clip(slopes, 0, _MAX_SLOPE)
