"""Every use of scikit-learn's private names, which may change in any of its releases.

Each is imported inside the function that needs it, so that a renamed one breaks only that feature,
and not the import of fastbag.
"""

import inspect
from numbers import Real
from typing import Any

import numpy as np

from fastbag.data.arrays import RawX
from fastbag.kernels.layout import F64

MAX_CATEGORIES = 256  # The bits in the set of a node.


class CachedParameterNamesMixin:
    """Spares `get_params` the inspection of the constructor, which would slow small sweeps by 20%.

    If scikit-learn renames the method, this one is merely never called.
    """

    @classmethod
    def _get_param_names(cls) -> list[str]:
        if "_cached_parameter_names" not in vars(cls):
            cls._cached_parameter_names = super()._get_param_names()  # type: ignore[attr-defined, misc]
        return list(cls._cached_parameter_names)  # type: ignore[attr-defined]


def take_rows(table: Any, rows: Any) -> Any:
    """Return the given rows of an array, a sparse matrix, a data frame or a list."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(table, rows)


def split_train_test(estimator: Any, X: RawX, y: Any, train: Any, test: Any) -> tuple[Any, Any]:
    """Return `(X, y)` for the training rows and for the test rows, as cross-validation does."""
    from sklearn.utils.metaestimators import _safe_split

    return _safe_split(estimator, X, y, train), _safe_split(estimator, X, y, test, train)


def take_param_rows(X: RawX, params: dict[str, Any], rows: Any) -> dict[str, Any]:
    """Return the parameters, with each that has a value per row of X reduced to the given rows."""
    from sklearn.utils.validation import _check_method_params

    return dict(_check_method_params(X, params, rows))


def route_search(search: Any, X: RawX, params: dict[str, Any]) -> tuple[Any, ...]:
    """Return a search's scorer, and the `params` for the estimator, the splitter and the scorer."""
    routed = search._get_routed_params_for_fit(take_param_rows(X, params, None))
    routes = (routed.estimator.fit, routed.splitter.split, routed.scorer.score)
    return search._get_scorers()[0], *(dict(route) for route in routes)


def takes_weights(scorer: Any) -> bool:
    """Return whether a scorer accepts `sample_weight`."""
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def call_scorer(
    scorer: Any, estimator: Any, rows: tuple[Any, Any, dict[str, Any]], error_score: Any
) -> tuple[dict[str, float], list[str]]:
    """Call a scorer on `(X, y, params)`. Return its scores by name, and any error messages.

    A single score is named "score". If the scorer raises an error, there are no scores, unless
    `error_score` is "raise". If only some metrics of a multi-metric scorer fail, those get the
    `error_score`.
    """
    from sklearn.metrics._scorer import _MultimetricScorer

    X, y, params = rows
    try:
        result = scorer(estimator, X, y, **params)
    except Exception as error:
        if error_score == "raise":
            raise
        return {}, [f"{type(error).__name__}: {error}"]
    scores, errors = {}, []
    for name, score in (result if isinstance(result, dict) else {"score": result}).items():
        if isinstance(scorer, _MultimetricScorer) and isinstance(score, str):  # A traceback.
            scores[name] = error_score
            errors.append(score.strip().splitlines()[-1])
        elif np.size(score) == 1 and isinstance(np.asarray(score).item(), Real):
            scores[name] = float(np.asarray(score).item())
        else:
            raise ValueError(f"scoring must return a number, not {score!r}.")
    return scores, errors


def sklearn_has_set_splits() -> bool:
    """Return whether the trees of the installed scikit-learn can split on sets of categories."""
    from sklearn.tree._tree import NODE_DTYPE

    return "left_cat_bitset" in NODE_DTYPE.names


def set_categories(estimator: Any, categories: dict[int, F64], encodes: bool) -> None:
    """Tell a fitted tree or forest the ascending values of each of its categorical features.

    If it `encodes`, it replaces those values by their indices. The trees of a forest do not.
    """
    is_categorical = np.isin(np.arange(estimator.n_features_in_), list(categories))
    estimator.is_categorical_ = is_categorical if categories else None
    estimator._preprocessor = None
    if sklearn_has_set_splits():
        estimator.categorical_features = estimator.is_categorical_
    if categories and encodes:
        sample = np.zeros((MAX_CATEGORIES, estimator.n_features_in_))
        for feature, values in categories.items():
            sample[:, feature] = np.resize(values, MAX_CATEGORIES)
        estimator._preprocess_X(sample, reset=True)


def build_sklearn_tree(arrays: Any, categories: dict[int, F64]) -> Any:
    """Return a scikit-learn `Tree`, from `NodeArrays` and the values of categorical features."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    nodes = np.zeros(arrays.node_count, NODE_DTYPE)
    aliases = {"left_child": "children_left", "right_child": "children_right"}
    for field in set(NODE_DTYPE.names) - {"left_cat_bitset"}:
        nodes[field] = getattr(arrays, aliases.get(field, field))
    for node, values in arrays.level_sets.items():
        goes_left = np.full(MAX_CATEGORIES, bool(arrays.missing_go_to_left[node]))
        goes_left[categories[arrays.feature[node]].searchsorted(values)] ^= True
        nodes["left_cat_bitset"][node] = np.packbits(goes_left, bitorder="little").view("<u4")
    counts = np.full(arrays.n_features, -1, np.intp)  # Of each feature's categories.
    counts[list(categories)] = list(map(len, categories.values()))
    shape = arrays.n_features, arrays.n_classes, arrays.n_outputs
    tree = Tree(*shape, counts) if sklearn_has_set_splits() else Tree(*shape)
    sizes = {"max_depth": arrays.max_depth, "node_count": arrays.node_count}
    tree.__setstate__({**sizes, "nodes": nodes, "values": arrays.value})
    return tree
