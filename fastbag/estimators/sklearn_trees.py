"""Read the settings of a scikit-learn tree, so that the compiled kernels can grow it instead."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from sklearn import clone, tree

from fastbag.data.schema import Schema
from fastbag.model.criteria import is_criterion
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.constraints import by_position

_KNOWN_PARAMETERS = {field.name for field in fields(TreeSettings)}


def tree_class(classifies: bool, extra: bool = False) -> Any:
    """Return scikit-learn's class of decision tree, or of extremely randomised tree."""
    if extra:
        return tree.ExtraTreeClassifier if classifies else tree.ExtraTreeRegressor
    return tree.DecisionTreeClassifier if classifies else tree.DecisionTreeRegressor


def tree_parameters(member: Any) -> dict[str, Any]:
    """Return the parameters of a tree that fastbag knows, and any other that is not at its default.

    The others differ between releases of scikit-learn, so one would refuse what another stored.
    """
    return {
        name: getattr(member, name)
        for name, parameter in inspect.signature(type(member)).parameters.items()
        if name in _KNOWN_PARAMETERS
        or name == "random_state"
        or repr(getattr(member, name, parameter.default)) != repr(parameter.default)
    }


def tree_settings(member: Any, classifies: bool) -> TreeSettings | None:
    """Return a base estimator's unchecked settings, or None if the kernels cannot grow it."""
    if type(member) not in (tree_class(classifies), tree_class(classifies, extra=True)):
        return None  # A subclass of a tree may behave in any way.
    parameters = tree_parameters(member)
    del parameters["random_state"]  # The ensemble seeds its members.
    parameters.pop("categorical_features", None)  # The ensemble's schema holds those.
    is_known = parameters.keys() <= _KNOWN_PARAMETERS and is_criterion(member.criterion, classifies)
    return TreeSettings(**parameters) if is_known else None


def with_listed_constraints(member: Any, schema: Schema) -> Any:
    """Return a member whose `monotonic_cst` is a list, if it is a tree that was given a dict."""
    if isinstance(member, tree.BaseDecisionTree) and isinstance(member.monotonic_cst, Mapping):
        return clone(member).set_params(monotonic_cst=by_position(member.monotonic_cst, schema))
    return member
