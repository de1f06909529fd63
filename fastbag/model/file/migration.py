"""Bring the contents of an earlier format up to today's."""

from typing import Any

import numpy as np

from fastbag.model.file.container import Contents
from fastbag.model.file.texts import TextWriter
from fastbag.model.listed import MAX_TABLED_CLASSES


def migrated(contents: Contents) -> Contents:
    steps = _from_format_1, _from_format_2, _from_format_3, _from_format_4, _from_format_5
    for step in steps[contents.format - 1 :]:
        contents = step(contents)
    return contents


def _from_format_1(contents: Contents) -> Contents:
    """It had its texts in the description, no conventions, and matched levels by the letter."""
    old, texts = contents.description, TextWriter()

    def column(stored: dict[str, Any]) -> dict[str, Any]:
        return stored | {"levels": texts.add(stored["levels"]), "literal": True}

    description = old | {
        "names": None if old["names"] is None else texts.add(old["names"]),
        "named": old["names"] is not None,
        "missing": [],
        "columns": [[position, column(stored)] for position, stored in old["columns"]],
    }
    return Contents(2, description, contents.arrays | texts.arrays())


def _from_format_2(contents: Contents) -> Contents:
    """It had a share of every class in every node."""
    arrays = dict(contents.arrays)
    values = arrays.get("forest/values", np.empty((0, 0)))
    if contents.description["classes"] and values.shape[1] > MAX_TABLED_CLASSES:
        arrays["forest/values"] = np.empty((len(values), 0))
        arrays["forest/lengths"] = np.count_nonzero(values, axis=1)
        arrays["forest/channels"] = np.nonzero(values)[1]
        arrays["forest/shares"] = values[values != 0]
    return Contents(3, contents.description, arrays)


def _from_format_3(contents: Contents) -> Contents:
    return Contents(4, contents.description | {"derived": [], "search": {}}, contents.arrays)


def _from_format_4(contents: Contents) -> Contents:
    return Contents(5, contents.description | {"float32": False}, contents.arrays)


def _from_format_5(contents: Contents) -> Contents:
    """All that format 6 adds is optional."""
    return contents._replace(format=6)
