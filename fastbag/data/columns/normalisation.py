"""Normalise text, so that differences of padding, quoting, case or Unicode form do not count."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells, object_array

# White space, control characters that pad or end old files, and invisible Unicode characters.
PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"
NA_MARKERS = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"))
_MARKER_AMONG_VALUES = re.compile(r"none|#[a-z/0]+[!?]|[\W_]+")
_QUOTED = re.compile(r"'(.*)'|=\"(.*)\"", re.DOTALL)
_PADDING_OR_QUOTE = re.compile(f"[{PADDING}'\"]")


def normalise(text: str) -> str:
    """Strip padding and quotes, and compose accented letters (Unicode form NFC).

    The quotes are those of `'text'`, as Weka writes it, and of `="007"`, which makes Excel keep a
    cell as text.
    """
    text = text.strip(PADDING)
    if text[-1:] in ("'", '"') and (quoted := _QUOTED.fullmatch(text)):
        text = (quoted[1] or quoted[2] or "").strip(PADDING)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def normalise_cells(cells: Cells) -> Cells:
    """Dictionary-encode a column and normalise its text. Other values are left as they are."""
    cells = cells.dictionary_encode()
    values = cells.present().tolist()
    with suppress(TypeError):  # Raised unless all values are text.
        if not _PADDING_OR_QUOTE.search(text := "|".join(values)) and text.isascii():
            return cells
    normalised = [normalise(value) if isinstance(value, str) else value for value in values]
    return cells.with_values(object_array(normalised))


def caseless(text: str) -> str:
    """Return a key for comparing text regardless of case, spacing and Unicode form (NFKC)."""
    return " ".join(unicodedata.normalize("NFKC", normalise(text)).casefold().split())


def is_missing_among_values(text: str) -> bool:
    """Return whether normalised text counts as missing in a column of numbers or times.

    Beyond the default markers, that covers `None`, spreadsheet errors such as `#DIV/0!`, and
    punctuation such as `-`. In a text column those may be real levels.
    """
    lower = text.lower()
    return lower in NA_MARKERS or bool(_MARKER_AMONG_VALUES.fullmatch(lower))


def text_form(value: Any) -> str:
    """Return a level or a label as text.

    Both 3 and 3.0 give "3", because one missing value turns a column of integers into floats.
    """
    is_integer = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_integer else value)
