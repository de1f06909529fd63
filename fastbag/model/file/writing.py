"""Convert a fitted model to the plain values and arrays that a model file or a pickle stores.

The keys are part of the file format, so they are written out here and never taken from the names
of fields. `reading.py` is the inverse.
"""

from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from fastbag.data.columns.column import Column
from fastbag.data.derived import CalendarPhase, ColumnDifference, DerivedColumn
from fastbag.kernels.layout import Array
from fastbag.model.bags import EnsembleBags
from fastbag.model.calibration import LinearCalibration
from fastbag.model.file.container import COLUMN_DEFAULTS, VERSION, ModelContents
from fastbag.model.file.texts import TextWriter
from fastbag.model.fitted import FittedModel
from fastbag.model.quantiles import LegacyCalibration, QuantileIndex


def to_contents(model: FittedModel) -> ModelContents:
    """Return the model's contents in the current format, with the forest not yet packed."""
    description, arrays = model.members.describe()
    schema, texts = model.schema, TextWriter()
    arrays |= {f"results/{k}": array for k, array in model.out_of_bag.items() if k != "oob_score_"}
    if model.quantiles:
        arrays |= {f"quantiles/{k}": array for k, array in _quantiles(model.quantiles).items()}
    if schema.profile:
        arrays["profile/missing"] = schema.profile.missing
        arrays["profile/in_points"] = schema.profile.in_points
    if len(model.zero_weight_rows):
        arrays["weightless_rows"] = model.zero_weight_rows
    if isinstance(model.calibration, LinearCalibration):
        arrays["calibration/line"] = np.array(model.calibration)
    elif model.calibration:
        arrays["calibration/power"] = np.array([model.calibration.exponent])
        if model.calibration.floors is not None:
            arrays["calibration/floors"] = model.calibration.floors
    if model.blend is not None:
        members, weight, bags = model.blend
        of_blend, blend_arrays = members.describe()
        arrays |= blend_arrays
        description |= of_blend | {"blend": {"weight": weight, "rows": _bags("rows", bags, arrays)}}
    if model.summary:
        arrays["training/target_means"] = model.summary.target_means
        if model.summary.ranges is not None:
            arrays["training/ranges"] = model.summary.ranges
    if model.validation:
        method, scores, errors = model.validation
        description["validation"] = {"method": method, "scores": scores, "standard_errors": errors}
    if model.outputs.threshold is not None:
        description["threshold"] = model.outputs.threshold
    description |= {
        "width": schema.n_columns,
        "names": schema.labels and texts.add(schema.labels),
        "named": schema.named,
        "missing": list(schema.missing),
        "columns": [[position, _column(c, texts)] for position, c in schema.columns.items()],
        "derived": [_derived(column, texts, arrays) for column in schema.derived],
        **({"encoding": schema.encoding} if schema.encoding else {}),
        **({"categorical": list(schema.categorical)} if schema.categorical else {}),
        **({"raw": True} if schema.raw else {}),
        "outputs": model.outputs.n_outputs,
        "classes": [_labels(labels, texts) for labels in model.outputs.classes],
        **({"targets": texts.add(model.outputs.names)} if model.outputs.names else {}),
        "seed": model.seed,
        "rows": _bags("rows", model.row_bags, arrays),
        "features": _bags("features", model.feature_bags, arrays),
        "checksums": sorted(model.checksums),
        "oob_score": model.out_of_bag.get("oob_score_"),
        "search": model.search_results,
        "float32": model.saw_float32,
    }
    return ModelContents(VERSION, description, arrays | texts.arrays())


def _add_array(arrays: dict[str, Array], prefix: str, array: object) -> str | None:
    """Put an array in `arrays` under a new key, and return the key. Anything else gives None."""
    if not isinstance(array, np.ndarray):
        return None
    key = f"{prefix}/{len(arrays)}"
    arrays[key] = array
    return key


def _quantiles(index: QuantileIndex) -> dict[str, Array]:
    """Return the arrays of a quantile index. The keys of output 0 have no number."""
    shared = index.leaf_samples[0]
    arrays: dict[str, Array] = {"starts": shared.starts, "shares": shared.shares}
    for output, samples in enumerate(index.leaf_samples):
        arrays[f"places{output or ''}"] = samples.target_ranks
        arrays[f"targets{output or ''}"] = samples.targets
    if isinstance(index.conformal, LegacyCalibration):
        arrays["held_out_leaves"], arrays["held_out_targets"] = index.conformal
        return arrays
    arrays["margins"] = np.array([output.margins for output in index.conformal])
    arrays["reaches"] = np.array([output.level_scores for output in index.conformal])
    optional = {"shifted": index.shifted_outputs, "limits": index.limits}
    return arrays | {key: array for key, array in optional.items() if array is not None}


def _column(column: Column, texts: TextWriter) -> dict[str, Any]:
    """Describe a column by the ways in which it differs from a column of plain numbers."""
    values = [getattr(column, field.name) for field in fields(column)]
    items = zip(COLUMN_DEFAULTS, values, strict=True)
    stored = {key: value for key, value in items if value != COLUMN_DEFAULTS[key]}
    return stored | ({"levels": texts.add(column.levels)} if column.levels else {})


def _derived(column: DerivedColumn, texts: TextWriter, arrays: dict[str, Array]) -> dict[str, Any]:
    """Describe a derived feature. A table of target means is added to `arrays`."""
    if isinstance(column, CalendarPhase):
        return {"source": column.source, "cycle": column.cycle}
    if isinstance(column, ColumnDifference):
        return {"source": column.source, "other": column.other, "factor": column.factor}
    key = _add_array(arrays, "derived", column.table)
    return {"source": column.source, "meaning": texts.add([column.meaning]), "table": key}


def _labels(labels: Array, texts: TextWriter) -> dict[str, Any]:
    """Describe the class labels of one output. Dates and durations are stored as integers."""
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    if labels.dtype.kind in "UTO":
        return {"dtype": dtype, "texts": texts.add(labels.tolist())}
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    return {"dtype": dtype, "values": values.tolist()}


def _bags(prefix: str, ensemble: EnsembleBags, arrays: dict[str, Array]) -> list[Any]:
    """Describe each sampler. Its arrays are added to `arrays`, and the result has their keys."""
    add = partial(_add_array, arrays, prefix)
    return [
        {
            "stop": part.stop,
            "seed": bags.seed,
            "units": bags.n_units,
            "replace": bool(bags.replace),
            "stream": bags.stream,
            "groups": add(bags.groups),
            "given": None if bags.fixed_counts is None else add(bags.fixed_counts[: part.stop]),
            "strata": [[add(s.units), s.draws, add(s.cumulative)] for s in bags.strata],
            **({"folds": bags.n_folds} if bags.n_folds else {}),
        }
        for part, bags in ensemble.parts
    ]
