"""Reproduce `Schema.encode` with ONNX operators, for columns that already have their types."""

from collections.abc import Sequence

import numpy as np

from fastbag.data.columns.column import DURATION, ID, NANOSECONDS, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.zones import DAY, offset_table
from fastbag.data.derived import CYCLES, N_FOLDS, CalendarPhase, ColumnDifference, DerivedColumn
from fastbag.data.schema import Schema
from fastbag.export.onnx_graph import Graph
from fastbag.export.onnx_levels import NO_LEVEL, level_codes

_INT64 = np.iinfo(np.int64)  # Its minimum is NumPy's NaT, and marks a missing value.


def encode(graph: Graph, schema: Schema) -> str:
    """Add the graph's inputs, and return the encoded (n_rows, n_features) matrix.

    Each named column is an input. A model that was fitted on an array has the one input "X".

    An ID column gets no input, unless all columns are IDs. No tree splits on it, so a copy of
    another column fills its position in the matrix.
    """
    options = ParseOptions(missing=schema.missing)
    if schema.labels is None:
        X = _encode_array(graph, schema, options.numeric_markers)
        used = {at for d in schema.differences().values() for at in (d.source, d.other)}
        columns = {at: graph("Gather", X, [at], axis=1) for at in sorted(used)}
        return graph(
            "Concat", X, *(_derive(graph, schema, d, columns) for d in schema.derived), axis=1
        )
    if "" in schema.labels:
        raise ValueError("ONNX names each input after its column, but one column has no name.")
    needed = [i for i in range(schema.n_columns) if i not in schema.id_columns] or [0]
    inputs = {i: _encode_column(graph, schema.labels[i], schema.column(i), options) for i in needed}
    columns = {i: inputs.get(i, inputs[needed[0]]) for i in range(schema.n_columns)}
    derived = [_derive(graph, schema, feature, columns) for feature in schema.derived]
    return graph("Concat", *columns.values(), *derived, axis=1)


def _encode_array(graph: Graph, schema: Schema, markers: Sequence[float]) -> str:
    """Add one float64 input for all columns, and return it encoded."""
    if any(column.kind in (TEXT, ID, TIME, DURATION) for column in schema.columns.values()):
        raise ValueError("One ONNX input cannot hold numbers with text or times. Fit on a frame.")
    offsets = np.zeros(schema.n_columns)
    offsets[list(schema.columns)] = [column.offset for column in schema.columns.values()]
    X = _markers_to_nan(graph, graph.input("X", np.float64, schema.n_columns), markers)
    return graph("Sub", X, offsets) if offsets.any() else X


def _encode_column(graph: Graph, name: str, column: Column, options: ParseOptions) -> str:
    """Add the input of one column, and return it encoded as (n_rows, 1) float64.

    Times and durations are given as int64 nanoseconds, and large integers as int64. Their offset is
    subtracted before the cast to float64, which would otherwise lose their last digits.
    """
    if column.kind == ID:  # The model has no other column, and needs this one to count the rows.
        is_empty = graph("Equal", graph.input(name, object, 1), np.array([""], object))
        return graph.as_float64(is_empty)
    if column.kind == TEXT:
        codes = level_codes(graph, graph.input(name, object, 1), column, options)
        return _markers_to_nan(graph, graph.as_float64(codes), [NO_LEVEL])
    if not column.changes_numbers:
        return _markers_to_nan(graph, graph.input(name, np.float64, 1), options.numeric_markers)
    if not _INT64.min <= column.offset <= _INT64.max:
        raise ValueError(f"Column {name!r} holds integers that are too large for ONNX's int64.")
    cells, markers = graph.input(name, np.int64, 1), [_INT64.min]
    if column.kind == NUMBER:
        floats = graph.as_float64(graph("Sub", cells, column.offset))
        markers += [int(marker) for marker in options.numeric_markers if marker.is_integer()]
    else:
        nanoseconds = graph("Mod", cells, int(NANOSECONDS))
        seconds = graph("Div", graph("Sub", cells, nanoseconds), int(NANOSECONDS))
        floats = graph("Mul", graph.as_float64(graph("Sub", seconds, column.offset)), NANOSECONDS)
        floats = graph("Add", floats, graph.as_float64(nanoseconds))
    for marker in markers:
        floats = graph("Where", graph("Equal", cells, marker), np.nan, floats)
    return floats


def _markers_to_nan(graph: Graph, floats: str, markers: Sequence[float]) -> str:
    """Replace the numbers that mark a missing value by NaN."""
    for marker in markers:
        floats = graph("Where", graph("Equal", floats, float(marker)), np.nan, floats)
    return floats


def _utc_offsets(graph: Graph, cells: str, column: Column) -> str:
    """Return the UTC offset of each encoded time in the column's zone, in seconds.

    The graph holds every change of offset within the range of int64 nanoseconds, and finds each
    time among those by an unrolled binary search.
    """
    n_days = _INT64.max // int(NANOSECONDS) // DAY + 1
    starts, offsets = offset_table(column.zone, np.arange(-n_days, n_days))
    is_change = np.append(True, np.diff(offsets) != 0)
    starts, offsets = (starts[is_change] - column.offset).astype(np.float64), offsets[is_change]
    n_steps = len(starts).bit_length()
    starts = np.pad(starts, (0, 2**n_steps - len(starts)), constant_values=np.inf)
    seconds, index = graph("Div", cells, NANOSECONDS), graph("Expand", 0, graph("Shape", cells))
    for step in reversed(range(n_steps)):
        candidate = graph("Add", index, 2**step)
        has_begun = graph("GreaterOrEqual", seconds, graph("Gather", starts, candidate))
        index = graph("Where", has_begun, candidate, index)
    return graph("Gather", offsets.astype(np.float64), index)


def _derive(graph: Graph, schema: Schema, derived: DerivedColumn, columns: dict[int, str]) -> str:
    """Compute a derived feature from the encoded columns, which are given by position."""
    cells, column = columns[derived.source], schema.column(derived.source)
    if isinstance(derived, ColumnDifference):
        return graph("Sub", cells, graph("Mul", columns[derived.other], derived.factor))
    if not isinstance(derived, CalendarPhase):
        codes = graph("Where", graph("IsNaN", cells), float(NO_LEVEL), cells)
        return graph("Gather", derived.table[N_FOLDS], graph.as_int64(codes))
    length, start, unit = CYCLES[derived.cycle]
    shift = float((column.offset - start) % length)
    seconds = graph("Add", graph("Div", cells, NANOSECONDS), shift)
    if column.zone:
        seconds = graph("Add", seconds, _utc_offsets(graph, cells, column))
    signed = graph("Mod", seconds, float(length), fmod=1)  # It has the sign of `seconds`.
    phase = graph("Where", graph("Less", signed, 0.0), graph("Add", signed, float(length)), signed)
    return graph("Div", phase, float(unit))
