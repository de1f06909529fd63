"""Describe a fitted model as JSON and plain arrays."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.tree import BaseDecisionTree

from fastbag.engine.bags import History
from fastbag.engine.forest import Forest
from fastbag.estimators.fitted import Fitted
from fastbag.kernels.layout import Array
from fastbag.storage.container import write_container


def save_model(path: Path, kind: str, params: dict[str, Any], state: Fitted) -> None:
    if not isinstance(state.ensemble, Forest):
        raise ValueError(
            "This model's members are scikit-learn estimators, which cannot be saved without "
            "pickle. Use joblib.dump."
        )
    arrays = {f"forest/{name}": array for name, array in state.ensemble.to_arrays().items()}
    results = dict(state.results)
    score = results.pop("oob_score_", None)
    arrays |= {f"results/{name}": array for name, array in results.items()}
    if index := state.quantiles:
        arrays |= {f"quantiles/{name}": array for name, array in index.residents._asdict().items()}
        arrays["quantiles/held_out_leaves"] = index.held_out_leaves
        arrays["quantiles/held_out_targets"] = index.held_out_targets
    description = {
        "kind": kind,
        "params": {name: _plain(name, value) for name, value in params.items()},
        "template": _plain("estimator", state.template),
        "width": state.schema.width,
        "names": state.schema.names,
        "columns": [
            [position, asdict(column)] for position, column in state.schema.columns.items()
        ],
        "outputs": state.outputs.count,
        "classes": [_labels(labels) for labels in state.outputs.classes],
        "seed": state.seed,
        "rows": _history("rows", state.rows, arrays),
        "features": _history("features", state.features, arrays),
        "checksums": sorted(state.checksums),
        "oob_score": _plain("oob_score_", score),
    }
    write_container(path, description, arrays)


def _plain(name: str, value: Any) -> Any:
    """Return a parameter as JSON holds it. A generator's or a function's work is already done."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(name, item) for item in value]
    if isinstance(value, dict):
        return {"pairs": _plain(name, list(value.items()))}
    if isinstance(value, BaseDecisionTree):
        return {"tree": {key: _plain(key, item) for key, item in value.get_params().items()}}
    if name in ("random_state", "oob_score"):
        return None if name == "random_state" else True
    raise ValueError(f"{name}={value!r} cannot be saved without pickle. Use joblib.dump.")


def _labels(labels: Array) -> dict[str, Any]:
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    return {"dtype": dtype, "values": _plain("classes_", values)}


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
            "given": stored(bags.given),
            "strata": [[stored(s.units), s.draws, stored(s.cumulative)] for s in bags.strata],
        }
        for trees, bags in history.parts
    ]
