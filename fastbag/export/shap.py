"""Export a model as the dictionary that `shap.TreeExplainer` accepts as a model.

With background data, shap rounds thresholds to float32 and stores indices in 16 bits. The export
moves thresholds to allow for the first where it can, and otherwise warns.
"""

from typing import Any

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.export.nodes import NodeArrays
from fastbag.export.shap_steps import step_trees
from fastbag.export.thresholds import as_float32, may_need_float64, short_decimals
from fastbag.kernels.layout import F64, Array
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.text import join_names
from fastbag.warning import warn

_MAX_INDEX = np.iinfo(np.int16).max
_LOW_BITS = (1 << 22) - 1  # They are zero in the midpoint of two float32 values of similar size.


def to_shap(model: FittedModel, X: F64 | None) -> dict[str, Any]:
    """Return the model for `shap.TreeExplainer`.

    X, if given, holds the encoded background rows and the rows to explain.
    """
    components, line, unsafe = model.components("to_shap"), model.linear_calibration, set[int]()
    forests = [component.members.trees for component in components]
    if any(forest.has_set_splits for forest in forests):
        raise ValueError(
            "This model splits on sets of levels, but shap takes only thresholds. Use shap_values "
            "or explain, whose result shap can plot, or fit with categorical_features=None."
        )
    if (largest := max(max(f.tree_sizes.max(), f.features().max()) for f in forests)) > _MAX_INDEX:
        warn(
            f"With background data, shap numbers nodes and features in 16 bits, but this model's "
            f"reach {largest:,}, so it raises or is wrong. Use no background data, or shap_values, "
            f"or fit with max_leaf_nodes={(_MAX_INDEX + 1) // 2} on at most {_MAX_INDEX:,} "
            "features."
        )
    trees, intercepts = [], line.intercepts
    for members, weight, _ in components:
        factors = line.slopes * weight / len(members)  # shap sums the trees.
        thresholds = _thresholds_for_shap(model, members.trees, X, unsafe)
        of_members = _shap_trees(model, members.trees, thresholds)
        for tree in of_members + step_trees(members.linear_terms, X):
            trees.append(tree | {"values": factors * tree["values"]})
        intercepts = intercepts + factors * sum(term.intercepts for term in members.linear_terms)
    trees[0]["values"] += intercepts
    if unsafe:
        names = [repr(model.schema.feature_names()[feature]) for feature in sorted(unsafe)]
        remedy = "pass those rows and the explained ones to to_shap, or " if X is None else ""
        warn(
            f"With background data, shap rounds thresholds to float32, which is too coarse for "
            f"{join_names(names)}, and its sums can be wrong. To be exact, {remedy}use no "
            "background data."
        )
    return {
        "trees": trees,
        "input_dtype": np.float64,  # With float32, rows near a threshold would change sides.
        "internal_dtype": np.float64,
        "tree_output": "probability" if model.outputs.classes else "raw_value",
    }


def _shap_trees(model: FittedModel, forest: Forest, thresholds: F64) -> list[dict[str, Any]]:
    trees, outputs = [], Outputs(forest.n_values)
    for index, tree_thresholds in enumerate(np.split(thresholds, forest.starts[1:-1])):
        tree = forest[index : index + 1]
        arrays = NodeArrays(tree, outputs, model.schema.n_features, tree_thresholds)
        left, right = arrays.children_left, arrays.children_right
        shap_tree = {
            "children_left": left,
            "children_right": right,
            "children_default": np.where(arrays.missing_go_to_left, left, right),
            "features": arrays.feature,
            "thresholds": arrays.threshold,
            "values": tree.values(),
            "node_sample_weight": tree.weights.copy(),
        }
        trees.append(shap_tree)
    return trees


def _thresholds_for_shap(
    model: FittedModel, forest: Forest, X: F64 | None, unsafe: set[int]
) -> F64:
    """Return each node's threshold, and add to `unsafe` the features that rounding may affect.

    A threshold moves only if rounding would take it past a value, and then by less than one step of
    float32. The values are those in X or, without X, those that the thresholds suggest.
    """
    thresholds = forest.thresholds().copy()
    for feature, nodes in forest.splits_by_feature():
        exact, is_safe = thresholds[nodes], False
        if X is not None or not may_need_float64(model, feature, exact):
            values = _likely_values(exact) if X is None else X[:, feature]
            thresholds[nodes], is_safe = _move_thresholds(exact, values)
        if not is_safe:
            unsafe.add(feature)
    return thresholds


def _likely_values(thresholds: F64) -> F64:
    """Return the values near a feature's thresholds that the feature is likely to take."""
    distinct = np.unique(thresholds)
    if not (distinct.view(np.int64) & _LOW_BITS).any():  # The column held float32.
        return as_float32(distinct).astype(np.float64)
    return short_decimals(distinct)


def _move_thresholds(thresholds: F64, values: F64) -> tuple[F64, bool]:
    """Move each threshold to the float32 on its other side, if only that splits the values alike.

    Also return whether all the thresholds, once rounded, now split the values as they did before.
    """
    values = np.unique(values[~np.isnan(values)])

    def splits_alike(rounded: Array) -> Array:
        return values.searchsorted(rounded, "right") == values.searchsorted(thresholds, "right")

    nearest = as_float32(thresholds)
    other = np.nextafter(nearest, as_float32(np.where(nearest < thresholds, np.inf, -np.inf)))
    moved = np.where(~splits_alike(nearest) & splits_alike(other), other, thresholds)
    return moved, bool(splits_alike(as_float32(moved)).all())
