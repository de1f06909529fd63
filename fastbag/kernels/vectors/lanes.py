"""A vector of eight numbers that kernels use like one number.

Operators work lane by lane, and a scalar operand takes the type of the lanes. All of it is
portable LLVM IR: the compiler picks AVX2, NEON or scalar code, and the results are the same bits.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastbag.kernels.vectors.lanes_type import INT32, MASK, Emitter, LanesType, add, primitive
from fastbag.kernels.vectors.lanes_type import LANE_BITS as LANE_BITS
from fastbag.kernels.vectors.lanes_type import LANES as LANES

Lanes = Any
"""For annotations: values of this type exist only inside compiled code."""


def _lanes_among(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, LanesType)), None)


@primitive(lambda array, index: LanesType(array.dtype))
def load(e: Emitter) -> Any:
    """`load(array, index)`: eight consecutive items."""
    return e.builder.load(e.vector_address(), align=1)


@primitive(lambda array, index, lanes: types.none if lanes.dtype == array.dtype else None)
def store(e: Emitter) -> Any:
    """`store(array, index, lanes)`: overwrite eight consecutive items."""
    e.builder.store(e.values[2], e.vector_address(), align=1)
    return e.context.get_dummy_value()


@primitive(lambda array, index: types.none)
def prefetch(e: Emitter) -> Any:
    """`prefetch(array, index)`: start to bring an item into the cache."""
    pointer = e.builder.bitcast(e.address(e.scalar(1, types.intp), 1), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(e.builder.module, signature, "llvm.prefetch.p0")
    e.builder.call(function, [pointer, INT32(0), INT32(3), INT32(1)])  # Read, keep, data.
    return e.context.get_dummy_value()


def _gather(e: Emitter, lanes: int) -> Any:
    vector = ir.Constant(e.context.get_value_type(e.result), None)
    for lane, address in enumerate(e.lane_addresses(lanes)):
        vector = e.builder.insert_element(vector, e.builder.load(address), INT32(lane))
    return vector


@primitive(lambda array, indices: LanesType(array.dtype))
def gather(e: Emitter) -> Any:
    """`gather(array, indices)`: the items at eight indices."""
    return _gather(e, LANES)


@primitive(lambda array, indices: LanesType(array.dtype))
def gather_half(e: Emitter) -> Any:
    """`gather_half(array, indices)`: the same for the first four lanes, and zeros."""
    return _gather(e, LANES // 2)


def _add_at(e: Emitter, lanes: int) -> Any:
    amounts = e.vector(2, LanesType(e.types[0].dtype))
    plus = e.builder.fadd if isinstance(e.types[0].dtype, types.Float) else e.builder.add
    for lane, address in enumerate(e.lane_addresses(lanes)):
        amount = e.builder.extract_element(amounts, INT32(lane))
        e.builder.store(plus(e.builder.load(address), amount), address)
    return e.context.get_dummy_value()


@primitive(lambda array, indices, amounts: types.none)
def add_at(e: Emitter) -> Any:
    """`add_at(array, indices, amounts)`: add to the items at eight indices, in lane order."""
    return _add_at(e, LANES)


@primitive(lambda array, indices, amounts: types.none)
def add_at_half(e: Emitter) -> Any:
    """`add_at_half(array, indices, amounts)`: the same for the first four lanes."""
    return _add_at(e, LANES // 2)


def _add_pair_at(e: Emitter, lanes: int) -> Any:
    pair = ir.Constant(ir.VectorType(e.values[2].type, 2), None)
    for place, amount in enumerate(e.values[2:]):
        pair = e.builder.insert_element(pair, amount, INT32(place))
    for lane in range(lanes):
        index = e.builder.zext(e.builder.extract_element(e.values[1], INT32(lane)), ir.IntType(64))
        address = e.address(e.builder.add(index, index), 2)
        address = e.builder.bitcast(address, pair.type.as_pointer())
        e.builder.store(e.builder.fadd(e.builder.load(address, align=1), pair), address, align=1)
    return e.context.get_dummy_value()


@primitive(lambda array, indices, first, second: types.none)
def add_pair_at(e: Emitter) -> Any:
    """`add_pair_at(array, indices, first, second)`: add two floats to each of eight pairs."""
    return _add_pair_at(e, LANES)


@primitive(lambda array, indices, first, second: types.none)
def add_pair_at_half(e: Emitter) -> Any:
    """`add_pair_at_half(array, indices, first, second)`: the same for the first four lanes."""
    return _add_pair_at(e, LANES // 2)


@primitive(lambda low, high: types.UniTuple(low, 2))
def unzipped(e: Emitter) -> Any:
    """`unzipped(low, high)`: the first and the second items of eight pairs."""
    orders = (ir.Constant(ir.VectorType(INT32, LANES), [*range(k, 2 * LANES, 2)]) for k in (0, 1))
    halves = [e.builder.shuffle_vector(*e.values, order) for order in orders]
    return e.context.make_tuple(e.builder, e.result, halves)


@primitive(lambda array, indices: types.UniTuple(LanesType(types.float64), 2))
def gather_pairs(e: Emitter) -> Any:
    """`gather_pairs(array, indices)`: eight items of 16 bytes, as `unzipped` takes them."""
    pointer = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    parts = [e.builder.load(e.builder.bitcast(at, pointer), align=1) for at in e.lane_addresses()]
    while len(parts) > 2:
        both = [*range(2 * parts[0].type.count)]
        order = ir.Constant(ir.VectorType(INT32, len(both)), both)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [e.builder.shuffle_vector(*pair, order) for pair in pairs]
    return e.context.make_tuple(e.builder, e.result, parts)


@primitive(lambda lanes, order: lanes)
def permuted(e: Emitter) -> Any:
    """`permuted(lanes, order)`: the lanes with these numbers."""
    lanes, order = e.values
    result = ir.Constant(lanes.type, None)
    for lane in map(INT32, range(LANES)):
        chosen = e.builder.extract_element(lanes, e.builder.extract_element(order, lane))
        result = e.builder.insert_element(result, chosen, lane)
    return result


@primitive(lambda mask: mask)
def negated(e: Emitter) -> Any:
    """`negated(mask)`: the lanes that are not true."""
    return e.builder.not_(e.values[0])


@primitive(lambda value, dtype: LanesType(dtype.instance_type))
def to_lanes(e: Emitter) -> Any:
    """`to_lanes(value, dtype)`: a scalar in every lane, or lanes converted to another type."""
    if not isinstance(e.types[0], LanesType):
        return e.vector(0, e.result)
    source, target = e.types[0].dtype, e.result.dtype
    both_whole = isinstance(source, types.Integer) and isinstance(target, types.Integer)
    if source == target or (both_whole and source.bitwidth == target.bitwidth):
        return e.values[0]
    widens = target.bitwidth > source.bitwidth
    if isinstance(target, types.Float):
        conversion = ("fpext" if widens else "fptrunc") if e.is_float else "sitofp"
    else:
        conversion = "fptosi" if e.is_float else ("sext" if widens else "trunc")
    return getattr(e.builder, conversion)(e.values[0], e.context.get_value_type(e.result))


@primitive(lambda: LanesType(types.int32))
def lane_numbers(e: Emitter) -> Any:
    """`lane_numbers()`: 0 to 7."""
    return ir.Constant(ir.VectorType(INT32, LANES), list(range(LANES)))


@primitive(lambda condition, yes, no: _lanes_among(yes, no) or types.int64)
def where(e: Emitter) -> Any:
    """`where(condition, yes, no)`: choose lanes, or one of two integers, without a branch."""
    if isinstance(e.result, LanesType):
        return e.builder.select(e.values[0], e.vector(1), e.vector(2))
    choice = e.builder.select(e.values[0], e.scalar(1, e.result), e.scalar(2, e.result))
    choice.set_metadata("unpredictable", e.builder.module.add_metadata([]))
    return choice


@primitive(lambda left, right: _lanes_among(left, right))
def minimum(e: Emitter) -> Any:
    """`minimum(left, right)`, lane by lane."""
    return e.extreme("<", e.vector(0), e.vector(1))


@primitive(lambda left, right: _lanes_among(left, right))
def maximum(e: Emitter) -> Any:
    """`maximum(left, right)`, lane by lane."""
    return e.extreme(">", e.vector(0), e.vector(1))


@primitive(lambda lanes: lanes)
def square_root(e: Emitter) -> Any:
    """`square_root(lanes)` of floats."""
    return e.intrinsic("sqrt", e.values[0])


@primitive(lambda lanes: lanes)
def rounded(e: Emitter) -> Any:
    """`rounded(lanes)`: floats to the nearest whole number."""
    return e.intrinsic("rint", e.values[0])


@primitive(lambda lanes: lanes)
def leading_zeros(e: Emitter) -> Any:
    """`leading_zeros(lanes)` of integers."""
    return e.intrinsic("ctlz", e.values[0], cgutils.false_bit)


@primitive(lambda lanes: lanes.dtype)
def lane_sum(e: Emitter) -> Any:
    """`lane_sum(lanes)`, a scalar."""
    return e.reduce(lambda left, right: add(e, left, right))


@primitive(lambda lanes: lanes.dtype)
def lane_min(e: Emitter) -> Any:
    """`lane_min(lanes)`, a scalar."""
    return e.reduce(lambda left, right: e.extreme("<", left, right))


@primitive(lambda lanes: lanes.dtype)
def lane_max(e: Emitter) -> Any:
    """`lane_max(lanes)`, a scalar."""
    return e.reduce(lambda left, right: e.extreme(">", left, right))


@primitive(lambda mask: types.int64)
def lane_bits(e: Emitter) -> Any:
    """`lane_bits(mask)`: an integer whose bit k is set if lane k is true."""
    return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(LANES)), ir.IntType(64))


@primitive(lambda bits: MASK)
def lanes_of_bits(e: Emitter) -> Any:
    """`lanes_of_bits(bits)`: the mask that `lane_bits` would turn into these."""
    return e.builder.bitcast(e.scalar(0, types.uint8), e.context.get_value_type(MASK))


@primitive(lambda bits: types.int64)
def lowest_bit(e: Emitter) -> Any:
    """`lowest_bit(bits)`: the position of the lowest set bit of a nonzero integer."""
    return e.builder.cttz(e.scalar(0, types.int64), cgutils.true_bit)


@primitive(lambda bits: types.int64)
def count_bits(e: Emitter) -> Any:
    """`count_bits(bits)`: how many are set."""
    return e.builder.ctpop(e.scalar(0, types.int64))


def _shaped_like(value: Any, dtype: Any) -> Any:
    return LanesType(dtype) if isinstance(value, LanesType) else dtype


def _reinterpret(e: Emitter, source: Any) -> Any:
    value = e.values[0] if isinstance(e.result, LanesType) else e.scalar(0, source)
    return e.builder.bitcast(value, e.context.get_value_type(e.result))


@primitive(lambda value: _shaped_like(value, types.int64))
def float_bits(e: Emitter) -> Any:
    """`float_bits(value)`: the bits of a float64, or of eight."""
    return _reinterpret(e, types.float64)


@primitive(lambda bits: _shaped_like(bits, types.float64))
def bits_float(e: Emitter) -> Any:
    """`bits_float(bits)`: the float64 with these bits, or eight."""
    return _reinterpret(e, types.int64)
