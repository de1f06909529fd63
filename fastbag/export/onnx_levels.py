"""Map text to the level codes of a categorical column, with ONNX operators.

As in the model's own encoding, a cell is first matched exactly, then without surrounding spaces,
and then regardless of case.
"""

import math
import re
import unicodedata
from typing import Any

import numpy as np

from fastbag.data.columns.column import TIME, Column
from fastbag.data.columns.normalisation import normalise
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.text import find_inexact, is_missing_marker
from fastbag.export.onnx_graph import ML_DOMAIN, Graph

NO_LEVEL = -1  # As an index into target means, it selects the last: that of missing and new levels.
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+)(.*))?")
_CodeTable = dict[str, int]


def level_codes(graph: Graph, cells: str, column: Column, options: ParseOptions) -> str:
    """Return the int64 code of each cell of an (n_rows, 1) tensor, or `NO_LEVEL` if it has none.

    `StringSplit` strips the spaces and `StringNormalizer` changes the case. Neither keeps its shape
    if all cells are empty, so a dummy cell is put in front and sliced off again.
    """
    codes = _look_up(graph, cells, _iso_time_codes(column) | column.index.exact)
    if column.is_legacy:
        return codes
    cells = graph("Concat", np.array([["x"]], object), cells, axis=0)
    stripped = graph("Reshape", graph("StringSplit", cells, maxsplit=0, n_results=2), [-1])
    lowered = graph("StringNormalizer", stripped, case_change_action="LOWER", locale="C")
    for texts, table in zip((stripped, lowered), _fallback_tables(column, options), strict=True):
        if table:
            fallback = graph("Slice", _look_up(graph, texts, table), [1], [np.iinfo(np.int64).max])
            is_unmatched = graph("Equal", codes, NO_LEVEL)
            codes = graph("Where", is_unmatched, graph("Unsqueeze", fallback, [1]), codes)
    return codes


def _iso_time_codes(column: Column) -> _CodeTable:
    """Return the codes of the usual ISO 8601 forms of levels that are times.

    A time may have a "T" or a space after its date, and midnight may be the date alone.
    """
    table: _CodeTable = {}
    for code, level in enumerate(column.levels):
        if column.level_kind == TIME and (match := _ISO_TIME.fullmatch(level)):
            date, time, offset = match[1], match[2] or "00:00:00", match[3] or ""
            table[f"{date} {time}{offset}"] = table[f"{date}T{time}{offset}"] = code
            if time == "00:00:00":
                table[date] = code
    return table


def _look_up(graph: Graph, texts: str, table: _CodeTable) -> str:
    pairs: Any = {"keys_strings": list(table), "values_int64s": list(table.values())}
    return graph("LabelEncoder", texts, domain=ML_DOMAIN, default_int64=NO_LEVEL, **pairs)


def _fallback_tables(column: Column, options: ParseOptions) -> tuple[_CodeTable, _CodeTable]:
    """Return the lookup tables for stripped text and for stripped lower-case text.

    The first holds only the forms for which the second would give the wrong code, or none.
    """
    forms = [form for level in column.levels for form in _text_forms(normalise(level))]
    cases = (case for form in forms for case in (form, form.lower(), form.upper(), form.title()))
    lowered = dict.fromkeys(map(_ascii_lower, cases))
    keys = [key for key in lowered if not is_missing_marker(key, options)]
    any_case = {key: code for key in keys if (code := column.index.find_caseless(key)) is not None}
    case_sensitive = {}
    for form in forms:
        form_code = find_inexact(form, column, options)[0]
        if not math.isnan(form_code) and form_code != any_case.get(_ascii_lower(form)):
            case_sensitive[form] = int(form_code)
    return case_sensitive, any_case


def _text_forms(level: str) -> list[str]:
    """Return a level and one variant: "3.0" for an integer, or else its decomposed Unicode form."""
    is_integer = level.removeprefix("-").isdecimal()
    return [level, f"{level}.0" if is_integer else unicodedata.normalize("NFD", level)]


def _ascii_lower(text: str) -> str:
    """Lower only the ASCII letters, as the C locale does. No other locale is on every machine."""
    return text.encode().lower().decode()
