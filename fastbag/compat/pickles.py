"""Turn what a pickle of release 0.1.0 holds into the contents of a model file of format 1.

Its objects arrive as the stand-ins of `pickled_classes.py`, and its forests as their arrays.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fastbag.compat import pickled_classes

_ROW_STREAM = 3
_LEAF_SAMPLE_FIELDS = ("starts", "places", "shares", "targets")


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's pickled state in the current form. A current one is returned unchanged."""
    state = dict(state)
    # Old states are recognised by type, since a user's subclass may use the same names.
    for name in ("_state", "_make"):  # An estimator, or its `estimators_`.
        if isinstance(state.get(name), pickled_classes.Fitted):
            fitted = state.pop(name)
            return state | {"_model": _contents(fitted), "_member": fitted.template}
    if isinstance(state.get("schema"), pickled_classes.Schema):  # One tree.
        attributes = {name: state[name] for name in ("schema", "outputs", "seed", "template")}
        tree = _single_tree(state["forest"], **attributes)
        return {"_model": _contents(tree), "_member": tree.template, "_number": state["number"]}
    if isinstance(state.get("_schema"), pickled_classes.Schema):  # Its `tree_`.
        forest, schema = state.pop("_tree"), state.pop("_schema")
        outputs = SimpleNamespace(count=forest["values"].shape[1], classes=())
        template = SimpleNamespace(criterion="squared_error")
        tree = _single_tree(forest, schema=schema, outputs=outputs, seed=0, template=template)
        return state | {"_model": _contents(tree)}
    return state


def _single_tree(forest: dict[str, Any], **attributes: Any) -> Any:
    """Return the fitted state of a one-tree ensemble, whose bag holds every row and feature.

    `attributes` are its `schema`, `outputs`, `seed` and `template`.
    """

    def all_units(count: int) -> Any:
        strata = [(None, count, count, None, None)]
        bags = {"seed": 0, "n_units": count, "strata": strata, "replace": False}
        bags |= {"groups": None, "given": None, "stream": _ROW_STREAM}
        return SimpleNamespace(parts=[(slice(0, 1), SimpleNamespace(**bags))])

    tree = SimpleNamespace(ensemble=forest, checksums=(), results={}, quantiles=None, **attributes)
    tree.rows, tree.features = all_units(int(forest["sizes"][0])), all_units(tree.schema.width)
    return tree


def _contents(fitted: Any) -> dict[str, Any]:
    """Convert an old fitted state to the description and arrays of a model file of format 1."""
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
        named = {**dict(zip(_LEAF_SAMPLE_FIELDS, index.residents, strict=True)), **vars(index)}
        arrays |= {f"quantiles/{name}": a for name, a in named.items() if name != "residents"}
    for name in ("rows", "features"):
        parts = getattr(fitted, name).parts  # Pairs of a slice of the members and their bags.
        used = [(min(trees.stop, count), bags) for trees, bags in parts if trees.start < count]
        description[name] = [_bags(bags, stop, arrays) for stop, bags in used]
    return {"format": 1, "description": description, "arrays": arrays}


def _labels(labels: Any) -> dict[str, Any]:
    """Return the description of one output's class labels."""
    values = labels.astype(np.int64) if labels.dtype.kind in "mM" else labels
    dtype = "str" if labels.dtype.kind in "UT" else labels.dtype.name
    return {"dtype": dtype, "values": values.tolist()}


def _bags(bags: Any, stop: int, arrays: dict[str, Any]) -> dict[str, Any]:
    """Describe the bags of the members before `stop`, and add their arrays to `arrays`."""

    def stored(array: Any) -> str | None:
        if not isinstance(array, np.ndarray):
            return None
        arrays[name := f"bags/{len(arrays)}"] = array
        return name

    strata = [[stored(units), size, stored(weights)] for units, _, size, weights, _ in bags.strata]
    renamed = {"stop": stop, "units": bags.n_units, "strata": strata}
    return vars(bags) | renamed | {"groups": stored(bags.groups), "given": stored(bags.given)}
