"""`fastbag info`: describe a saved model."""

import json
import textwrap
from typing import Any

import numpy as np

from fastbag.cli.options import InfoOptions
from fastbag.cli.printing import Printer, without_nan
from fastbag.data.columns.column import EMPTY, ID, TEXT, TIME, Column
from fastbag.model.boosted import BoostedMembers
from fastbag.model.file.container import read_container, reporting_damage
from fastbag.model.file.reading import from_contents
from fastbag.model.fitted import FittedModel
from fastbag.reports.tables import score_tables
from fastbag.text import (
    TableColumn,
    counted,
    format_share,
    format_values,
    join_names,
    quoted,
    truncate,
)

_MAX_COLUMNS, _MAX_DERIVED, _MAX_CELL_LENGTH, _LINE_LENGTH = 100, 12, 60, 100
_FORMATS = {",": "decimal comma", "dmy": "day first", "mdy": "month first"}
_UNUSED = {ID: "id, left out", EMPTY: "empty, left out"}
Info = dict[str, Any]


def run(options: InfoOptions) -> None:
    contents = read_container(options.model)
    model = from_contents(contents, options.model)
    with reporting_damage(options.model):
        info = {
            "estimator": str(contents.description["kind"]),
            "version": contents.description.get("release"),
            "format": contents.format,
            "bytes": options.model.stat().st_size,
            "settings": {k: _plain(v) for k, v in contents.description["params"].items()},
        } | _describe(model)
    if options.as_json:
        print(json.dumps(without_nan(info), default=str))
    else:
        _print(Printer(), info, model)


def _plain(value: Any) -> Any:
    """Return a stored parameter, without the wrappers that the file puts around dicts and trees."""
    if isinstance(value, dict):
        items = value["pairs"] if "pairs" in value else value["tree"].items()
        return {key: _plain(item) for key, item in items}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _describe(model: FittedModel) -> Info:
    schema, outputs, validation = model.schema, model.outputs, model.validation
    parts = [
        {
            "method": "bagged boosting" if isinstance(members, BoostedMembers) else "forest",
            "weight": weight,
            "trees": len(members.trees),
            "nodes": members.n_nodes,
            "depth": int(members.trees.depths.max()),
        }
        for members, weight, _ in model.components("info")
    ]
    classes = [labels.tolist() for labels in outputs.classes]
    return {
        "task": "classification" if classes else "regression",
        "targets": list(outputs.names),
        "classes": classes[0] if len(classes) == 1 else classes,
        "threshold": outputs.threshold,
        "intervals": model.quantiles is not None,
        "rows": len(model.weighted_rows()),
        "columns": [_column(model, k, name) for k, name in enumerate(schema.column_names())],
        "derived_columns": schema.feature_names()[schema.n_columns :],
        "missing_markers": list(schema.missing),
        "encoding": schema.encoding or None,
        "chosen_settings": model.search_results["params"][0] if model.search_results else {},
        "components": parts,
        "claimed": validation.scores if validation else {},
        "standard_errors": validation.standard_errors if validation else {},
        "claimed_on": validation.method if validation else None,
    }


def _column(model: FittedModel, position: int, name: str) -> Info:
    column, profile, summary = model.schema.column(position), model.schema.profile, model.summary
    found: Info = {"name": name, "kind": column.kind, "read_as": _read_as(column)}
    if position in model.schema.categorical:
        found["read_as"] += ", split on sets"
    if column.kind == TEXT:
        found["levels"] = list(column.levels)
    elif summary and summary.ranges is not None and np.isfinite(summary.ranges[:, position]).all():
        found["range"] = format_values(column.decode(summary.ranges[:, position]))
    if profile and column.kind not in _UNUSED:
        found["missing"] = float(profile.missing[position])
    return found


def _read_as(column: Column) -> str:
    if column.kind == TEXT:
        return "ordered levels" if column.ordered else "levels"
    details = [_UNUSED.get(column.kind, column.kind), column.pattern or _FORMATS.get(column.format)]
    if column.largest_percentage:
        details.append("45% is 0.45")
    if column.kind == TIME:
        details.append(column.zone)
    return ", ".join(filter(None, details))


def _print(printer: Printer, info: Info, model: FittedModel) -> None:
    outputs, release = model.outputs, info["version"] or "before 0.3.0"
    printer.line(f"{info['estimator']}, written by fastbag {release} in format {info['format']}.")
    target = f" of {quoted(info['targets'])}" if outputs.names else ""
    several = f", with {outputs.n_outputs} outputs" if outputs.n_outputs > 1 else ""
    printer.line(
        f"Task: {info['task']}{target}{several}, fitted on {counted(info['rows'], 'row')}."
    )
    for labels in outputs.classes:
        printer.line(f"{counted(len(labels), 'class', 'classes')}: {quoted(labels.tolist())}")
    if outputs.threshold is not None:
        printer.line(
            f'Threshold: "{info["classes"][1]}" from a probability of {outputs.threshold:.4g}.'
        )
    if not outputs.classes:
        printer.line(f"Intervals: {'yes' if info['intervals'] else 'no'}.")
    printer.line(f"Size: {info['bytes']:,} bytes.")
    for part in info["components"]:
        weight = f", with a weight of {part['weight']:.0%}" if model.blend else ""
        size = f"{counted(part['trees'], 'tree')} and {counted(part['nodes'], 'node')}"
        printer.line(f"  {part['method']}{weight}: {size}, down to depth {part['depth']}")
    _print_columns(printer, info)
    _print_settings(printer, "Settings", info["settings"])
    _print_settings(printer, "Chosen by tuning", info["chosen_settings"])
    if not info["claimed"]:
        printer.line()
        printer.line("The fit estimated no scores. fastbag score measures them on new rows.")
        return
    rows = {
        "claimed at fit": (info["claimed"], ""),
        "standard error": (info["standard_errors"], ""),
    }
    classes = info["classes"] if outputs.n_outputs == 1 else []
    for table in score_tables(rows, f"on {info['claimed_on']}", classes, outputs.threshold):
        printer.table(*table)


def _print_columns(printer: Printer, info: Info) -> None:
    def values(column: Info) -> str:
        if "levels" not in column:
            return " to ".join(column.get("range", ()))
        return truncate(
            f"{len(column['levels']):,}: {join_names(column['levels'])}", _MAX_CELL_LENGTH
        )

    shown, title = info["columns"][:_MAX_COLUMNS], "Columns"
    if len(shown) < len(info["columns"]):
        title = f"The first {len(shown)} of {len(info['columns']):,} columns"
    missing = [format_share(column["missing"]) if "missing" in column else "-" for column in shown]
    printer.table(title, [
        TableColumn("column", [column["name"] for column in shown]),
        TableColumn("read as", [column["read_as"] for column in shown], is_text=True),
        TableColumn("values in training", [values(each) or "-" for each in shown], is_text=True),
        TableColumn("missing", missing, "an estimate of the share of missing cells"),
    ])  # fmt: skip
    if derived := info["derived_columns"]:
        printer.line(
            f"{counted(len(derived), 'derived column')}: {join_names(derived, _MAX_DERIVED)}"
        )
    if info["missing_markers"]:
        printer.line(f"Also read as missing: {quoted(info['missing_markers'])}")
    if info["encoding"]:
        printer.line(f"The training file was in {info['encoding']}.")


def _print_settings(printer: Printer, title: str, settings: Info) -> None:
    if settings:
        printer.line()
        printer.line(f"{title}:")
        text = ", ".join(truncate(f"{k}={v!r}", _MAX_CELL_LENGTH) for k, v in settings.items())
        for line in textwrap.wrap(text, _LINE_LENGTH, break_on_hyphens=False):
            printer.line(f"  {line}")
