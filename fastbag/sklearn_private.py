"""Every use of scikit-learn's private names.

Each is looked up when it is called, so that a rename breaks one feature and not every import.
"""

import inspect
from numbers import Real
from typing import Any

import numpy as np


def take_rows(table: Any, rows: Any) -> Any:
    """Return some rows of anything that scikit-learn can split."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(table, rows)


def split_rows(estimator: Any, X: Any, y: Any, train: Any, test: Any) -> tuple[Any, Any]:
    """Return X and y of the training rows, and of the test rows."""
    from sklearn.utils.metaestimators import _safe_split

    return _safe_split(estimator, X, y, train), _safe_split(estimator, X, y, test, train)


def split_params(X: Any, params: dict[str, Any], rows: Any) -> dict[str, Any]:
    """Return the parameters, with those that have a value for each row cut to some rows."""
    from sklearn.utils.validation import _check_method_params

    return dict(_check_method_params(X, params, rows))


def route_search(search: Any, X: Any, params: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
    """Return a search's scorer, and its parameters for the fit, the splitter and that scorer."""
    routed = search._get_routed_params_for_fit(split_params(X, params, None))
    parts = (routed.estimator.fit, routed.splitter.split, routed.scorer.score)
    return (search._get_scorers()[0], *map(dict, parts))  # type: ignore[return-value]


def takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def call_scorer(
    scorer: Any, estimator: Any, rows: tuple[Any, Any, dict[str, Any]], error_score: Any
) -> tuple[dict[str, float], list[str]]:
    """Return the scores by name, "score" for a lone one, and the causes of those that failed."""
    from sklearn.metrics._scorer import _MultimetricScorer

    X, y, params = rows
    try:
        found = scorer(estimator, X, y, **params)
    except Exception as error:
        if error_score == "raise":
            raise
        return {}, [f"{type(error).__name__}: {error}"]
    scores, errors = {}, []
    for name, score in (found if isinstance(found, dict) else {"score": found}).items():
        if isinstance(scorer, _MultimetricScorer) and isinstance(score, str):  # A traceback.
            scores[name] = error_score
            errors.append(score.strip().splitlines()[-1])
        elif np.size(score) == 1 and isinstance(number := np.asarray(score).item(), Real):
            scores[name] = float(number)
        else:
            raise ValueError(f"scoring must return a number, not {score!r}.")
    return scores, errors


def compile_nodes(arrays: Any) -> Any:
    """Return the `tree_` of a scikit-learn tree, from arrays under its public names."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    nodes = np.zeros(arrays.node_count, NODE_DTYPE)
    aliases = {"left_child": "children_left", "right_child": "children_right"}
    for field in set(NODE_DTYPE.names) - {"left_cat_bitset"}:
        nodes[field] = getattr(arrays, aliases.get(field, field))
    # From scikit-learn 1.10 on, a tree counts each feature's categories, or has -1 for numbers.
    counts = [np.full(arrays.n_features, -1, np.intp)] if "split_kind" in NODE_DTYPE.names else []
    tree = Tree(arrays.n_features, arrays.n_classes, arrays.n_outputs, *counts)
    shape = {"max_depth": arrays.max_depth, "node_count": arrays.node_count}
    tree.__setstate__({**shape, "nodes": nodes, "values": arrays.value})
    return tree
