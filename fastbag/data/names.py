"""Match column names, allowing for differences of letter case, spacing and Unicode form."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fastbag.data.columns.normalisation import caseless
from fastbag.kernels.layout import Array
from fastbag.text import join_names

_MAX_NAMES_LISTED = 12
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id([\W_].*)?)|.*[a-z]I[dD]")
_MIN_IDS, _MIN_DISTINCT_SHARE = 20, 0.9


def positional_name(position: int) -> str:
    """Return the name of a column in a file that has no header."""
    return f"column_{position}"


def is_positional(name: str) -> bool:
    """Return whether a name only states a position, as `column_3` and `3` do."""
    return name_key(name).isdecimal()


def is_numeric_id(name: str, values: Array) -> bool:
    """Return whether a column holds mostly distinct integers and is named like an id.

    Such names are `id`, `order_id` and `userId`. The values alone could not tell an id from a
    measurement or a count of days.
    """
    if not _ID_NAME.fullmatch(name) or len(ids := values[values == values]) < _MIN_IDS:
        return False
    return not (ids % 1).any() and len(np.unique(ids)) >= _MIN_DISTINCT_SHARE * len(ids)


def name_key(name: str) -> str:
    """Return the key by which names match inexactly. A file's `column_3` matches a frame's `3`."""
    return re.sub("^column_(?=[0-9]+$)", "", caseless(name))


def label_key(label: str) -> str:
    """Return the key under which class labels such as "Yes" and "yes." are spelled alike."""
    return caseless(label).rstrip(".")


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the position in `names` of each wanted name, or None if it is absent.

    A name without an exact match takes the unmatched name with the same `name_key`, provided that
    there is only one.
    """
    exact = {name: position for position, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    unmatched, wanted_set = defaultdict(list), set(wanted)
    for position, name in enumerate(names):
        if name not in wanted_set:
            unmatched[name_key(name)].append(position)
    unique = {key: positions[0] for key, positions in unmatched.items() if len(positions) == 1}
    return [exact[name] if name in exact else unique.pop(name_key(name), None) for name in wanted]


def no_column_error(wanted: str, names: Sequence[str], source: str) -> ValueError:
    """Return the error for an unknown column, which suggests a similar name or lists the names."""
    similar = [name for name in names if name_key(name) == name_key(wanted)]
    similar = similar or difflib.get_close_matches(wanted, names, n=1)
    listing = join_names(names, _MAX_NAMES_LISTED)
    full_stop = "." if len(names) <= _MAX_NAMES_LISTED else ""
    hint = f'Did you mean "{similar[0]}"?' if similar else f"Its columns are: {listing}{full_stop}"
    return ValueError(f'No column "{wanted}" in {source}. {hint}')


def find_column(wanted: str, names: Sequence[str], source: str) -> str:
    """Return the column that a command-line option gives by name, in any case, or by position."""
    [position] = match_names([wanted], names)
    if position is not None:
        return names[position]
    if not wanted.removeprefix("-").isdecimal():
        raise no_column_error(wanted, names, source)
    if not -len(names) <= int(wanted) < len(names):
        raise ValueError(f"No column {wanted} in {source}: positions are 0 to {len(names) - 1}.")
    return names[int(wanted)]


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> list[str]:
    """Return the columns of a repeated or comma-separated option. An exact name is not split."""
    parts = [part for text in wanted for part in ([text] if text in names else text.split(","))]
    return [find_column(part.strip(), names, source) for part in parts]
