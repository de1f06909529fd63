"""Build the ONNX graph of a whole model, from raw columns to the prediction, in float64."""

from typing import Any

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.export.onnx_columns import encode
from fastbag.export.onnx_graph import Graph
from fastbag.export.onnx_trees import sum_of_trees
from fastbag.model.calibration import LinearCalibration, TemperatureScaling
from fastbag.model.fitted import Component, FittedModel
from fastbag.model.linear_term import LinearTerm


def build_model(model: FittedModel) -> Any:
    """Return an `onnx.ModelProto` that encodes X, sums the trees and applies any calibration.

    Its outputs are "prediction" and, for a classifier, "probabilities".
    """
    components, outputs, calibration = model.components("ONNX"), model.outputs, model.calibration
    graph = Graph(reserved=set(model.schema.labels or ["X"]))
    X = encode(graph, model.schema)
    means = graph("Sum", *(_weighted_mean(graph, component, X) for component in components))
    if isinstance(calibration, LinearCalibration):
        means = graph("Add", calibration.intercepts, graph("Mul", calibration.slopes, means))
        means = graph("Min", graph("Max", means, calibration.lowest), calibration.highest)
    elif isinstance(calibration, TemperatureScaling):
        if (floors := calibration.floors) is not None:
            below = graph("Div", floors**2, graph("Sub", 2 * floors, graph("Min", means, floors)))
            means = graph("Where", graph("GreaterOrEqual", means, floors), means, below)
        powers = _split_by_output(graph, graph("Pow", means, calibration.exponent), outputs)
        normalised = [graph("Div", part, graph("ReduceSum", part, [1])) for part in powers]
        means = graph("Concat", *normalised, axis=1)
    prediction, dtype = _labels(graph, means, outputs) if outputs.classes else (means, np.float64)
    if outputs.n_outputs == 1:
        graph.output("prediction", graph("Squeeze", prediction, [1]), dtype, [])
    else:
        graph.output("prediction", prediction, dtype, [outputs.n_outputs])
    if outputs.classes:
        graph.output("probabilities", means, np.float64, [outputs.n_values])
    return graph.model()


def _weighted_mean(graph: Graph, component: Component, X: str) -> str:
    """Return the mean of a component's members, times its weight."""
    members, weight, _ = component
    terms = [_linear_term(graph, term, X) for term in members.linear_terms]
    sums = graph("Sum", sum_of_trees(graph, members.trees, X), *terms)
    return graph("Mul", graph("Div", sums, float(len(members))), weight)


def _linear_term(graph: Graph, term: LinearTerm, X: str) -> str:
    if not len(term.features):
        return graph("Identity", term.intercepts)
    cells = graph("Gather", X, term.features, axis=1)
    cells = graph("Where", graph("IsNaN", cells), term.means, cells)
    clipped = graph("Min", graph("Max", cells, term.lowest), term.highest)
    z = graph("Div", graph("Sub", clipped, term.means), term.deviations)
    return graph("Add", graph("MatMul", z, term.coefficients), term.intercepts)


def _split_by_output(graph: Graph, probabilities: str, outputs: Outputs) -> list[str]:
    """Split an (n_rows, n_values) tensor into the columns of each output's classes."""
    bounds = zip(outputs.class_starts, outputs.class_ends, strict=True)
    return [graph("Slice", probabilities, [first], [stop], [1]) for first, stop in bounds]


def _labels(graph: Graph, means: str, outputs: Outputs) -> tuple[str, Any]:
    """Return the (n_rows, n_outputs) predicted labels, and their dtype."""
    labels = np.array(outputs.class_labels())
    if labels.dtype.kind not in "biufU" or outputs.classes[0].dtype.kind in "mM":
        raise ValueError("ONNX takes class labels that are numbers or text.")
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    best = [graph("ArgMax", part, axis=1) for part in _split_by_output(graph, means, outputs)]
    if outputs.threshold is not None:
        positive = graph("Slice", means, [1], [2], [1])
        best = [graph.as_int64(graph("GreaterOrEqual", positive, outputs.threshold))]
    indices = graph("Add", graph("Concat", *best, axis=1), outputs.class_starts.astype(np.int64))
    return graph("Gather", labels, indices), labels.dtype
