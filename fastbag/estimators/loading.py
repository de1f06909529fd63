"""Rebuild an estimator from its model file."""

import os
from pathlib import Path
from typing import Any

from fastbag.estimators.bagging import BaggingClassifier, BaggingRegressor
from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.translate import tree_class, tree_spec
from fastbag.model.file.container import blaming, read_container
from fastbag.model.file.reading import from_contents
from fastbag.sklearn_private import check_parameters

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (BaggingClassifier, BaggingRegressor, RandomForestClassifier, RandomForestRegressor)
}


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `model.save(path)` wrote. No code in the file is ever run."""
    contents = read_container(Path(path))
    model, description = from_contents(contents, path), contents.description
    classifies = bool(model.outputs.classes)
    tree = tree_class(classifies)
    with blaming(path):
        kind = _KINDS[description["kind"]]
        estimator = kind(**_parameters(description["params"], tree))
        member = _parameter(description["template"], tree)
        check_parameters(estimator, kind._twin)
        check_parameters(member, tree)
        if kind._classifies != classifies or tree_spec(member, classifies) is None:
            raise ValueError("invalid kind or template")
    return estimator._adopt(model, member)


def _parameters(stored: dict[str, Any], tree: Any) -> dict[str, Any]:
    return {name: _parameter(value, tree) for name, value in stored.items()}


def _parameter(value: Any, tree: Any) -> Any:
    if isinstance(value, list):
        return [_parameter(item, tree) for item in value]
    if isinstance(value, dict) and "tree" in value:
        return tree(**_parameters(value["tree"], tree))
    return dict(value["pairs"]) if isinstance(value, dict) else value
