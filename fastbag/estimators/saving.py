"""Write an estimator's model file: the model, and the parameters that rebuild the estimator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree

from fastbag.estimators.sklearn_trees import tree_class, tree_parameters
from fastbag.model.file.container import write_container
from fastbag.model.file.packing import pack_forest
from fastbag.model.file.writing import to_contents
from fastbag.model.fitted import FittedModel
from fastbag.version import __version__


def save_model(path: Path, model: FittedModel, kind: str, params: Any, member: Any) -> None:
    """Write a model with its estimator's class name, parameters and unfitted member."""
    if not model.is_compiled:
        raise ValueError(
            "This model's members are scikit-learn estimators, which cannot be saved without "
            "pickle. Use joblib.dump."
        )
    contents = to_contents(model)
    contents.description.update(
        kind=kind,
        release=__version__,
        params={name: _as_json(name, value) for name, value in params.items()},
        template=_as_json("estimator", member),
        oob_score=_as_json("oob_score_", contents.description["oob_score"]),
    )
    write_container(path, pack_forest(contents))


def _as_json(name: str, value: Any) -> Any:
    """Convert a parameter for JSON. A generator or a function is not needed after the fit."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {"pairs": _as_json(name, list(value.items()))}
    if name != "cv" and (isinstance(value, Sequence) or hasattr(value, "__array__")):
        return [_as_json(name, item) for item in value]
    if isinstance(value, BaseDecisionTree):
        tree = {"tree": {key: _as_json(key, item) for key, item in tree_parameters(value).items()}}
        is_extra = type(value) is tree_class(is_classifier(value), extra=True)
        return tree | {"extra": True} if is_extra else tree
    if name in ("random_state", "oob_score"):
        return None if name == "random_state" else True
    if name in ("cv", "scoring"):  # A refit then raises, and does not silently use a default.
        return f"<{getattr(value, '__name__', type(value).__name__)}, which was not saved>"
    raise ValueError(f"{name}={value!r} cannot be saved without pickle. Use joblib.dump.")
