"""Calibration of an ensemble's mean prediction.

Averaging pulls predictions towards the overall mean, and probabilities away from 0 and 1. A
calibration corrects that. `tuning/` fits it, and its `apply` method maps an (n_rows, n_values)
array of mean predictions to calibrated ones.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64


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
    """

    exponent: float
    class_ends: I64

    def apply(self, means: F64) -> F64:
        if self.exponent == 1:
            return means
        powers = means**self.exponent
        for of_output in np.split(powers, self.class_ends[:-1], axis=1):
            of_output /= of_output.sum(axis=1, keepdims=True)
        return powers


Calibration = LinearCalibration | TemperatureScaling
