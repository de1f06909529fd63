"""A vector of eight numbers that kernels use like one number.

Operators work lane by lane, and a scalar operand takes the type of the lanes. All of it is
portable LLVM IR: the compiler picks AVX2, NEON or scalar code, and the results are the same bits.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8

Lanes = Any
"""For annotations: values of this type exist only inside compiled code."""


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
_INT32 = ir.IntType(32)


class _Emitter:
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
        first = self.builder.insert_element(empty, self.scalar(position, lanes.dtype), _INT32(0))
        return self.shuffle(first, [0] * LANES)

    def shuffle(self, vector: Any, order: list[int]) -> Any:
        indices = ir.Constant(ir.VectorType(_INT32, len(order)), order)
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
        return self.builder.extract_element(vector, _INT32(0))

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
        indices = [self.builder.extract_element(self.values[1], _INT32(k)) for k in range(lanes)]
        return [self.address(self.builder.zext(index, ir.IntType(64)), 1) for index in indices]


def _define(name: Any, typer: Callable[..., Any], emit: Callable[..., Any], *overloads: Any) -> Any:
    type_callable(name)(lambda context: typer)
    for arguments in overloads or [(types.VarArg(types.Any),)]:
        lower_builtin(name, *arguments)(lambda *call: emit(_Emitter(*call)))
    return name


def _primitive(typer: Callable[..., Any]) -> Callable[[Callable[[_Emitter], Any]], Any]:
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


_add = _arithmetic("add", "fadd")
for _name, _emit in {
    "add": _add,
    "sub": _arithmetic("sub", "fsub"),
    "mul": _arithmetic("mul", "fmul"),
    "truediv": _arithmetic("", "fdiv"),
    "and": _arithmetic("and_"),
    "or": _arithmetic("or_"),
    "lshift": _arithmetic("shl"),
    "rshift": _arithmetic("ashr"),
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
    _define_operator(getattr(operator, _name), _with_symbol(_Emitter.compare, _symbol), MASK)


def _lanes_among(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, LanesType)), None)


@_primitive(lambda array, index: LanesType(array.dtype))
def load(e: _Emitter) -> Any:
    """`load(array, index)`: eight consecutive items."""
    return e.builder.load(e.vector_address(), align=1)


@_primitive(lambda array, index, lanes: types.none if lanes.dtype == array.dtype else None)
def store(e: _Emitter) -> Any:
    """`store(array, index, lanes)`: overwrite eight consecutive items."""
    e.builder.store(e.values[2], e.vector_address(), align=1)
    return e.context.get_dummy_value()


@_primitive(lambda array, index: types.none)
def prefetch(e: _Emitter) -> Any:
    """`prefetch(array, index)`: start to bring an item into the cache."""
    pointer = e.builder.bitcast(e.address(e.scalar(1, types.intp), 1), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(e.builder.module, signature, "llvm.prefetch.p0")
    e.builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])  # Read, keep, data.
    return e.context.get_dummy_value()


def _gather(e: _Emitter, lanes: int) -> Any:
    vector = ir.Constant(e.context.get_value_type(e.result), None)
    for lane, address in enumerate(e.lane_addresses(lanes)):
        vector = e.builder.insert_element(vector, e.builder.load(address), _INT32(lane))
    return vector


@_primitive(lambda array, indices: LanesType(array.dtype))
def gather(e: _Emitter) -> Any:
    """`gather(array, indices)`: the items at eight indices."""
    return _gather(e, LANES)


@_primitive(lambda array, indices: LanesType(array.dtype))
def gather_half(e: _Emitter) -> Any:
    """`gather_half(array, indices)`: the same for the first four lanes, and zeros."""
    return _gather(e, LANES // 2)


def _add_at(e: _Emitter, lanes: int) -> Any:
    amounts = e.vector(2, LanesType(e.types[0].dtype))
    add = e.builder.fadd if isinstance(e.types[0].dtype, types.Float) else e.builder.add
    for lane, address in enumerate(e.lane_addresses(lanes)):
        amount = e.builder.extract_element(amounts, _INT32(lane))
        e.builder.store(add(e.builder.load(address), amount), address)
    return e.context.get_dummy_value()


@_primitive(lambda array, indices, amounts: types.none)
def add_at(e: _Emitter) -> Any:
    """`add_at(array, indices, amounts)`: add to the items at eight indices, in lane order."""
    return _add_at(e, LANES)


@_primitive(lambda array, indices, amounts: types.none)
def add_at_half(e: _Emitter) -> Any:
    """`add_at_half(array, indices, amounts)`: the same for the first four lanes."""
    return _add_at(e, LANES // 2)


@_primitive(lambda value, dtype: LanesType(dtype.instance_type))
def to_lanes(e: _Emitter) -> Any:
    """`to_lanes(value, dtype)`: a scalar in every lane, or lanes converted to another type."""
    if not isinstance(e.types[0], LanesType):
        return e.vector(0, e.result)
    source, target = e.types[0].dtype, e.result.dtype
    if source == target:
        return e.values[0]
    widens = target.bitwidth > source.bitwidth
    if isinstance(target, types.Float):
        conversion = ("fpext" if widens else "fptrunc") if e.is_float else "sitofp"
    else:
        conversion = "fptosi" if e.is_float else ("sext" if widens else "trunc")
    return getattr(e.builder, conversion)(e.values[0], e.context.get_value_type(e.result))


@_primitive(lambda: LanesType(types.int32))
def lane_numbers(e: _Emitter) -> Any:
    """`lane_numbers()`: 0 to 7."""
    return ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))


@_primitive(lambda condition, yes, no: _lanes_among(yes, no) or types.int64)
def where(e: _Emitter) -> Any:
    """`where(condition, yes, no)`: choose lanes, or one of two integers, without a branch."""
    if isinstance(e.result, LanesType):
        return e.builder.select(e.values[0], e.vector(1), e.vector(2))
    choice = e.builder.select(e.values[0], e.scalar(1, e.result), e.scalar(2, e.result))
    choice.set_metadata("unpredictable", e.builder.module.add_metadata([]))
    return choice


@_primitive(lambda left, right: _lanes_among(left, right))
def minimum(e: _Emitter) -> Any:
    """`minimum(left, right)`, lane by lane."""
    return e.extreme("<", e.vector(0), e.vector(1))


@_primitive(lambda left, right: _lanes_among(left, right))
def maximum(e: _Emitter) -> Any:
    """`maximum(left, right)`, lane by lane."""
    return e.extreme(">", e.vector(0), e.vector(1))


@_primitive(lambda lanes: lanes)
def square_root(e: _Emitter) -> Any:
    """`square_root(lanes)` of floats."""
    return e.intrinsic("sqrt", e.values[0])


@_primitive(lambda lanes: lanes)
def rounded(e: _Emitter) -> Any:
    """`rounded(lanes)`: floats to the nearest whole number."""
    return e.intrinsic("rint", e.values[0])


@_primitive(lambda lanes: lanes)
def leading_zeros(e: _Emitter) -> Any:
    """`leading_zeros(lanes)` of integers."""
    return e.intrinsic("ctlz", e.values[0], cgutils.false_bit)


@_primitive(lambda lanes: lanes.dtype)
def lane_sum(e: _Emitter) -> Any:
    """`lane_sum(lanes)`, a scalar."""
    return e.reduce(lambda left, right: _add(e, left, right))


@_primitive(lambda lanes: lanes.dtype)
def lane_min(e: _Emitter) -> Any:
    """`lane_min(lanes)`, a scalar."""
    return e.reduce(lambda left, right: e.extreme("<", left, right))


@_primitive(lambda lanes: lanes.dtype)
def lane_max(e: _Emitter) -> Any:
    """`lane_max(lanes)`, a scalar."""
    return e.reduce(lambda left, right: e.extreme(">", left, right))


@_primitive(lambda mask: types.int64)
def lane_bits(e: _Emitter) -> Any:
    """`lane_bits(mask)`: an integer whose bit k is set if lane k is true."""
    return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(LANES)), ir.IntType(64))


@_primitive(lambda bits: types.int64)
def lowest_bit(e: _Emitter) -> Any:
    """`lowest_bit(bits)`: the position of the lowest set bit of a nonzero integer."""
    return e.builder.cttz(e.scalar(0, types.int64), cgutils.true_bit)


@_primitive(lambda bits: types.int64)
def count_bits(e: _Emitter) -> Any:
    """`count_bits(bits)`: how many are set."""
    return e.builder.ctpop(e.scalar(0, types.int64))


@_primitive(lambda value: types.int64)
def float_bits(e: _Emitter) -> Any:
    """`float_bits(value)`: the bits of a float64."""
    return e.builder.bitcast(e.scalar(0, types.float64), ir.IntType(64))


@_primitive(lambda bits: types.float64)
def bits_float(e: _Emitter) -> Any:
    """`bits_float(bits)`: the float64 with these bits."""
    return e.builder.bitcast(e.scalar(0, types.int64), ir.DoubleType())
