"""What `Schema.encode` does to typed columns, as ONNX operators."""

from collections.abc import Sequence

import numpy as np

from fastbag.data.columns.column import DURATION, ID, NANOSECONDS, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.zones import DAY, offset_table
from fastbag.data.derived import CYCLES, N_FOLDS, Derived, Phase
from fastbag.data.schema import Schema
from fastbag.export.onnx_graph import Graph
from fastbag.export.onnx_levels import NO_LEVEL, level_codes

_INTEGERS = np.iinfo(np.int64)  # The least is NumPy's NaT, and means missing.


def input_names(schema: Schema) -> tuple[str, ...]:
    return schema.labels or ("X",)


def encode(graph: Graph, schema: Schema) -> str:
    """Add the inputs, and return the matrix that the trees split."""
    hints = Hints(missing=schema.missing)
    if schema.labels is None:
        return _from_array(graph, schema, hints.numbers)
    if "" in schema.labels:
        raise ValueError("ONNX names each input after its column, but one column has no name.")
    needed = [at for at in range(schema.n_columns) if at not in schema.ids] or [0]
    inputs = {at: _from_column(graph, schema.labels[at], schema.column(at), hints) for at in needed}
    # No tree splits an id column, so any other can fill its place in the matrix.
    features = [inputs.get(position, inputs[needed[0]]) for position in range(schema.n_columns)]
    derived = [
        _derive(graph, c, features[c.source], schema.column(c.source)) for c in schema.derived
    ]
    return graph("Concat", *features, *derived, axis=1)


def _from_array(graph: Graph, schema: Schema, markers: Sequence[float]) -> str:
    if any(column.kind in (TEXT, ID, TIME, DURATION) for column in schema.columns.values()):
        raise ValueError("One ONNX input cannot hold numbers with text or times. Fit on a frame.")
    offsets = np.zeros(schema.n_columns)
    offsets[list(schema.columns)] = [column.offset for column in schema.columns.values()]
    X = _without(graph, graph.input("X", np.float64, schema.n_columns), markers)
    return graph("Sub", X, offsets) if offsets.any() else X


def _from_column(graph: Graph, name: str, column: Column, hints: Hints) -> str:
    if column.kind == ID:  # The model has no other column, and needs it only to count the rows.
        return graph.as_doubles(
            graph("Equal", graph.input(name, object, 1), np.array([""], object))
        )
    if column.kind == TEXT:
        codes = level_codes(graph, graph.input(name, object, 1), column, hints)
        return _without(graph, graph.as_doubles(codes), [NO_LEVEL])
    if not column.changes_numbers:
        return _without(graph, graph.input(name, np.float64, 1), hints.numbers)
    if not _INTEGERS.min <= column.offset <= _INTEGERS.max:
        raise ValueError(f"Column {name!r} holds integers that are too large for ONNX's int64.")
    cells, missing = graph.input(name, np.int64, 1), [_INTEGERS.min]
    if column.kind == NUMBER:
        floats = graph.as_doubles(graph("Sub", cells, column.offset))
        missing += [int(marker) for marker in hints.numbers if marker.is_integer()]
    else:
        nanoseconds = graph("Mod", cells, int(NANOSECONDS))
        seconds = graph("Div", graph("Sub", cells, nanoseconds), int(NANOSECONDS))
        floats = graph("Mul", graph.as_doubles(graph("Sub", seconds, column.offset)), NANOSECONDS)
        floats = graph("Add", floats, graph.as_doubles(nanoseconds))
    for marker in missing:
        floats = graph("Where", graph("Equal", cells, marker), np.nan, floats)
    return floats


def _without(graph: Graph, floats: str, markers: Sequence[float]) -> str:
    for marker in markers:
        floats = graph("Where", graph("Equal", floats, float(marker)), np.nan, floats)
    return floats


def _local_shifts(graph: Graph, cells: str, column: Column) -> str:
    """Find each time's offset from UTC by bisection, among all that int64 nanoseconds can meet."""
    n_days = _INTEGERS.max // int(NANOSECONDS) // DAY + 1
    starts, offsets = offset_table(column.zone, np.arange(-n_days, n_days))
    changes = np.append(True, np.diff(offsets) != 0)
    starts, offsets = (starts[changes] - column.offset).astype(np.float64), offsets[changes]
    n_steps = len(starts).bit_length()
    starts = np.pad(starts, (0, 2**n_steps - len(starts)), constant_values=np.inf)
    seconds, at = graph("Div", cells, NANOSECONDS), graph("Expand", 0, graph("Shape", cells))
    for step in reversed(range(n_steps)):
        later = graph("Add", at, 2**step)
        has_begun = graph("GreaterOrEqual", seconds, graph("Gather", starts, later))
        at = graph("Where", has_begun, later, at)
    return graph("Gather", offsets.astype(np.float64), at)


def _derive(graph: Graph, derived: Derived, cells: str, column: Column) -> str:
    if not isinstance(derived, Phase):
        levels = graph("Where", graph("IsNaN", cells), float(NO_LEVEL), cells)
        return graph("Gather", derived.table[N_FOLDS], graph.as_integers(levels))
    length, start, unit = CYCLES[derived.cycle]
    seconds = graph(
        "Add", graph("Div", cells, NANOSECONDS), float((column.offset - start) % length)
    )
    if column.zone:
        seconds = graph("Add", seconds, _local_shifts(graph, cells, column))
    signed = graph("Mod", seconds, float(length), fmod=1)
    phase = graph("Where", graph("Less", signed, 0.0), graph("Add", signed, float(length)), signed)
    return graph("Div", phase, float(unit))
