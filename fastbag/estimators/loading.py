"""Rebuild an estimator from its model file."""

import os
from pathlib import Path
from typing import Any

from fastbag.estimators import auto, bagging, extra_trees, forests
from fastbag.estimators.sklearn_trees import tree_class, tree_settings
from fastbag.model.file.container import read_container, reporting_damage
from fastbag.model.file.reading import from_contents
from fastbag.sklearn_private import check_parameters

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        auto.AutoForestClassifier,
        auto.AutoForestRegressor,
        bagging.BaggingClassifier,
        bagging.BaggingRegressor,
        extra_trees.ExtraTreesClassifier,
        extra_trees.ExtraTreesRegressor,
        forests.RandomForestClassifier,
        forests.RandomForestRegressor,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `model.save(path)` wrote. No code in the file is ever run."""
    contents = read_container(Path(path))
    model, description = from_contents(contents, path), contents.description
    classifies = bool(model.outputs.classes)
    with reporting_damage(path):
        kind = _KINDS[description["kind"]]
        estimator = kind(**_parameters(description["params"], classifies))
        if isinstance(getattr(estimator, "derive", None), list):  # JSON has no tuples.
            estimator.derive = tuple(estimator.derive)
        member = _parameter(description["template"], classifies)
        is_tuned = issubclass(kind, auto.AutoForest)
        check_parameters(estimator, forests.RandomForestRegressor._twin if is_tuned else kind._twin)
        check_parameters(member, type(member))
        suits = kind._classifies == classifies and is_tuned == bool(model.search)
        if not suits or tree_settings(member, classifies) is None:
            raise ValueError("invalid kind or template")
    return estimator._adopt(model, member)


def _parameters(stored: dict[str, Any], classifies: bool) -> dict[str, Any]:
    return {name: _parameter(value, classifies) for name, value in stored.items()}


def _parameter(value: Any, classifies: bool) -> Any:
    if isinstance(value, list):
        return [_parameter(item, classifies) for item in value]
    if isinstance(value, dict) and "tree" in value:
        tree = tree_class(classifies, extra=value.get("extra", False))
        return tree(**_parameters(value["tree"], classifies))
    return dict(value["pairs"]) if isinstance(value, dict) else value
