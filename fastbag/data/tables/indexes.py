"""Find the columns that are no part of a table: row numbers, row names and empty margins.

Row numbers would leak the target of a sorted table.
"""

import re
from collections.abc import Callable

import polars as pl

from fastbag.data.tables.table import TableFile

# What pandas and R call an index once it has been read back as a column and saved again.
_ALWAYS_INDEX = re.compile(r"Unnamed: [0-9.]+|__index_level_[0-9]+__|row[._]?names|\.\.\.1")
_MAYBE_INDEX = re.compile(r"index|level_0")
_INDEX_AFTER_ANOTHER = re.compile(r"X(\.[0-9]+)?")
_LEAST_NUMBERED_ROWS = 10  # Fewer may count up by chance.


def columns_around(table: TableFile, column: Callable[[str], pl.Series]) -> dict[str, str]:
    """Return each column to leave out, with what to say of it."""
    around = {name: f'left out the index "{name}"' for name in table.index}
    without_names = table.unnamed if table.has_header else table.names
    margins = [name for name in without_names if _is_empty(column(name))]
    for name in reversed(table.names):
        if name not in margins:
            break
        around[name] = ""
    around |= dict.fromkeys(margins if table.has_header else (), "")
    leading = [name for name in table.names if name not in around]
    for count, name in enumerate(leading[:-2]):  # A feature and a target must be left.
        if name in table.unnamed:
            first = "the first column" if name == table.names[0] else name
            around[name] = f"left out {first}, which has no name"
        elif _is_index(name, column(name), table.has_header, after_another=count > 0):
            around[name] = f'left out the row numbers in "{name}"'
        else:
            break
    return around


def _is_empty(cells: pl.Series) -> bool:
    return (cells.str.strip_chars() == "").all()


def _is_index(name: str, cells: pl.Series, named: bool, after_another: bool) -> bool:
    if _ALWAYS_INDEX.fullmatch(name):
        return True
    likely = _MAYBE_INDEX.fullmatch(name) or (
        after_another and _INDEX_AFTER_ANOTHER.fullmatch(name)
    )
    if not (likely if named else not after_another):
        return False
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().cast(pl.Int64, strict=False)
    if not cells.dtype.is_integer() or cells.null_count() or cells.n_unique() < len(cells):
        return False
    numbers = cells.to_numpy()
    counts_rows = numbers.min() in (0, 1) and numbers.max() - numbers.min() == len(numbers) - 1
    return bool(named or (counts_rows and len(numbers) >= _LEAST_NUMBERED_ROWS))
