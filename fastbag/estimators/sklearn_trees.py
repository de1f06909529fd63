"""Read an unfitted scikit-learn estimator as one of our learners."""

import inspect
from dataclasses import fields, replace
from typing import Any

from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from sklearn.utils import get_tags

from fastbag.data.dataset import Dataset
from fastbag.estimators.sklearn_members import SklearnLearner
from fastbag.model.criteria import is_criterion
from fastbag.model.fitted import FittedModel
from fastbag.model.tree_settings import TreeSettings
from fastbag.sklearn_private import check_parameters
from fastbag.training.growing import TreeLearner
from fastbag.training.learner import Learner

_KNOWN = {field.name for field in fields(TreeSettings)}


def tree_class(classifies: bool, extra: bool = False) -> Any:
    if extra:
        return ExtraTreeClassifier if classifies else ExtraTreeRegressor
    return DecisionTreeClassifier if classifies else DecisionTreeRegressor


def tree_parameters(tree: Any) -> dict[str, Any]:
    """Return those that fastbag knows, and any other that is set.

    The rest differ between releases of scikit-learn, so one would refuse what another stored.
    """
    return {
        name: getattr(tree, name)
        for name, parameter in inspect.signature(type(tree)).parameters.items()
        if name in _KNOWN
        or name == "random_state"
        or repr(getattr(tree, name, parameter.default)) != repr(parameter.default)
    }


def tree_settings(member: Any, classifies: bool) -> TreeSettings | None:
    """Return the settings of a member that can be compiled, unchecked, or else None."""
    plain = tree_class(classifies), tree_class(classifies, extra=True)
    if type(member) not in plain:  # A subclass may do anything.
        return None
    settings = tree_parameters(member)
    del settings["random_state"]  # The ensemble seeds its members.
    can_grow = settings.keys() <= _KNOWN and is_criterion(member.criterion, classifies)
    return TreeSettings(**settings) if can_grow else None


def takes_missing(member: Any, classifies: bool) -> bool:
    return tree_settings(member, classifies) is not None or get_tags(member).input_tags.allow_nan


def learner_for(
    member: Any,
    shrinkage: float,
    dataset: Dataset,
    fit_params: dict[str, Any],
    previous: FittedModel | None,
) -> Learner:
    """A warm start of scikit-learn's members goes on with those."""
    spec = tree_settings(member, bool(dataset.outputs.classes))
    if spec is None or fit_params or (previous and previous.forest is None):
        if shrinkage:
            raise ValueError("shrinkage needs compiled trees, but scikit-learn fits these members.")
        return SklearnLearner(member, fit_params)
    check_parameters(member, type(member))
    return TreeLearner(replace(spec, shrinkage=float(shrinkage)))
