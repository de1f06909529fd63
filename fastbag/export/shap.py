"""A fitted forest in the form that the shap package reads."""

from typing import Any

import numpy as np

from fastbag.export.nodes import NodeArrays
from fastbag.model.fitted import FittedModel


def to_shap(model: FittedModel) -> dict[str, Any]:
    forest, trees = model.forest_for("to_shap"), []
    for number in range(len(forest)):
        tree = forest[number : number + 1]
        arrays = NodeArrays(tree, model.outputs, model.schema.n_features)
        left, right = arrays.children_left, arrays.children_right
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(arrays.missing_go_to_left, left, right),
                "features": arrays.feature,
                "thresholds": arrays.threshold,
                "values": tree.values() / len(forest),  # shap adds trees up.
                "node_sample_weight": tree.weights.copy(),
            }
        )
    return {
        "trees": trees,
        "input_dtype": np.float64,  # With float32, rows near a threshold would change sides.
        "internal_dtype": np.float64,
        "tree_output": "probability" if model.outputs.classes else "raw_value",
    }
