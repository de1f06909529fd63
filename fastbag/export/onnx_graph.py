"""Write an ONNX graph as nested calls."""

from collections.abc import Callable, Collection
from itertools import count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10  # The oldest that holds those, so that the most runtimes take the file.


class Graph:
    """A value in it is a name. Any other argument of an operator becomes a constant."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved = reserved
        self._names = (name for k in count() if (name := f"_{k}") not in reserved)
        self._parts: dict[str, Any] = {
            part: [] for part in ("nodes", "inputs", "outputs", "initializer")
        }

    def input(self, name: str, dtype: Any, width: int) -> str:
        self._parts["inputs"].append(_described(name, dtype, [width]))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        while name in self._reserved:
            name += "_"
        self._parts["nodes"].append(helper.make_node("Identity", [value], [name]))
        self._parts["outputs"].append(_described(name, dtype, shape))

    def __call__(
        self, operator: str, *arguments: Any, n_results: int = 1, **attributes: Any
    ) -> str:
        """Add an operator, and return its first result."""
        inputs = [value if isinstance(value, str) else self._constant(value) for value in arguments]
        results = [next(self._names) for _ in range(n_results)]
        self._parts["nodes"].append(helper.make_node(operator, inputs, results, **attributes))
        return results[0]

    def scan(self, blocks: str, work: Callable[[str], str]) -> str:
        """Apply `work` to each float64 matrix of a stack in turn, and stack its results."""
        outer = self._parts["nodes"]
        self._parts["nodes"], block = [], next(self._names)
        given, found = (
            helper.make_tensor_value_info(name, _element_type(np.float64), [None, None])
            for name in (block, work(block))
        )
        body = helper.make_graph(self._parts["nodes"], "block", [given], [found])
        self._parts["nodes"] = outer
        return self("Scan", blocks, body=body, num_scan_inputs=1)

    def as_doubles(self, value: str) -> str:
        return self("Cast", value, to=_element_type(np.float64))

    def as_integers(self, value: str) -> str:
        return self("Cast", value, to=_element_type(np.int64))

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self._parts["initializer"].append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def model(self) -> Any:
        return helper.make_model(
            helper.make_graph(name="fastbag", **self._parts),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fastbag",
        )


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(name: str, dtype: Any, shape: list[int]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *shape])
