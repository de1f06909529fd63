"""A fitted forest in the form that the shap package reads."""

from typing import Any

import numpy as np

from fastbag.export.nodes import NodeArrays
from fastbag.export.thresholds import surviving_thresholds
from fastbag.kernels.layout import F64
from fastbag.model.fitted import FittedModel
from fastbag.text import listed
from fastbag.warning import warn

_MOST_INDICES = np.iinfo(np.int16).max


def to_shap(model: FittedModel, X: F64 | None) -> dict[str, Any]:
    forest, line, trees = model.require_forest("to_shap"), model.line, []
    thresholds, harmed = surviving_thresholds(model, X)
    if harmed:
        remedy = "pass those rows and the explained ones to to_shap, or " * (X is None)
        warn(
            f"With background data, shap rounds thresholds to float32, which is too coarse for "
            f"{listed([*map(repr, harmed)])}, and its sums can be wrong. To be exact, {remedy}use "
            "no background data."
        )
    if (largest := max(np.diff(forest.starts).max(), forest.features().max())) > _MOST_INDICES:
        warn(
            f"With background data, shap numbers nodes and features in 16 bits, but this model's "
            f"reach {largest:,}, so it raises or is wrong. Use no background data, or shap_values, "
            f"or fit with max_leaf_nodes={(_MOST_INDICES + 1) // 2} on at most {_MOST_INDICES:,} "
            "features."
        )
    for number, own in enumerate(np.split(thresholds, forest.starts[1:-1])):
        tree = forest[number : number + 1]
        arrays = NodeArrays(tree, model.outputs, model.schema.n_features, own)
        left, right = arrays.children_left, arrays.children_right
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(arrays.missing_go_to_left, left, right),
                "features": arrays.feature,
                "thresholds": arrays.threshold,
                # shap adds trees up.
                "values": (line.intercepts + line.slopes * tree.values()) / len(forest),
                "node_sample_weight": tree.weights.copy(),
            }
        )
    return {
        "trees": trees,
        "input_dtype": np.float64,  # With float32, rows near a threshold would change sides.
        "internal_dtype": np.float64,
        "tree_output": "probability" if model.outputs.classes else "raw_value",
    }
