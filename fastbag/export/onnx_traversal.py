"""Find the leaves of trees with set splits, by ONNX's tensor operators.

`TreeEnsemble` has a test for sets too. But ONNX Runtime 1.21 gets it wrong, and needs time and
memory that grow exponentially with the depth to load it. So here a loop moves every row down every
tree, one level at a time, and looks up the pairs of a node and a value in a hash table.
"""

from collections.abc import Callable

import numpy as np
from onnx import numpy_helper

from fastbag.export.onnx_graph import ML_DOMAIN, Graph
from fastbag.kernels.layout import Array
from fastbag.model.forest import Forest

_LARGEST = np.finfo(np.float64).max


def find_leaves(graph: Graph, forest: Forest, X: str) -> str:
    """Return the (n_rows, n_trees) leaves that the rows reach, numbered across the forest."""
    (lefts, is_split), sets = forest.children(), forest.level_sets()
    missing_right, thresholds = forest.missing_right(), forest.thresholds().copy()
    # A set split first takes a row to the side of missing values, and a look-up then corrects that.
    lefts[sets.nodes] += missing_right[sets.nodes]
    thresholds[is_split] = thresholds[is_split].clip(max=_LARGEST)
    thresholds[sets.nodes] = np.inf
    values, codes = np.unique(sets.values, return_inverse=True)
    stride, owners = len(values) + 1, np.repeat(sets.nodes, sets.sizes)
    correction = _hash_table(graph, owners * stride + codes + 1, 1 - 2 * missing_right[owners])

    # Each feature gets two columns, in which NaN is below every threshold and above every one.
    is_missing, finite = graph("IsNaN", X), graph("Clip", X, -_LARGEST, _LARGEST)
    cells = _interleave(
        graph, *(graph("Where", is_missing, end, finite) for end in (-np.inf, np.inf))
    )
    known = _hash_table(graph, values, np.arange(1, stride))(graph("Add", X, 0.0))  # Without -0.0.
    known, columns = _interleave(graph, known, known), 2 * forest.features() + missing_right

    def step(nodes: str) -> str:
        tested = graph("Gather", columns, nodes)
        cell, code = (graph("GatherElements", matrix, tested, axis=1) for matrix in (cells, known))
        is_right = graph.as_int64(graph("Greater", cell, graph("Gather", thresholds, nodes)))
        child = graph("Add", graph("Gather", lefts, nodes), is_right)
        return graph("Add", child, correction(graph("Add", graph("Mul", nodes, stride), code)))

    shape = graph("Concat", graph("Shape", X, end=1), [len(forest)], axis=0)
    return graph.repeat(int(forest.depths.max()), step, graph("Expand", forest.roots, shape))


def _interleave(graph: Graph, even: str, odd: str) -> str:
    pairs = graph("Concat", graph("Unsqueeze", even, [2]), graph("Unsqueeze", odd, [2]), axis=2)
    return graph("Flatten", pairs)


def _hash_table(graph: Graph, keys: Array, values: Array) -> Callable[[str], str]:
    """Return a function that maps a tensor of keys to their int64 values, and any other to 0."""
    arrays = {"keys_tensor": keys, "values_tensor": values, "default_tensor": np.zeros(1, np.int64)}
    tensors = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
    return lambda tensor: graph("LabelEncoder", tensor, domain=ML_DOMAIN, **tensors)
