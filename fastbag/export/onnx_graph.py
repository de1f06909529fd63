"""A small builder that lets an ONNX graph be written as nested function calls."""

from collections.abc import Callable, Collection
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 21, ML_DOMAIN: 5}
_IR_VERSION = 10  # The oldest that supports those opsets, so that the most runtimes accept it.


class Graph:
    """An ONNX graph under construction.

    A tensor is represented by its name, and any other argument of an operator becomes a constant.
    For example, `graph("Add", graph("Mul", x, 2.0), 1.0)` returns the name of a tensor for 2x + 1.
    The `reserved` names are kept for inputs, and no other tensor takes them.
    """

    def __init__(self, reserved: Collection[str]) -> None:
        self.tree_bytes = 0  # An upper bound on the size of the trees so far.
        self._reserved = reserved
        self._names = (f"_{k}" for k in count() if f"_{k}" not in reserved)
        self._parts: dict[str, Any] = {"nodes": [], "inputs": [], "outputs": [], "initializer": []}

    def input(self, name: str, dtype: Any, n_columns: int) -> str:
        """Declare an input of the shape (n_rows, n_columns), and return it."""
        self._parts["inputs"].append(_value_info(name, dtype, ["rows", n_columns]))
        return name

    def output(self, name: str, tensor: str, dtype: Any, row_shape: list[int]) -> None:
        """Declare a tensor as an output. If its name is reserved, underscores are appended."""
        while name in self._reserved:
            name += "_"
        self._parts["nodes"].append(helper.make_node("Identity", [tensor], [name]))
        self._parts["outputs"].append(_value_info(name, dtype, ["rows", *row_shape]))

    def __call__(self, operator: str, *args: Any, n_results: int = 1, **attributes: Any) -> str:
        """Add an operator, and return its first result."""
        inputs = [value if isinstance(value, str) else self._constant(value) for value in args]
        results = [next(self._names) for _ in range(n_results)]
        self._parts["nodes"].append(helper.make_node(operator, inputs, results, **attributes))
        return results[0]

    def scan(self, blocks: str, function: Callable[[str], str]) -> str:
        """Apply a function to each float64 matrix of a 3-D tensor, and stack the results."""
        block = next(self._names)
        inputs = [_value_info(block, np.float64, [None, None])]
        body = self._subgraph(
            inputs, lambda: [_value_info(function(block), np.float64, [None, None])]
        )
        return self("Scan", blocks, body=body, num_scan_inputs=1)

    def repeat(self, count: int, function: Callable[[str], str], start: str) -> str:
        """Apply a function to an int64 matrix, and again to each result, `count` times in all."""
        iteration, goes_on, matrix = (next(self._names) for _ in range(3))
        inputs = [
            _value_info(iteration, np.int64, []),
            _value_info(goes_on, np.bool_, []),
            _value_info(matrix, np.int64, [None, None]),
        ]

        def build_outputs() -> list[Any]:
            condition = _value_info(self("Identity", goes_on), np.bool_, [])
            return [condition, _value_info(function(matrix), np.int64, [None, None])]

        return self("Loop", count, True, start, body=self._subgraph(inputs, build_outputs))

    def _subgraph(self, inputs: list[Any], build_outputs: Callable[[], list[Any]]) -> Any:
        """Return the graph of the operators that `build_outputs` adds."""
        outer_nodes, self._parts["nodes"] = self._parts["nodes"], []
        outputs = build_outputs()
        body = helper.make_graph(self._parts["nodes"], "block", inputs, outputs)
        self._parts["nodes"] = outer_nodes
        return body

    def as_float64(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.DOUBLE)

    def as_int64(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.INT64)

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self._parts["initializer"].append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def model(self) -> Any:
        """Return the finished `onnx.ModelProto`."""
        return helper.make_model(
            helper.make_graph(name="fastbag", **self._parts),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fastbag",
        )


def _value_info(name: str, dtype: Any, shape: list[Any]) -> Any:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)
