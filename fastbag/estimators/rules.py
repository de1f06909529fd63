"""Read a scikit-learn decision tree's parameters as rules for the compiled grower."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from fastbag.engine.bags import Draws
from fastbag.engine.growing import MAX_PAIRWISE_ROWS, NO_DEPTH_LIMIT, Recipe
from fastbag.estimators.sampling import combine_weights
from fastbag.estimators.training import Training
from fastbag.kernels.layout import ENTROPY, GINI, SQUARED_ERROR, Rules

CRITERIA = {"squared_error": SQUARED_ERROR, "gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}


def is_compilable(estimator: Any, classes: bool) -> bool:
    """Return whether the engine grows this kind of member. A subclass may do anything."""
    return (
        type(estimator) is (DecisionTreeClassifier if classes else DecisionTreeRegressor)
        and estimator.splitter == "best"
        and estimator.criterion in CRITERIA
        and estimator.monotonic_cst is None
    )


def count_rows(amount: float, n_rows: int) -> int:
    """Return a count as it is, and a fraction of the rows rounded up."""
    return min(int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows), 2**31)


def count_features(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, Integral):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        return max(int((math.sqrt if max_features == "sqrt" else math.log2)(n_features)), 1)
    return max(int(max_features * n_features), 1)


def read_rules(tree: Any, n_rows: int, n_features: int, all_columns: bool) -> Rules:
    """Return the rules for trees that see `n_features` columns, which may be all of X."""
    min_rows_leaf = count_rows(tree.min_samples_leaf, n_rows)
    tried = count_features(tree.max_features, n_features)
    # A tree of n leaves is at most n - 1 deep.
    deepest = min((tree.max_leaf_nodes or NO_DEPTH_LIMIT + 1) - 1, NO_DEPTH_LIMIT)
    return Rules(
        criterion=CRITERIA[tree.criterion],
        whole_weights=True,
        max_depth=int(min(tree.max_depth or deepest, deepest)),
        min_rows_split=max(count_rows(tree.min_samples_split, n_rows), 2 * min_rows_leaf),
        min_rows_leaf=min_rows_leaf,
        min_weight_fraction=float(tree.min_weight_fraction_leaf),
        min_decrease=float(tree.min_impurity_decrease),
        max_features=0 if all_columns and tried == n_features else tried,
        max_pairwise_rows=MAX_PAIRWISE_ROWS,
        screen=True,
    )


def read_recipe(tree: Any, training: Training, draws: Draws) -> Recipe:
    """Return the recipe for trees like this unfitted one."""
    tree._validate_params()
    n_rows, n_features = training.X.shape
    if getattr(tree, "class_weight", None) is not None:
        class_weights = compute_sample_weight(tree.class_weight, training.y)
        draws = replace(draws, weights=combine_weights(draws.weights, class_weights))
    seen = n_features if draws.features is None else draws.features.strata[0].draws
    rules = read_rules(tree, n_rows, seen, all_columns=draws.features is None)
    return Recipe(rules, training.outputs.width, draws, tree.max_leaf_nodes, tree.ccp_alpha)
