"""A whole model in ONNX, from raw columns to the prediction, in float64."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from fastbag.data.outputs import Outputs
from fastbag.export.onnx_columns import encode, input_names
from fastbag.export.onnx_graph import ML, Graph
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.calibration import Line, Power
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest

_MOST_BYTES = 2**31 - 1  # Of a protocol buffer.
_BYTES_PER_NODE = 24  # At most, without its values.
_SUM, _AT_OR_BELOW = 1, 0


def build_model(model: FittedModel) -> Any:
    forest, outputs = model.forest_for("ONNX"), model.outputs
    if (size := forest.n_nodes * (_BYTES_PER_NODE + 4 * forest.width)) > _MOST_BYTES:
        raise ValueError(
            f"An ONNX file holds 2 GB, but this model may take {size / 2**30:,.1f}. Fit fewer or "
            "smaller trees."
        )
    graph = Graph(set(input_names(model.schema)))
    means = graph("Div", _sums(graph, forest, encode(graph, model.schema)), float(len(forest)))
    if isinstance(line := model.calibration, Line):
        means = graph("Add", line.intercepts, graph("Mul", line.slopes, means))
        means = graph("Min", graph("Max", means, line.lowest), line.highest)
    elif isinstance(power := model.calibration, Power):
        parts = _by_output(graph, graph("Pow", means, power.exponent), outputs)
        means = graph(
            "Concat", *(graph("Div", p, graph("ReduceSum", p, [1])) for p in parts), axis=1
        )
    prediction, dtype = _labels(graph, means, outputs) if outputs.classes else (means, np.float64)
    if outputs.count == 1:
        graph.output("prediction", graph("Squeeze", prediction, [1]), dtype, [])
    else:
        graph.output("prediction", prediction, dtype, [outputs.count])
    if outputs.classes:
        graph.output("probabilities", means, np.float64, [outputs.width])
    return graph.model()


def _sums(graph: Graph, forest: Forest, X: str) -> str:
    leaves = ~forest.children()[1]
    values = forest.values()[leaves]
    if forest.width == 1:
        return _walk(graph, forest, X, values[:, 0], np.zeros(len(values), np.int64))
    # A leaf of ONNX holds one number. Here it is a row of a table, in a column for each tree.
    table, rows = np.unique(values, axis=0, return_inverse=True)
    found = _walk(graph, forest, X, rows.ravel().astype(np.float64), forest.owners()[leaves])
    return graph("ReduceSum", graph("Gather", table, graph.as_integers(found)), [1], keepdims=0)


def _walk(graph: Graph, forest: Forest, X: str, weights: F64, targets: I64) -> str:
    """Return the sums of the leaves' weights, each in the column of its target."""
    lefts, splits = forest.children()
    # A tree needs a split, so a lone leaf gets one that leads to it both ways.
    listed = splits.copy()
    listed[forest.roots] = True
    split_numbers, leaf_numbers = np.cumsum(listed) - 1, np.cumsum(~splits) - 1
    numbers, branches = np.where(splits, split_numbers, leaf_numbers), {}
    for side, children in [("true", lefts[listed]), ("false", (lefts + splits)[listed])]:
        branches[f"nodes_{side}nodeids"] = numbers[children].tolist()
        branches[f"nodes_{side}leafs"] = _flags(~splits[children])
    return graph(
        "TreeEnsemble",
        X,
        domain=ML,
        aggregate_function=_SUM,
        n_targets=int(targets.max()) + 1,
        tree_roots=split_numbers[forest.roots].tolist(),
        nodes_featureids=forest.features()[listed].tolist(),
        nodes_modes=numpy_helper.from_array(np.full(listed.sum(), _AT_OR_BELOW, np.uint8)),
        nodes_splits=numpy_helper.from_array(forest.thresholds()[listed]),
        nodes_missing_value_tracks_true=_flags(~forest.missing_right()[listed]),
        leaf_targetids=targets.tolist(),
        leaf_weights=numpy_helper.from_array(weights),
        **branches,
    )


def _flags(marked: Array) -> list[int]:
    return list(marked.astype(int).tolist())


def _by_output(graph: Graph, means: str, outputs: Outputs) -> list[str]:
    bounds = zip(outputs.offsets, outputs.class_ends, strict=True)
    return [graph("Slice", means, [first], [stop], [1]) for first, stop in bounds]


def _labels(graph: Graph, means: str, outputs: Outputs) -> tuple[str, Any]:
    labels = np.array(outputs.channel_labels())
    if labels.dtype.kind not in "biufU" or outputs.classes[0].dtype.kind in "mM":
        raise ValueError("ONNX takes class labels that are numbers or text.")
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    choices = [graph("ArgMax", part, axis=1) for part in _by_output(graph, means, outputs)]
    channels = graph("Add", graph("Concat", *choices, axis=1), outputs.offsets.astype(np.int64))
    return graph("Gather", labels, channels), labels.dtype
