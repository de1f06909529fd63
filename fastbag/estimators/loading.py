"""Rebuild an estimator from its model file."""

import os
from pathlib import Path
from typing import Any

from fastbag.estimators import auto, bagging, boosting, extra_trees, forests
from fastbag.estimators.parameters import check_parameters, tree_constraints
from fastbag.estimators.sklearn_trees import tree_class, tree_settings
from fastbag.model.file.container import read_container, reporting_damage
from fastbag.model.file.reading import from_contents
from fastbag.sklearn_private import sklearn_has_set_splits

_CLASSES: dict[str, Any] = {
    name: getattr(module, name)
    for module, method in [
        (auto, "AutoForest"),
        (bagging, "Bagging"),
        (boosting, "BaggedBoosting"),
        (extra_trees, "ExtraTrees"),
        (forests, "RandomForest"),
    ]
    for name in (f"{method}Classifier", f"{method}Regressor")
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `model.save` wrote, with this or any earlier release of fastbag.

    Unlike unpickling, loading never runs code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        A fitted estimator of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or comes from a newer release.
    """
    contents = read_container(Path(path))
    model, description = from_contents(contents, path), contents.description
    classifies = bool(model.outputs.classes)
    with reporting_damage(path):
        estimator = _CLASSES[description["kind"]](**_parameters(description["params"], classifies))
        if isinstance(getattr(estimator, "derive", None), list):  # JSON has no tuples.
            estimator.derive = tuple(estimator.derive)
        _keep_categorical_features(estimator, description["params"].get("estimator"))
        is_tuned = isinstance(estimator, auto.AutoForest)
        if is_tuned:  # Its `cv` and `scoring` may be placeholders for objects that were not saved.
            check_parameters(estimator, auto.CATEGORICAL_CONSTRAINTS)
        else:
            estimator._check_parameters()
        is_boosted = isinstance(estimator, boosting.BaggedBoosting)
        has_class_trees = classifies and not is_boosted
        member = _parameter(description["template"], has_class_trees)
        kind = estimator._classifies, is_tuned, is_boosted
        suits_model = kind == (classifies, bool(model.search_results), model.forest is None)
        if not suits_model or tree_settings(member, has_class_trees) is None:
            raise ValueError("invalid kind or template")
        check_parameters(member, tree_constraints(has_class_trees))
    return estimator._store(model, member)


def _keep_categorical_features(estimator: Any, stored_tree: dict[str, Any] | None) -> None:
    """Move a base tree's `categorical_features` to the ensemble, if scikit-learn's lack it."""
    if stored_tree and not sklearn_has_set_splits():
        own = estimator.categorical_features
        estimator.categorical_features = stored_tree["tree"].get("categorical_features", own)


def _parameters(stored: dict[str, Any], classifies: bool) -> dict[str, Any]:
    return {name: _parameter(value, classifies) for name, value in stored.items()}


def _parameter(value: Any, classifies: bool) -> Any:
    """Undo `_as_json` in saving.py."""
    if isinstance(value, list):
        return [_parameter(item, classifies) for item in value]
    if isinstance(value, dict) and "tree" in value:
        tree = tree_class(classifies, extra=value.get("extra", False))
        parameters = _parameters(value["tree"], classifies)
        if not sklearn_has_set_splits():
            parameters.pop("categorical_features", None)
        return tree(**parameters)
    return dict(value["pairs"]) if isinstance(value, dict) else value
