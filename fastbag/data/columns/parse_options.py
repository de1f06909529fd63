"""The options for parsing one table, and the masking of its missing-value markers."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.data.columns.normalisation import is_missing_among_values, normalise, text_form
from fastbag.data.columns.numbers import parse_number


@dataclass(frozen=True)
class ParseOptions:
    """What the user's options and the source say about a table, apart from its cells.

    Attributes
    ----------
    decimal : str
        The decimal mark, or "" to infer it.
    date_format : str
        A `strptime` pattern, or "" to infer the format.
    missing : tuple of str
        Missing-value markers in addition to the default ones.
    from_file : bool
        Whether the table is a file. There every cell may be text, whereas text in a frame
        suggests that the user meant it as text.
    semicolons : bool
        Whether semicolons separate the file's cells. In such files `1.200` often means 1200.
    """

    decimal: str = ""
    date_format: str = ""
    missing: tuple[str, ...] = ()
    from_file: bool = False
    semicolons: bool = False

    @cached_property
    def markers(self) -> frozenset[str]:
        """The additional missing-value markers, normalised and in lower case."""
        return frozenset(normalise(marker).lower() for marker in self.missing)

    @cached_property
    def numeric_markers(self) -> list[float]:
        """The values of the markers that are numbers, such as -999."""
        numbers = (parse_number(marker)[0] for marker in sorted(self.markers))
        return [number for number in numbers if not np.isnan(number)]

    def mask_missing_text(self, cells: Cells) -> Cells:
        """Mask the normalised text that counts as missing in a column of numbers or times."""
        # No default marker ends in a digit, and that test is far cheaper than the full one.
        missing = [
            isinstance(value, str) and not value[-1:].isdigit() and is_missing_among_values(value)
            for value in cells.present().tolist()
        ]
        return mask_markers(cells.mask(np.array(missing, bool)), self.markers)

    def mask_missing_numbers(self, cells: Cells) -> Cells:
        """Mask the numbers that equal a marker, so that the marker `-999` also covers `-999.0`."""
        if not self.markers or cells.values.dtype.kind not in "iuf":
            return cells
        return cells.mask(np.isin(cells.present(), self.numeric_markers))


def mask_markers(cells: Cells, markers: Collection[str]) -> Cells:
    """Mask the values whose text form, in lower case, is one of the markers."""
    if not markers:
        return cells
    return cells.mask(np.array([text_form(v).lower() in markers for v in cells.present()], bool))
