"""Calibration of an ensemble's mean prediction.

Averaging pulls predictions towards the overall mean, and probabilities away from 0 and 1. A
calibration corrects that. `tuning/` fits it, and its `apply` method maps an (n_rows, n_values)
array of mean predictions to calibrated ones.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64

_FLOOR_FRACTION = 0.02
_MIN_CLASS_SHARE = 1e-10  # A class can have no weight at all.


class LinearCalibration(NamedTuple):
    """Calibrates a regression: `clip(intercept + slope * mean, lowest, highest)`.

    Each array has an item for each output. Model files store the fields in this order.
    """

    intercepts: F64
    slopes: F64
    lowest: F64
    highest: F64

    @classmethod
    def identity(cls, n_outputs: int) -> "LinearCalibration":
        """Return the calibration that changes nothing."""
        return cls(*(np.full(n_outputs, value) for value in (0.0, 1.0, -np.inf, np.inf)))

    def apply(self, means: F64) -> F64:
        return np.clip(self.intercepts + self.slopes * means, self.lowest, self.highest)


class TemperatureScaling(NamedTuple):
    """Calibrates class probabilities by temperature scaling (Guo et al., 2017).

    The probabilities `p` of each output become `p**exponent / sum(p**exponent)`, so the exponent
    is one over the temperature. The most probable class stays the same. `class_ends` has the
    column at which each output's classes end.

    The scores of boosting can be zero or negative, so they first pass through `soft_floor`, with
    one of the `floors` for each class.
    """

    exponent: float
    class_ends: I64
    floors: F64 | None = None

    def apply(self, means: F64) -> F64:
        if self.floors is not None:
            means = soft_floor(means, self.floors)
        elif self.exponent == 1:
            return means
        powers = means**self.exponent
        for of_output in np.split(powers, self.class_ends[:-1], axis=1):
            of_output /= of_output.sum(axis=1, keepdims=True)
        return powers


Calibration = LinearCalibration | TemperatureScaling


def soft_floor(scores: F64, floors: F64) -> F64:
    """Return each score s that is at least its floor f, and `f**2 / (2 * f - s)` for the others.

    That is smooth, positive and increasing. Clipping would give a probability of zero, and would
    lose the order of the rows that a metric such as the AUC needs.
    """
    below = floors * floors / (2 * floors - np.minimum(scores, floors))
    return np.where(scores >= floors, scores, below)


def class_floors(class_shares: F64) -> F64:
    """Return the floors for classes that have these shares of the training rows.

    They are far below each share, and below the highest score of any row.
    """
    return _FLOOR_FRACTION * np.clip(class_shares, _MIN_CLASS_SHARE, 1 / len(class_shares))
