"""Every use of scikit-learn's private names.

Each is looked up when it is called, so that a rename breaks one feature and not every import.
"""

import os
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor


def _check(constraints: dict[str, Any], params: dict[str, Any], owner: str) -> None:
    from sklearn.utils._param_validation import validate_parameter_constraints

    validate_parameter_constraints(constraints, params, owner)


def check_parameters(estimator: Any, twin: type[Any]) -> None:
    """Raise unless a tree or an ensemble has the values that its scikit-learn twin accepts."""
    constraints = {
        "max_depth": DecisionTreeRegressor._parameter_constraints["max_depth"],
        **twin._parameter_constraints,
        "oob_score": ["boolean", callable],
        "quantiles": ["boolean"],
        "stratify": ["boolean"],
    }
    _check(constraints, estimator.get_params(deep=False), type(estimator).__name__)


def check_search_parameters(search: Any, twin: type[Any]) -> None:
    from sklearn.utils._param_validation import Interval, StrOptions

    constraints = {
        **twin._parameter_constraints,
        "cv": ["cv_object", StrOptions({"oob"})],
        "n_iter": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "checkpoint": [str, os.PathLike, None],
    }
    _check(constraints, search.get_params(deep=False), type(search).__name__)


def accepts(twin: type[Any], name: str, value: Any) -> bool:
    """Return whether a scikit-learn class takes this value for one parameter."""
    try:
        _check(twin._parameter_constraints, {name: value}, "")
    except ValueError:
        return False
    return True


def take_rows(table: Any, rows: Any) -> Any:
    """Return some rows of anything that scikit-learn can split."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(table, rows)


def compile_nodes(arrays: Any) -> Any:
    """Return the `tree_` of a scikit-learn tree, from arrays under its public names."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    nodes = np.zeros(arrays.node_count, NODE_DTYPE)
    aliases = {"left_child": "children_left", "right_child": "children_right"}
    for field in NODE_DTYPE.names:
        nodes[field] = getattr(arrays, aliases.get(field, field))
    tree = Tree(arrays.n_features, arrays.n_classes, arrays.n_outputs)
    shape = {"max_depth": arrays.max_depth, "node_count": arrays.node_count}
    tree.__setstate__({**shape, "nodes": nodes, "values": arrays.value})
    return tree
