"""Find levels in ONNX: by the letter, then without outer spaces, then in any letter case."""

import math
import re
import unicodedata
from typing import Any

import numpy as np

from fastbag.data.columns.column import TIME, Column
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.spelling import tidy
from fastbag.data.columns.text import find_alike, is_gap
from fastbag.export.onnx_graph import ML, Graph

NO_LEVEL = -1  # As an index, it picks the mean of the missing level.
_ISO = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+)(.*))?")


def level_codes(graph: Graph, cells: str, column: Column, hints: Hints) -> str:
    """Return the int64 code of each of some (rows, 1) cells."""
    codes = _look_up(graph, cells, _iso_spellings(column) | column.index.exact)
    if column.literal:
        return codes
    # Neither operator keeps its shape if no cell has any text, so one more cell is added.
    cells = graph("Concat", np.array([["x"]], object), cells, axis=0)
    bare = graph("Reshape", graph("StringSplit", cells, maxsplit=0, n_results=2), [-1])
    lower = graph("StringNormalizer", bare, case_change_action="LOWER", locale="C")
    for texts, table in zip((bare, lower), _looser_tables(column, hints), strict=True):
        if table:
            found = graph("Slice", _look_up(graph, texts, table), [1], [np.iinfo(np.int64).max])
            is_new = graph("Equal", codes, NO_LEVEL)
            codes = graph("Where", is_new, graph("Unsqueeze", found, [1]), codes)
    return codes


def _iso_spellings(column: Column) -> dict[str, int]:
    """Return the usual ways to write levels that are times: with a T or a space, or as a date."""
    table: dict[str, int] = {}
    for code, level in enumerate(column.levels if column.level_kind == TIME else ()):
        if found := _ISO.fullmatch(level):
            day, clock, offset = found[1], found[2] or "00:00:00", found[3] or ""
            table |= {f"{day}{mark}{clock}{offset}": code for mark in " T"}
            table |= {day: code} if clock == "00:00:00" else {}
    return table


def _look_up(graph: Graph, texts: str, table: dict[str, int]) -> str:
    pairs: Any = {"keys_strings": list(table), "values_int64s": list(table.values())}
    return graph("LabelEncoder", texts, domain=ML, default_int64=NO_LEVEL, **pairs)


def _looser_tables(column: Column, hints: Hints) -> tuple[dict[str, int], dict[str, int]]:
    """Return the codes of the spellings whose case matters, and of the others in lower case."""
    spellings = [text for level in column.levels for text in _spellings(tidy(level))]
    cased = (
        form for text in spellings for form in (text, text.lower(), text.upper(), text.title())
    )
    keys = [key for key in dict.fromkeys(map(_lower, cased)) if not is_gap(key, hints)]
    loose = {key: code for key in keys if (code := column.index.in_any_case(key)) is not None}
    found = {text: find_alike(text, column, hints)[0] for text in spellings}
    strict = {
        text: int(code)
        for text, code in found.items()
        if not math.isnan(code) and code != loose.get(_lower(text))
    }
    return strict, loose


def _spellings(level: str) -> list[str]:
    is_whole = level.removeprefix("-").isdecimal()
    return [level, f"{level}.0" if is_whole else unicodedata.normalize("NFD", level)]


def _lower(text: str) -> str:
    """As the C locale does it, which is the only one on every machine: in ASCII alone."""
    return text.encode().lower().decode()
