"""Describe a fitted model with plain values and arrays."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fastbag.kernels.layout import Array
from fastbag.model.bags import History
from fastbag.model.file.container import VERSION, Contents
from fastbag.model.fitted import FittedModel


def to_contents(model: FittedModel) -> Contents:
    description, arrays = model.members.describe()
    results, schema = dict(model.out_of_bag), model.schema
    score = results.pop("oob_score_", None)
    arrays |= {f"results/{name}": array for name, array in results.items()}
    if index := model.quantiles:
        arrays |= {f"quantiles/{name}": array for name, array in index.residents._asdict().items()}
        arrays["quantiles/held_out_leaves"] = index.held_out_leaves
        arrays["quantiles/held_out_targets"] = index.held_out_targets
    description |= {
        "width": schema.width,
        "names": schema.names,
        "columns": [[position, asdict(column)] for position, column in schema.columns.items()],
        **({"raw": True} if schema.raw else {}),
        "outputs": model.outputs.count,
        "classes": [_labels(labels) for labels in model.outputs.classes],
        "seed": model.seed,
        "rows": _history("rows", model.rows, arrays),
        "features": _history("features", model.features, arrays),
        "checksums": sorted(model.checksums),
        "oob_score": score,
    }
    return Contents(VERSION, description, arrays)


def _labels(labels: Array) -> dict[str, Any]:
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    return {"dtype": dtype, "values": values.tolist()}


def _history(prefix: str, history: History, arrays: dict[str, Array]) -> list[Any]:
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
