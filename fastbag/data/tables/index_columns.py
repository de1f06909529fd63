"""Find the columns that are not data: row numbers, row names and empty margins.

As a feature, row numbers would leak the target of a sorted table.
"""

import re
from collections.abc import Callable
from itertools import takewhile

import polars as pl

from fastbag.data.tables.table import TableFile

# What pandas and R call an index once it has been read back as a column and saved again.
_ALWAYS_INDEX = re.compile(r"Unnamed: [0-9.]+|__index_level_[0-9]+__|row[._]?names|\.\.\.1")
_MAYBE_INDEX = re.compile(r"index|level_0")
_MAYBE_LATER_INDEX = re.compile(r"X(\.[0-9]+)?")  # Only after another index.
_MIN_NUMBERED_ROWS = 10  # Fewer may count up by chance.


def find_non_data_columns(table: TableFile, cells: Callable[[str], pl.Series]) -> dict[str, str]:
    """Return the columns to leave out, each with a note for the user, or with "" if it is empty.

    `cells` returns a column by name. Without a header, an empty column may be a feature whose
    cells are all missing, so only those at the right edge are left out.
    """
    notes = {name: f'left out the index "{name}"' for name in table.index_columns}
    nameless = table.unnamed if table.has_header else table.names
    empty = [name for name in nameless if (cells(name).str.strip_chars() == "").all()]
    margins = empty if table.has_header else takewhile(empty.__contains__, reversed(table.names))
    notes |= dict.fromkeys(margins, "")
    remaining = [name for name in table.names if name not in notes]
    for position, name in enumerate(remaining[:-2]):  # A feature and a target must be left.
        if name in table.unnamed:
            column = "the first column" if name == table.names[0] else name
            notes[name] = f"left out {column}, which has no name"
        elif _is_index(name, cells(name), table.has_header, is_first=position == 0):
            notes[name] = f'left out the row numbers in "{name}"'
        else:
            break
    return notes


def _is_index(name: str, cells: pl.Series, has_header: bool, is_first: bool) -> bool:
    """Return whether a leading column is an index.

    Some names settle it, and others need distinct integers below them. Without a header, it must
    be the first column and hold the numbers of the rows, from 0 or 1 and in any order.
    """
    if _ALWAYS_INDEX.fullmatch(name):
        return True
    has_name = _MAYBE_INDEX.fullmatch(name) or (not is_first and _MAYBE_LATER_INDEX.fullmatch(name))
    if not (has_name if has_header else is_first):
        return False
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().cast(pl.Int64, strict=False)
    if not cells.dtype.is_integer() or cells.null_count() or cells.n_unique() < len(cells):
        return False
    numbers = cells.to_numpy()
    counts_rows = numbers.min() in (0, 1) and numbers.max() - numbers.min() == len(numbers) - 1
    return bool(has_header or (counts_rows and len(numbers) >= _MIN_NUMBERED_ROWS))
