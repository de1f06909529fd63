"""Describe a fitted model with plain values and arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

from fastbag.data.columns.column import Column
from fastbag.data.derived import Derived, Phase
from fastbag.kernels.layout import Array
from fastbag.model.bags import EnsembleBags
from fastbag.model.calibration import LinearCalibration
from fastbag.model.file.container import VERSION, ModelContents
from fastbag.model.file.texts import TextWriter
from fastbag.model.fitted import FittedModel
from fastbag.model.quantiles import HeldOut, QuantileIndex


def to_contents(model: FittedModel) -> ModelContents:
    description, arrays = model.members.describe()
    results, schema, texts = dict(model.out_of_bag), model.schema, TextWriter()
    score = results.pop("oob_score_", None)
    arrays |= {f"results/{name}": array for name, array in results.items()}
    if model.quantiles:
        arrays |= {f"quantiles/{name}": a for name, a in _quantiles(model.quantiles).items()}
    if schema.profile:
        arrays |= {f"profile/{name}": array for name, array in vars(schema.profile).items()}
    if len(model.zero_weight_rows):
        arrays["weightless_rows"] = model.zero_weight_rows
    if isinstance(model.calibration, LinearCalibration):
        arrays["calibration/line"] = np.array(model.calibration)
    elif model.calibration:
        arrays["calibration/power"] = np.array([model.calibration.exponent])
    description |= {
        "width": schema.n_columns,
        "names": schema.labels and texts.add(schema.labels),
        "named": schema.named,
        "missing": list(schema.missing),
        "columns": [[position, _column(c, texts)] for position, c in schema.columns.items()],
        "derived": [_derived(column, texts, arrays) for column in schema.derived],
        **({"encoding": schema.encoding} if schema.encoding else {}),
        **({"raw": True} if schema.raw else {}),
        "outputs": model.outputs.count,
        "classes": [_labels(labels, texts) for labels in model.outputs.classes],
        "seed": model.seed,
        "rows": _history("rows", model.rows, arrays),
        "features": _history("features", model.features, arrays),
        "checksums": sorted(model.checksums),
        "oob_score": score,
        "search": model.search,
        "float32": model.saw_float32,
    }
    return ModelContents(VERSION, description, arrays | texts.arrays())


def _quantiles(index: QuantileIndex) -> dict[str, Array]:
    arrays = index.leaf_samples[0]._asdict()
    for output, residents in enumerate(index.leaf_samples[1:], 1):
        arrays |= {f"places{output}": residents.places, f"targets{output}": residents.targets}
    if isinstance(index.conformal, HeldOut):
        return arrays | {f"held_out_{name}": a for name, a in index.conformal._asdict().items()}
    arrays["margins"], arrays["reaches"] = map(np.array, zip(*index.conformal, strict=True))
    optional = {"shifted": index.shifted, "limits": index.limits}
    return arrays | {name: array for name, array in optional.items() if array is not None}


def _column(column: Column, texts: TextWriter) -> dict[str, Any]:
    """Describe a column by what differs from a plain number's."""
    stored = {f.name: getattr(column, f.name) for f in fields(column)}
    stored = {f.name: stored[f.name] for f in fields(column) if stored[f.name] != f.default}
    return stored | ({"levels": texts.add(column.levels)} if column.levels else {})


def _derived(column: Derived, texts: TextWriter, arrays: dict[str, Array]) -> dict[str, Any]:
    if isinstance(column, Phase):
        return {"source": column.source, "cycle": column.cycle}
    arrays[name := f"derived/{len(arrays)}"] = column.table
    return {"source": column.source, "meaning": texts.add([column.meaning]), "table": name}


def _labels(labels: Array, texts: TextWriter) -> dict[str, Any]:
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    if labels.dtype.kind in "UTO":
        return {"dtype": dtype, "texts": texts.add(labels.tolist())}
    return {"dtype": dtype, "values": values.tolist()}


def _history(prefix: str, history: EnsembleBags, arrays: dict[str, Array]) -> list[Any]:
    """Describe bags. Their arrays go into `arrays`, and the description holds the names."""

    def stored(array: Any) -> str | None:
        if not isinstance(array, np.ndarray):
            return None
        arrays[name := f"{prefix}/{len(arrays)}"] = array
        return name

    return [
        {
            "stop": trees.stop,
            "seed": bags.seed,
            "units": bags.n_units,
            "replace": bool(bags.replace),
            "stream": bags.stream,
            "groups": stored(bags.groups),
            "given": stored(None if bags.given is None else bags.given[: trees.stop]),
            "strata": [[stored(s.units), s.draws, stored(s.cumulative)] for s in bags.strata],
        }
        for trees, bags in history.parts
    ]
