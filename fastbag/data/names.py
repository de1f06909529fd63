"""Find a column by its name or label."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fastbag.data.columns.spelling import folded
from fastbag.kernels.layout import Array
from fastbag.text import listed

_NAMES_LISTED = 12
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id([\W_].*)?)|.*[a-z]I[dD]")
_FEWEST_IDS, _DISTINCT_IDS = 20, 0.9


def positional_name(position: int) -> str:
    return f"column_{position}"


def is_positional(name: str) -> bool:
    return name_key(name).isdecimal()


def is_numeric_id(name: str, values: Array) -> bool:
    """Return whether a column of numbers is an id: named as one, whole, and hardly repeating.

    Without the name, it could not be told from a measurement or a count of days.
    """
    if not _ID_NAME.fullmatch(name) or len(known := values[values == values]) < _FEWEST_IDS:
        return False
    return not (known % 1).any() and len(np.unique(known)) >= _DISTINCT_IDS * len(known)


def name_key(name: str) -> str:
    """Return what a name shares with its other spellings. A file's column_3 is a frame's 3."""
    return re.sub("^column_(?=[0-9]+$)", "", folded(name))


def match_names(wanted: Sequence[str], given: Sequence[str]) -> list[int | None]:
    """Return where each wanted name is given: exactly, or as the one spare name spelled alike."""
    exact = {name: position for position, name in enumerate(given)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    alike, taken = defaultdict(list), set(wanted)
    for position, name in enumerate(given):
        if name not in taken:
            alike[name_key(name)].append(position)
    only = {key: positions[0] for key, positions in alike.items() if len(positions) == 1}
    return [exact[name] if name in exact else only.pop(name_key(name), None) for name in wanted]


def no_column(wanted: str, names: Sequence[str], source: str) -> ValueError:
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    close = alike or difflib.get_close_matches(wanted, names, 1)
    known = listed(names, _NAMES_LISTED) + "." * (len(names) <= _NAMES_LISTED)
    hint = f'Did you mean "{close[0]}"?' if close else f"Its columns are: {known}"
    return ValueError(f'No column "{wanted}" in {source}. {hint}')


def find_column(wanted: str, names: Sequence[str], source: str) -> str:
    """Return the column that an option names, in any letter case, or gives by position."""
    [position] = match_names([wanted], names)
    if position is not None:
        return names[position]
    if not wanted.removeprefix("-").isdecimal():
        raise no_column(wanted, names, source)
    if not -len(names) <= int(wanted) < len(names):
        raise ValueError(f"No column {wanted} in {source}: positions are 0 to {len(names) - 1}.")
    return names[int(wanted)]


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> list[str]:
    """Resolve repeated and comma-separated options. A name that holds a comma is taken whole."""
    parts = [part for text in wanted for part in ([text] if text in names else text.split(","))]
    return [find_column(part.strip(), names, source) for part in parts]
