"""Teach Numba the vector type of `lanes.py`, and its operators."""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANE_BITS = 3
LANES = 1 << LANE_BITS


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


MASK = LanesType(types.boolean)
INT32 = ir.IntType(32)


class Emitter:
    """Writes the IR of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type
        self.lanes = next((t for t in self.types[::-1] if isinstance(t, LanesType)), self.result)
        self.is_float = isinstance(getattr(self.lanes, "dtype", None), types.Float)

    def scalar(self, position: int, dtype: Any) -> Any:
        return self.context.cast(self.builder, self.values[position], self.types[position], dtype)

    def vector(self, position: int, lanes: Any = None) -> Any:
        """Return an argument as a vector, repeating it if it is a scalar."""
        if isinstance(self.types[position], LanesType):
            return self.values[position]
        lanes = lanes or self.lanes
        empty = ir.Constant(self.context.get_value_type(lanes), ir.Undefined)
        first = self.builder.insert_element(empty, self.scalar(position, lanes.dtype), INT32(0))
        return self.shuffle(first, [0] * LANES)

    def shuffle(self, vector: Any, order: list[int]) -> Any:
        indices = ir.Constant(ir.VectorType(INT32, len(order)), order)
        return self.builder.shuffle_vector(vector, vector, indices)

    def compare(self, symbol: str, left: Any, right: Any) -> Any:
        emit = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return emit(symbol, left, right)

    def extreme(self, symbol: str, left: Any, right: Any) -> Any:
        return self.builder.select(self.compare(symbol, left, right), left, right)

    def intrinsic(self, name: str, vector: Any, *flags: Any) -> Any:
        signature = ir.FunctionType(vector.type, [value.type for value in (vector, *flags)])
        name = f"llvm.{name}.v{LANES}{vector.type.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [vector, *flags])

    def reduce(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Fold halves together, in an order that does not depend on the CPU."""
        vector = self.values[0]
        while (half := vector.type.count // 2) > 0:
            lower = self.shuffle(vector, list(range(half)))
            vector = combine(lower, self.shuffle(vector, list(range(half, 2 * half))))
        return self.builder.extract_element(vector, INT32(0))

    def address(self, index: Any, count: int) -> Any:
        """Point at `count` items of the first argument, a flat array."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])
        if numba.config.BOUNDSCHECK:
            for end in (index, self.builder.add(index, index.type(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems)
        return self.builder.gep(array.data, [index], inbounds=True)

    def vector_address(self) -> Any:
        vector = self.context.get_value_type(LanesType(self.types[0].dtype))
        first = self.address(self.scalar(1, types.intp), LANES)
        return self.builder.bitcast(first, vector.as_pointer())

    def lane_addresses(self, lanes: int = LANES) -> list[Any]:
        indices = [self.builder.extract_element(self.values[1], INT32(k)) for k in range(lanes)]
        return [self.address(self.builder.zext(index, ir.IntType(64)), 1) for index in indices]


def _define(name: Any, typer: Callable[..., Any], emit: Callable[..., Any], *overloads: Any) -> Any:
    type_callable(name)(lambda context: typer)
    for arguments in overloads or [(types.VarArg(types.Any),)]:
        lower_builtin(name, *arguments)(lambda *call: emit(Emitter(*call)))
    return name


def primitive(typer: Callable[..., Any]) -> Callable[[Callable[[Emitter], Any]], Any]:
    """Make a function callable in kernels, from its result type and the code that emits it."""
    return lambda emit: _define(emit, typer, emit)


def _define_operator(name: Any, emit: Callable[..., Any], result: Any = None) -> None:
    def typer(left: Any, right: Any) -> Any:
        lanes = {operand for operand in (left, right) if isinstance(operand, LanesType)}
        return (result or lanes.pop()) if len(lanes) == 1 else None

    operands = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    _define(name, typer, lambda e: emit(e, e.vector(0), e.vector(1)), *operands)


def _arithmetic(for_integers: str, for_floats: str = "") -> Callable[..., Any]:
    return lambda e, a, b: getattr(e.builder, for_floats if e.is_float else for_integers)(a, b)


def _with_symbol(method: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    return lambda e, a, b: method(e, symbol, a, b)


add = _arithmetic("add", "fadd")
for _name, _emit in {
    "add": add,
    "sub": _arithmetic("sub", "fsub"),
    "mul": _arithmetic("mul", "fmul"),
    "truediv": _arithmetic("", "fdiv"),
    "and": _arithmetic("and_"),
    "or": _arithmetic("or_"),
    "xor": _arithmetic("xor"),
    "lshift": _arithmetic("shl"),
    "rshift": lambda e, a, b: (e.builder.ashr if e.lanes.dtype.signed else e.builder.lshr)(a, b),
}.items():
    _define_operator(getattr(operator, f"__{_name}__"), _emit)
    _define_operator(getattr(operator, f"__i{_name}__"), _emit)
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), _with_symbol(Emitter.compare, _symbol), MASK)
