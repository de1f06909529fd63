"""A whole model in ONNX, from raw columns to the prediction, in float64."""

from typing import Any

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.export.onnx_columns import encode, input_names
from fastbag.export.onnx_graph import Graph
from fastbag.export.onnx_trees import sum_of_trees
from fastbag.model.calibration import LinearCalibration, TemperatureScaling
from fastbag.model.fitted import FittedModel


def build_model(model: FittedModel) -> Any:
    forest, outputs = model.require_forest("ONNX"), model.outputs
    graph = Graph(set(input_names(model.schema)))
    means = graph(
        "Div", sum_of_trees(graph, forest, encode(graph, model.schema)), float(len(forest))
    )
    if isinstance(line := model.calibration, LinearCalibration):
        means = graph("Add", line.intercepts, graph("Mul", line.slopes, means))
        means = graph("Min", graph("Max", means, line.lowest), line.highest)
    elif isinstance(power := model.calibration, TemperatureScaling):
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
        graph.output("probabilities", means, np.float64, [outputs.n_values])
    return graph.model()


def _by_output(graph: Graph, means: str, outputs: Outputs) -> list[str]:
    bounds = zip(outputs.offsets, outputs.class_ends, strict=True)
    return [graph("Slice", means, [first], [stop], [1]) for first, stop in bounds]


def _labels(graph: Graph, means: str, outputs: Outputs) -> tuple[str, Any]:
    labels = np.array(outputs.class_labels())
    if labels.dtype.kind not in "biufU" or outputs.classes[0].dtype.kind in "mM":
        raise ValueError("ONNX takes class labels that are numbers or text.")
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    choices = [graph("ArgMax", part, axis=1) for part in _by_output(graph, means, outputs)]
    channels = graph("Add", graph("Concat", *choices, axis=1), outputs.offsets.astype(np.int64))
    return graph("Gather", labels, channels), labels.dtype
