"""Undo the pull of averaging towards the middle. Means are (rows, channels)."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64


class LinearCalibration(NamedTuple):
    """For values. Each array has an item for each output."""

    intercepts: F64
    slopes: F64
    lowest: F64
    highest: F64

    @classmethod
    def identity(cls, n_outputs: int) -> "LinearCalibration":
        return cls(*(np.full(n_outputs, value) for value in (0.0, 1.0, -np.inf, np.inf)))

    def apply(self, means: F64) -> F64:
        return np.clip(self.intercepts + self.slopes * means, self.lowest, self.highest)


class TemperatureScaling(NamedTuple):
    """For classes: each output's probabilities, raised to one power and made to sum to one.

    The likeliest class stays the same.
    """

    exponent: float
    class_ends: I64

    def apply(self, means: F64) -> F64:
        if self.exponent == 1:
            return means
        raised = means**self.exponent
        for part in np.split(raised, self.class_ends[:-1], axis=1):
            part /= part.sum(axis=1, keepdims=True)
        return raised


Calibration = LinearCalibration | TemperatureScaling
