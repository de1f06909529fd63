"""The kinds of value that text can spell, in the order in which they are tried."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbag.data.columns.column import DURATION, NUMBER, TIME
from fastbag.data.columns.numbers import MARKS, read_numbers
from fastbag.data.columns.times import ORDERS, read_durations, read_instants
from fastbag.kernels.layout import Array

Readings = dict[str, Array]  # Some values under each style, with NaN or NaT where it fails.


class Spelled(NamedTuple):
    noun: str
    styles: tuple[str, ...]  # The ways to read it, if there are several.
    read: Callable[..., Readings]  # Of tidy values, and for dates of a pattern and a zone.


SPELLED = {
    NUMBER: Spelled("number", MARKS, lambda values, *_: read_numbers(values)),
    TIME: Spelled("date", ORDERS, read_instants),
    DURATION: Spelled("time of day or duration", (), lambda values, *_: read_durations(values)),
}


def fits(reading: Array) -> Array:
    return reading == reading


def readable(readings: Readings) -> Array:
    """Mark the values that any style reads."""
    return np.logical_or.reduce([*map(fits, readings.values())])
