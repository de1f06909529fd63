"""Levels that are numbers, times or durations, which any spelling of the same value finds."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastbag.data.columns.column import NUMBER, Column
from fastbag.data.columns.kinds import SPELLED, fits
from fastbag.data.columns.levels import LevelIndex
from fastbag.data.columns.spelling import tidy
from fastbag.data.columns.styles import disagree, without_rare
from fastbag.data.columns.times import split_seconds
from fastbag.kernels.layout import Array

_GLANCE = 100  # Levels, which are enough to see what they spell.


class LevelValues(NamedTuple):
    column: Column  # How to read a cell as such a value.
    codes: dict[Any, int]  # By the keys of `value_keys`.


def kind_of_levels(levels: Sequence[str]) -> str:
    """Return the kind of value that the levels spell without doubt, or ""."""
    some = [*map(tidy, levels[:: len(levels) // _GLANCE + 1])]
    for kind, spelled in SPELLED.items():
        if not any(fits(first).all() for first in spelled.read(some[:1]).values()):
            continue
        readings = spelled.read(some)
        styles = without_rare([style for style in readings if fits(readings[style]).all()])
        if styles and (kind == NUMBER or not disagree(readings, styles).any()):
            return kind
    return ""


# For as long as each column lives, since a prediction of one record must not read all its levels.
_KNOWN: WeakKeyDictionary[LevelIndex, LevelValues] = WeakKeyDictionary()


def level_values(column: Column) -> LevelValues:
    if column.index not in _KNOWN:
        _KNOWN[column.index] = _read_levels(column)
    return _KNOWN[column.index]


def _read_levels(column: Column) -> LevelValues:
    """Levels that are the same value, such as 038.9 and 38.9, are found only by their spelling."""
    spelled = SPELLED[column.level_kind]
    readings = spelled.read([*map(tidy, column.levels)], "", column.zone)
    style = max(readings, key=lambda style: fits(readings[style]).sum())
    keys = value_keys(readings[style])
    counts = Counter(keys)
    codes = {key: code for code, key in enumerate(keys) if counts[key] == 1}
    return LevelValues(Column(column.level_kind, style=style, zone=column.zone), codes)


def value_keys(values: Array) -> list[Any]:
    """Return what is equal for equal values, whatever their unit."""
    if values.dtype.kind not in "mM":
        return values.tolist()
    return [*map(tuple, np.column_stack(split_seconds(values)).tolist())]
