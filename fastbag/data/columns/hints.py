"""What is known of a table apart from its cells, and which cells that makes missing."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.numbers import read_number
from fastbag.data.columns.spelling import PADDING, is_no_value, name_of, tidy

_UNTIDY = re.compile(f"[{PADDING}'\"]")


@dataclass(frozen=True)
class Hints:
    decimal: str = ""
    date_format: str = ""
    missing: tuple[str, ...] = ()  # Markers beyond the usual ones.
    from_file: bool = False  # There all is text, whereas in a frame text is a choice.
    semicolons: bool = False  # Such files often have points as thousands marks.

    @cached_property
    def markers(self) -> frozenset[str]:
        return frozenset(tidy(marker).lower() for marker in self.missing)

    @cached_property
    def numbers(self) -> list[float]:
        """The markers that are numbers."""
        read = (read_number(marker)[0] for marker in sorted(self.markers))
        return [number for number in read if not np.isnan(number)]

    def spelled_values(self, cells: Cells) -> Cells:
        """Return tidy cells without those that are missing if they stand among numbers or times."""
        gaps = [
            isinstance(value, str) and not value[-1:].isdigit() and is_no_value(value)
            for value in cells.present().tolist()
        ]
        return without_names(cells.without(np.array(gaps, bool)), self.markers)

    def typed_values(self, cells: Cells) -> Cells:
        """Return numbers without those that are markers, however they were spelled."""
        if not self.markers or cells.values.dtype.kind not in "iuf":
            return cells
        return cells.without(np.isin(cells.present(), self.numbers))


def tidied(cells: Cells) -> Cells:
    """Return a column's distinct values, with its text made tidy."""
    cells = cells.distinct()
    values = cells.present().tolist()
    with suppress(TypeError):  # Not all are text.
        if not _UNTIDY.search(text := "|".join(values)) and text.isascii():
            return cells
    return cells.holding(objects([tidy(v) if isinstance(v, str) else v for v in values]))


def without_names(cells: Cells, names: Collection[str]) -> Cells:
    if not names:
        return cells
    return cells.without(np.array([name_of(v).lower() in names for v in cells.present()], bool))
