"""A fitted forest in the form that the shap package reads."""

from typing import Any

import numpy as np

from fastbag.engine.forest import Forest
from fastbag.estimators.fitted import Fitted
from fastbag.estimators.tree import TreeArrays


def to_shap(forest: Forest, state: Fitted) -> dict[str, Any]:
    trees = []
    for number in range(len(forest)):
        tree = forest[number : number + 1]
        arrays = TreeArrays(tree, state.outputs, state.schema)
        left, right = arrays.children_left, arrays.children_right
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(arrays.missing_go_to_left, left, right),
                "features": arrays.feature,
                "thresholds": arrays.threshold,
                "values": tree.trees.values / len(forest),  # shap adds trees up.
                "node_sample_weight": arrays.weighted_n_node_samples.copy(),
            }
        )
    return {
        "trees": trees,
        "input_dtype": np.float64,  # With float32, rows near a threshold would change sides.
        "internal_dtype": np.float64,
        "tree_output": "probability" if state.outputs.classes else "raw_value",
    }
