"""A SIMD vector of eight numbers, called lanes, that kernels use like a single number.

Operators work lane by lane. A scalar operand is cast to the vector's dtype and broadcast, and a
comparison gives a *mask*, which is a vector of booleans. Arrays are indexed as if they were flat.
`load`, `to_lanes`, `lane_numbers` and `bits_to_mask` take a constant as an optional last argument,
and then return a vector with that many lanes. Integers are treated as signed, except for uint8 and
uint16.

Each function here emits portable LLVM IR. The compiler turns that into AVX2, NEON or scalar code,
all of which give the same bits. The Python signatures are those of the emitters, so each docstring
begins with the call as a kernel writes it.

A module that needs many of these functions imports this one as `simd`. It still imports `load`,
`store`, `to_lanes` and `where` by name, since they occur in almost every vector loop.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastbag.kernels.vectors.lanes_type import INT32, Emitter, LanesType, add, primitive
from fastbag.kernels.vectors.lanes_type import LANE_BITS as LANE_BITS
from fastbag.kernels.vectors.lanes_type import LANES as LANES

Lanes = Any  # For annotations. Vectors exist only inside compiled code.


def _vector_type(*operands: Any) -> Any:
    """Return the first vector type among the types of some operands, or None."""
    return next((operand for operand in operands if isinstance(operand, LanesType)), None)


def _sized(dtype: Any, count: Any) -> Any:
    """Return the vector type for an optional argument `count`, or None if it is not a constant."""
    if count is None:
        return LanesType(dtype)
    return LanesType(dtype, count.literal_value) if hasattr(count, "literal_value") else None


def _full_and_half(typer: Any, emit: Any) -> tuple[Any, Any]:
    """Return two primitives, which call `emit` for all eight lanes and for only the first four."""
    define = primitive(typer)
    return define(lambda e: emit(e, LANES)), define(lambda e: emit(e, LANES // 2))


@primitive(lambda array, index, count=None: _sized(array.dtype, count))
def load(e: Emitter) -> Any:
    """`load(array, index)` returns eight consecutive items."""
    return e.builder.load(e.vector_address(), align=1)


@primitive(lambda array, index, lanes: types.none if lanes.dtype == array.dtype else None)
def store(e: Emitter) -> None:
    """`store(array, index, lanes)` overwrites eight consecutive items."""
    e.builder.store(e.values[2], e.vector_address(), align=1)


@primitive(lambda array, index: types.none)
def prefetch(e: Emitter) -> None:
    """`prefetch(array, index)` starts to load an item into the CPU's cache."""
    pointer = e.builder.bitcast(e.address(e.scalar(1, types.intp), 1), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(e.builder.module, signature, "llvm.prefetch.p0")
    e.builder.call(function, [pointer, INT32(0), INT32(3), INT32(1)])  # Read, high locality, data.


def _gather(e: Emitter, n_lanes: int) -> Any:
    """`gather(array, indices)` returns the items at eight indices.

    `gather_half` reads only the first four, and leaves the other lanes zero.
    """
    vector = ir.Constant(e.context.get_value_type(e.result), None)
    for lane, address in enumerate(e.lane_addresses(n_lanes)):
        vector = e.builder.insert_element(vector, e.builder.load(address), INT32(lane))
    return vector


def _add_at(e: Emitter, n_lanes: int) -> None:
    """`add_at(array, indices, amounts)` adds to the items at eight indices, like `np.add.at`.

    The additions are done in lane order. `add_at_half` does only the first four.
    """
    amounts = e.vector(2, LanesType(e.types[0].dtype))
    plus = e.builder.fadd if isinstance(e.types[0].dtype, types.Float) else e.builder.add
    for lane, address in enumerate(e.lane_addresses(n_lanes)):
        amount = e.builder.extract_element(amounts, INT32(lane))
        e.builder.store(plus(e.builder.load(address), amount), address)


def _add_pair_at(e: Emitter, n_lanes: int) -> None:
    """`add_pair_at(array, indices, first, second)` adds two floats to each of eight pairs.

    The pair of index k is items 2k and 2k + 1. `add_pair_at_half` uses only the first four indices.
    """
    pair = ir.Constant(ir.VectorType(e.values[2].type, 2), None)
    for position, amount in enumerate(e.values[2:]):
        pair = e.builder.insert_element(pair, amount, INT32(position))
    for lane in range(n_lanes):
        index = e.builder.zext(e.builder.extract_element(e.values[1], INT32(lane)), ir.IntType(64))
        address = e.address(e.builder.add(index, index), 2)
        address = e.builder.bitcast(address, pair.type.as_pointer())
        e.builder.store(e.builder.fadd(e.builder.load(address, align=1), pair), address, align=1)


gather, gather_half = _full_and_half(lambda array, indices: LanesType(array.dtype), _gather)
add_at, add_at_half = _full_and_half(lambda array, indices, amounts: types.none, _add_at)
add_pair_at, add_pair_at_half = _full_and_half(lambda array, at, a, b: types.none, _add_pair_at)


def _deinterleave(e: Emitter, low: Any, high: Any) -> Any:
    vectors = [e.shuffle(low, high, range(first, 2 * LANES, 2)) for first in (0, 1)]
    return e.context.make_tuple(e.builder, e.result, vectors)


@primitive(lambda low, high: types.UniTuple(low, 2))
def deinterleave(e: Emitter) -> Any:
    """`deinterleave(low, high)` returns the even and the odd items of two concatenated vectors."""
    return _deinterleave(e, *e.values)


@primitive(lambda array, indices: types.UniTuple(LanesType(types.float64), 2))
def gather_pairs(e: Emitter) -> Any:
    """`gather_pairs(array, indices)` reads eight 16-byte records, each as a pair of float64.

    It returns a vector of their first halves and a vector of their second halves.
    """
    pointer = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    parts = [e.builder.load(e.builder.bitcast(at, pointer), align=1) for at in e.lane_addresses()]
    while len(parts) > 2:
        neighbours = zip(parts[::2], parts[1::2], strict=True)
        parts = [e.shuffle(low, high, range(2 * low.type.count)) for low, high in neighbours]
    return _deinterleave(e, *parts)


@primitive(lambda lanes, order: lanes)
def permuted(e: Emitter) -> Any:
    """`permuted(lanes, order)` returns the vector whose lane k is `lanes[order[k]]`.

    LLVM recognises the portable form as one instruction only if `order` changes within the loop.
    So where that instruction exists, it is named.
    """
    lanes, order = e.values
    integers = ir.VectorType(INT32, LANES)
    if lanes.type == order.type == integers and "+avx2" in e.context.codegen().magic_tuple()[2]:
        signature = ir.FunctionType(integers, [integers, integers])
        function = cgutils.get_or_insert_function(
            e.builder.module, signature, "llvm.x86.avx2.permd"
        )
        return e.builder.call(function, [lanes, order])
    result = ir.Constant(lanes.type, None)
    for lane in map(INT32, range(LANES)):
        element = e.builder.extract_element(lanes, e.builder.extract_element(order, lane))
        result = e.builder.insert_element(result, element, lane)
    return result


@primitive(lambda mask: mask)
def negated(e: Emitter) -> Any:
    """`negated(mask)` returns the logical NOT of each lane."""
    return e.builder.not_(e.values[0])


def _converted_type(value: Any, dtype: Any, count: Any = None) -> Any:
    if isinstance(value, LanesType):
        return LanesType(dtype.instance_type, value.count)
    return _sized(dtype.instance_type, count)


@primitive(_converted_type)
def to_lanes(e: Emitter) -> Any:
    """`to_lanes(value, dtype)` broadcasts a scalar or converts a vector to a vector of a dtype."""
    if not isinstance(e.types[0], LanesType):
        return e.vector(0, e.result)
    source, target = e.types[0].dtype, e.result.dtype
    are_integers = isinstance(source, types.Integer) and isinstance(target, types.Integer)
    if source == target or (are_integers and source.bitwidth == target.bitwidth):
        return e.values[0]
    widens = source == types.boolean or target.bitwidth > source.bitwidth
    if isinstance(target, types.Float):
        from_integer = "uitofp" if e.lanes.is_unsigned else "sitofp"
        conversion = ("fpext" if widens else "fptrunc") if e.is_float else from_integer
    else:
        extension = "zext" if e.lanes.is_unsigned else "sext"
        conversion = "fptosi" if e.is_float else (extension if widens else "trunc")
    return getattr(e.builder, conversion)(e.values[0], e.context.get_value_type(e.result))


@primitive(lambda count=None: _sized(types.int32, count))
def lane_numbers(e: Emitter) -> Any:
    """`lane_numbers()` returns the int32 vector 0, 1, ..., 7."""
    return ir.Constant(ir.VectorType(INT32, e.result.count), list(range(e.result.count)))


@primitive(lambda condition, if_true, if_false: _vector_type(if_true, if_false) or types.int64)
def where(e: Emitter) -> Any:
    """`where(condition, if_true, if_false)` selects lanes, or an int64, without a branch.

    A scalar selection is marked as unpredictable, so that LLVM does not turn it into a branch.
    """
    if isinstance(e.result, LanesType):
        return e.builder.select(e.values[0], e.vector(1), e.vector(2))
    selection = e.builder.select(e.values[0], e.scalar(1, e.result), e.scalar(2, e.result))
    selection.set_metadata("unpredictable", e.builder.module.add_metadata([]))
    return selection


@primitive(lambda left, right: _vector_type(left, right))
def minimum(e: Emitter) -> Any:
    """`minimum(left, right)` returns the smaller value in each lane, or `right` if one is NaN."""
    return e.extremum(e.vector(0), e.vector(1), "<")


@primitive(lambda left, right: _vector_type(left, right))
def maximum(e: Emitter) -> Any:
    """`maximum(left, right)` returns the larger value in each lane, or `right` if one is NaN."""
    return e.extremum(e.vector(0), e.vector(1), ">")


@primitive(lambda lanes: lanes)
def square_root(e: Emitter) -> Any:
    """`square_root(lanes)` returns the square root of each float."""
    return e.intrinsic("sqrt", e.values[0])


@primitive(lambda lanes: lanes)
def rounded(e: Emitter) -> Any:
    """`rounded(lanes)` rounds each float to the nearest integer, like `np.rint`."""
    return e.intrinsic("rint", e.values[0])


@primitive(lambda lanes: lanes)
def leading_zeros(e: Emitter) -> Any:
    """`leading_zeros(lanes)` counts the leading zero bits of each integer."""
    return e.intrinsic("ctlz", e.values[0], cgutils.false_bit)


@primitive(lambda lanes: lanes.dtype)
def lane_sum(e: Emitter) -> Any:
    """`lane_sum(lanes)` returns the sum of the lanes, as a scalar."""
    return e.reduce(partial(add, e))


@primitive(lambda lanes: lanes.dtype)
def lane_min(e: Emitter) -> Any:
    """`lane_min(lanes)` returns the smallest lane, as a scalar."""
    return e.reduce(partial(e.extremum, symbol="<"))


@primitive(lambda lanes: lanes.dtype)
def lane_max(e: Emitter) -> Any:
    """`lane_max(lanes)` returns the largest lane, as a scalar."""
    return e.reduce(partial(e.extremum, symbol=">"))


@primitive(lambda lanes: LanesType(types.int32, lanes.count // 2))
def as_pairs(e: Emitter) -> Any:
    """`as_pairs(lanes)` joins each two 16-bit lanes into an int32, the first in its low half."""
    return e.builder.bitcast(e.values[0], e.context.get_value_type(e.result))


@primitive(lambda mask: types.int64)
def mask_to_bits(e: Emitter) -> Any:
    """`mask_to_bits(mask)` returns an integer whose bit k is set if lane k is true."""
    bits = e.builder.bitcast(e.values[0], ir.IntType(e.lanes.count))
    return e.builder.zext(bits, ir.IntType(64))


@primitive(lambda bits, count=None: _sized(types.boolean, count))
def bits_to_mask(e: Emitter) -> Any:
    """`bits_to_mask(bits)` returns a mask whose lane k is true if bit k is set."""
    bits = e.builder.trunc(e.scalar(0, types.int64), ir.IntType(e.result.count))
    return e.builder.bitcast(bits, e.context.get_value_type(e.result))


@primitive(lambda bits: types.int64)
def lowest_bit(e: Emitter) -> Any:
    """`lowest_bit(bits)` returns the position of the lowest set bit of a non-zero integer."""
    return e.builder.cttz(e.scalar(0, types.int64), cgutils.true_bit)


@primitive(lambda bits: types.int64)
def highest_bit(e: Emitter) -> Any:
    """`highest_bit(bits)` returns the position of the highest set bit of a non-zero integer."""
    zeros = e.builder.ctlz(e.scalar(0, types.int64), cgutils.true_bit)
    return e.builder.sub(zeros.type(63), zeros)


@primitive(lambda bits: types.int64)
def count_bits(e: Emitter) -> Any:
    """`count_bits(bits)` returns the number of set bits in an integer."""
    return e.builder.ctpop(e.scalar(0, types.int64))


def _bitcast(source: Any, target: Any) -> Any:
    """Return a primitive that reinterprets the bits of a scalar or a vector as another dtype."""

    def typer(value: Any) -> Any:
        return LanesType(target, value.count) if isinstance(value, LanesType) else target

    @primitive(typer)
    def emit(e: Emitter) -> Any:
        value = e.values[0] if isinstance(e.result, LanesType) else e.scalar(0, source)
        return e.builder.bitcast(value, e.context.get_value_type(e.result))

    return emit


float_bits = _bitcast(types.float64, types.int64)
float_from_bits = _bitcast(types.int64, types.float64)
