"""Write an estimator's model file: the model, and the parameters that rebuild the estimator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree

from fastbag.estimators.sklearn_trees import tree_class, tree_parameters
from fastbag.model.file.container import write_container
from fastbag.model.file.packing import packed
from fastbag.model.file.writing import to_contents
from fastbag.model.fitted import FittedModel


def save_model(path: Path, model: FittedModel, kind: str, params: Any, member: Any) -> None:
    if model.forest is None:
        raise ValueError(
            "This model's members are scikit-learn estimators, which cannot be saved without "
            "pickle. Use joblib.dump."
        )
    contents = to_contents(model)
    contents.description.update(
        kind=kind,
        params={name: _plain(name, value) for name, value in params.items()},
        template=_plain("estimator", member),
        oob_score=_plain("oob_score_", contents.description["oob_score"]),
    )
    write_container(path, packed(contents))


def _plain(name: str, value: Any) -> Any:
    """Return a parameter as JSON holds it. A generator's or a function's work is already done."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {"pairs": _plain(name, list(value.items()))}
    if name != "cv" and (isinstance(value, Sequence) or hasattr(value, "__array__")):
        return [_plain(name, item) for item in value]
    if isinstance(value, BaseDecisionTree):
        tree = {"tree": {key: _plain(key, item) for key, item in tree_parameters(value).items()}}
        is_extra = type(value) is tree_class(is_classifier(value), extra=True)
        return tree | {"extra": True} if is_extra else tree
    if name in ("random_state", "oob_score"):
        return None if name == "random_state" else True
    if name in ("cv", "scoring"):  # Another fit then refuses it, and so cannot go on without it.
        return f"<{getattr(value, '__name__', type(value).__name__)}, which was not saved>"
    raise ValueError(f"{name}={value!r} cannot be saved without pickle. Use joblib.dump.")
