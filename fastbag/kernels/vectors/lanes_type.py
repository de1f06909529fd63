"""Define the Numba type of the vectors in `lanes.py`, its operators, and a way to add functions."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANE_BITS = 3
LANES = 1 << LANE_BITS


class LanesType(types.Type):
    """The Numba type of a vector with `count` elements of one dtype."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")

    @property
    def is_unsigned(self) -> bool:
        """Whether the elements compare and widen as unsigned, which only uint8 and uint16 do."""
        return self.dtype in (types.uint8, types.uint16, types.boolean)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    """Tells Numba to represent a `LanesType` as an LLVM vector."""

    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


INT32 = ir.IntType(32)


class Emitter:
    """Emits the LLVM IR for one call of a vector function or operator.

    `values` and `types` are the LLVM values and the Numba types of the call's arguments, and
    `result` is its Numba result type. `lanes` is the type to which scalar arguments are broadcast:
    that of the last vector argument, or else that of the result.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type
        self.lanes = next((t for t in self.types[::-1] if isinstance(t, LanesType)), self.result)
        self.is_float = isinstance(getattr(self.lanes, "dtype", None), types.Float)

    def scalar(self, position: int, dtype: Any) -> Any:
        """Return a scalar argument, cast to a dtype."""
        return self.context.cast(self.builder, self.values[position], self.types[position], dtype)

    def vector(self, position: int, lanes: Any = None) -> Any:
        """Return an argument as a vector, broadcasting it if it is a scalar."""
        if isinstance(self.types[position], LanesType):
            return self.values[position]
        lanes = self.lanes if lanes is None else lanes
        empty = ir.Constant(self.context.get_value_type(lanes), ir.Undefined)
        first = self.builder.insert_element(empty, self.scalar(position, lanes.dtype), INT32(0))
        return self.shuffle(first, first, [0] * lanes.count)

    def shuffle(self, first: Any, second: Any, indices: Sequence[int]) -> Any:
        """Return the elements at some indices of the concatenation of two vectors."""
        constant = ir.Constant(ir.VectorType(INT32, len(indices)), list(indices))
        return self.builder.shuffle_vector(first, second, constant)

    def compare(self, left: Any, right: Any, symbol: str) -> Any:
        """Return a mask. Any comparison with NaN is false."""
        if self.is_float:
            return self.builder.fcmp_ordered(symbol, left, right)
        emit = self.builder.icmp_unsigned if self.lanes.is_unsigned else self.builder.icmp_signed
        return emit(symbol, left, right)

    def extremum(self, left: Any, right: Any, symbol: str) -> Any:
        """Return the lane-wise minimum for "<", or the maximum for ">"."""
        return self.builder.select(self.compare(left, right, symbol), left, right)

    def intrinsic(self, name: str, vector: Any, *flags: Any) -> Any:
        """Call the LLVM intrinsic of this name on a vector."""
        signature = ir.FunctionType(vector.type, [value.type for value in (vector, *flags)])
        name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [vector, *flags])

    def reduce(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Reduce the first argument to a scalar by halving it, in the same order on every CPU."""
        vector = self.values[0]
        while (half := vector.type.count // 2) > 0:
            lower = self.shuffle(vector, vector, range(half))
            vector = combine(lower, self.shuffle(vector, vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, INT32(0))

    def address(self, index: Any, count: int) -> Any:
        """Return a pointer to `count` items of the first argument, an array read as flat."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0])
        if numba.config.BOUNDSCHECK:
            for end in (index, self.builder.add(index, index.type(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems)
        return self.builder.gep(array.data, [index], inbounds=True)

    def vector_address(self) -> Any:
        """Return a pointer to the vector of the array's items from the second argument on."""
        vector = self.context.get_value_type(self.lanes)
        first = self.address(self.scalar(1, types.intp), self.lanes.count)
        return self.builder.bitcast(first, vector.as_pointer())

    def lane_addresses(self, n_lanes: int = LANES) -> list[Any]:
        """Return a pointer into the array for each unsigned index in the second argument."""
        indices = [self.builder.extract_element(self.values[1], INT32(k)) for k in range(n_lanes)]
        return [self.address(self.builder.zext(index, ir.IntType(64)), 1) for index in indices]


def _register(key: Any, typer: Callable[..., Any], emit: Any, *signatures: Any) -> Any:
    """Tell Numba how to type and how to emit calls of the function `key`, and return that."""
    type_callable(key)(lambda context: typer)
    for arguments in signatures or [(types.VarArg(types.Any),)]:
        lower_builtin(key, *arguments)(lambda *call: emit(Emitter(*call)))
    return key


def primitive(typer: Callable[..., Any]) -> Callable[[Callable[[Emitter], Any]], Any]:
    """Return a decorator that turns a function which emits IR into one that kernels can call.

    `typer` takes the Numba types of a call's arguments, and returns the type of its result or None
    to reject the call. The decorated function takes an `Emitter`, and returns the result's value.
    """
    return lambda emit: _register(emit, typer, emit)


def _define_operator(name: str, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Define an operator, such as "add", for two vectors of one type or a vector and a scalar."""

    def typer(left: Any, right: Any) -> Any:
        lanes = {operand for operand in (left, right) if isinstance(operand, LanesType)}
        if len(lanes) != 1:
            return None
        return LanesType(types.boolean, lanes.pop().count) if gives_mask else lanes.pop()

    function = getattr(operator, f"__{name}__")
    signatures = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    _register(function, typer, lambda e: emit(e, e.vector(0), e.vector(1)), *signatures)


def _arithmetic(for_integers: str, for_floats: str = "") -> Callable[..., Any]:
    """Return the emitter of a binary operator, given the names of its LLVM instructions."""
    return lambda e, a, b: getattr(e.builder, for_floats if e.is_float else for_integers)(a, b)


add = _arithmetic("add", "fadd")
_ARITHMETIC = {
    "add": add,
    "sub": _arithmetic("sub", "fsub"),
    "mul": _arithmetic("mul", "fmul"),
    "truediv": _arithmetic("", "fdiv"),
    "and": _arithmetic("and_"),
    "or": _arithmetic("or_"),
    "xor": _arithmetic("xor"),
    "lshift": _arithmetic("shl"),
    "rshift": lambda e, a, b: (e.builder.ashr if e.lanes.dtype.signed else e.builder.lshr)(a, b),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

for _name, _emit in _ARITHMETIC.items():
    _define_operator(_name, _emit)
    _define_operator(f"i{_name}", _emit)
for _name, _symbol in _COMPARISONS.items():
    _define_operator(_name, partial(Emitter.compare, symbol=_symbol), gives_mask=True)
