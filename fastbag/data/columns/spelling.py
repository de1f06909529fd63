"""Which differences between two pieces of text do not count."""

import re
import unicodedata
from typing import Any

import numpy as np

PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"
MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"))
# In a text column these may be real levels: a word, a spreadsheet's error, or lone punctuation.
_MISSING_VALUE = re.compile(r"none|#[a-z/0]+[!?]|[\W_]+")
_QUOTED = re.compile(
    r"'(.*)'|=\"(.*)\"", re.DOTALL
)  # As Weka writes, and as Excel is told to keep.


def tidy(text: str) -> str:
    """Remove padding and quotes, and give each accented letter one spelling."""
    text = text.strip(PADDING)
    if text[-1:] in ("'", '"') and (quoted := _QUOTED.fullmatch(text)):
        text = (quoted[1] or quoted[2] or "").strip(PADDING)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """Return what stays the same across letter case, padding and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())


def is_no_value(text: str) -> bool:
    """Return whether a tidy cell is missing, if it stands among numbers or times."""
    lower = text.lower()
    return lower in MISSING or bool(_MISSING_VALUE.fullmatch(lower))


def name_of(value: Any) -> str:
    """Name a level or a label so that 3 and 3.0 are one: a gap turns integers into floats."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
