"""Bring the contents of an earlier format up to today's."""

from typing import Any

from fastbag.model.file.container import Contents
from fastbag.model.file.texts import TextWriter


def migrated(contents: Contents) -> Contents:
    return _from_format_1(contents) if contents.format == 1 else contents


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
