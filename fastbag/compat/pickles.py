"""Turn what a pickle of release 0.1.0 holds into the contents of a model file of format 1.

Its objects arrive as the stand-ins of `pickled_classes.py`, and its forests as their arrays.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fastbag.compat import pickled_classes

_ROW_STREAM = 3
_RESIDENTS = ("starts", "places", "shares", "targets")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's state as it is pickled today."""
    state = dict(state)
    # By their types, since a user's subclass may have attributes of the same names.
    for name in ("_state", "_make"):  # An estimator, or its `estimators_`.
        if isinstance(state.get(name), pickled_classes.Fitted):
            fitted = state.pop(name)
            return state | {"_model": _contents(fitted), "_member": fitted.template}
    if isinstance(state.get("schema"), pickled_classes.Schema):  # One tree.
        tree = _lone_tree(state["forest"], state["schema"], state["outputs"], state["seed"])
        tree.template = state["template"]
        return {"_model": _contents(tree), "_member": tree.template, "_number": state["number"]}
    if isinstance(state.get("_schema"), pickled_classes.Schema):  # Its `tree_`.
        outputs = SimpleNamespace(count=state["_tree"]["values"].shape[1], classes=())
        tree = _lone_tree(state.pop("_tree"), state.pop("_schema"), outputs, 0)
        tree.template = SimpleNamespace(criterion="squared_error")
        return state | {"_model": _contents(tree)}
    return state


def _lone_tree(forest: dict[str, Any], schema: Any, outputs: Any, seed: int) -> Any:
    def whole(count: int) -> Any:
        strata = [(None, count, count, None, None)]
        bags = {"seed": 0, "n_units": count, "strata": strata, "replace": False}
        bags |= {"groups": None, "given": None, "stream": _ROW_STREAM}
        return SimpleNamespace(parts=[(slice(0, 1), SimpleNamespace(**bags))])

    return SimpleNamespace(
        schema=schema,
        outputs=outputs,
        ensemble=forest,
        seed=seed,
        rows=whole(int(forest["sizes"][0])),
        features=whole(schema.width),
        checksums=(),
        results={},
        quantiles=None,
    )


def _contents(fitted: Any) -> dict[str, Any]:
    schema, results = fitted.schema, dict(fitted.results)
    description = {
        "width": schema.width,
        "names": schema.names,
        "columns": [[position, vars(column)] for position, column in schema.columns.items()],
        **({"raw": True} if schema.raw else {}),
        "outputs": fitted.outputs.count,
        "classes": [_labels(labels) for labels in fitted.outputs.classes],
        "seed": fitted.seed,
        "checksums": list(fitted.checksums),
        "oob_score": results.pop("oob_score_", None),
    }
    arrays = {f"results/{name}": array for name, array in results.items()}
    if isinstance(members := fitted.ensemble, dict):
        description["template"] = {"tree": {"criterion": fitted.template.criterion}}
        arrays |= {f"forest/{name}": array for name, array in members.items()}
        count = len(members["depths"])
    else:
        description |= {"estimators": members.members, "estimator_features": members.features}
        count = len(members.members)
    if index := fitted.quantiles:
        named = {**dict(zip(_RESIDENTS, index.residents, strict=True)), **vars(index)}
        arrays |= {f"quantiles/{name}": a for name, a in named.items() if name != "residents"}
    for name in ("rows", "features"):
        parts = [
            (trees, bags) for trees, bags in getattr(fitted, name).parts if trees.start < count
        ]
        description[name] = [_bags(bags, min(trees.stop, count), arrays) for trees, bags in parts]
    return {"format": 1, "description": description, "arrays": arrays}


def _labels(labels: Any) -> dict[str, Any]:
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    return {"dtype": dtype, "values": values.tolist()}


def _bags(bags: Any, stop: int, arrays: dict[str, Any]) -> dict[str, Any]:
    def stored(array: Any) -> str | None:
        if not isinstance(array, np.ndarray):
            return None
        arrays[name := f"bags/{len(arrays)}"] = array
        return name

    strata = [[stored(units), draws, stored(odds)] for units, _, draws, odds, _ in bags.strata]
    kept = {"stop": stop, "units": bags.n_units, "strata": strata}
    return vars(bags) | kept | {"groups": stored(bags.groups), "given": stored(bags.given)}
