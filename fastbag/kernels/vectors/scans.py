"""Vector functions for prefix sums and for moving items. They follow the rules of `lanes.py`."""

from typing import Any

from llvmlite import ir
from numba.core import types

from fastbag.kernels.vectors.lanes_type import INT32, LANES, Emitter, LanesType, add, primitive


@primitive(lambda lanes: lanes)
def prefix_sum(e: Emitter) -> Any:
    """`prefix_sum(lanes)` returns the running totals, like `np.cumsum`.

    Each four lanes are summed on their own first, because AVX2 and NEON shift cheaply only within
    128 bits. Each later step adds the last lane of one group to the next group, which doubles them.
    """
    sums, count = e.values[0], e.lanes.count
    zeros = ir.Constant(sums.type, None)  # In a shuffle, index `count` picks one of these.
    steps = [[k - shift if k % 4 >= shift else count for k in range(count)] for shift in (1, 2)]
    for size in (2**bit for bit in range(2, count.bit_length() - 1)):
        steps.append([k - k % size - 1 if k & size else count for k in range(count)])
    for sources in steps:
        sums = add(e, sums, e.shuffle(sums, zeros, sources))
    return sums


@primitive(lambda lanes: lanes)
def broadcast_last(e: Emitter) -> Any:
    """`broadcast_last(lanes)` returns a vector with the last lane's value in every lane."""
    return e.shuffle(e.values[0], e.values[0], [e.lanes.count - 1] * e.lanes.count)


@primitive(lambda array, keys, first: LanesType(array.dtype))
def gather_by_low_half(e: Emitter) -> Any:
    """`gather_by_low_half(array, keys, first)` returns `array[keys[first : first + 8] & 0xFFFF]`.

    It loads the keys one by one, which is faster than extracting them from a vector for `gather`.
    """
    from_keys = Emitter(e.context, e.builder, e.result(*e.types[1:]), e.values[1:])
    first, int64 = e.scalar(2, types.intp), ir.IntType(64)
    vector = ir.Constant(e.context.get_value_type(e.result), None)
    for lane in range(LANES):
        key = e.builder.load(from_keys.address(e.builder.add(first, int64(lane)), 1))
        index = e.builder.zext(e.builder.trunc(key, ir.IntType(16)), int64)
        vector = e.builder.insert_element(vector, e.builder.load(e.address(index, 1)), INT32(lane))
    return vector


@primitive(lambda array, indices, lanes: types.none if lanes.dtype == array.dtype else None)
def scatter(e: Emitter) -> None:
    """`scatter(array, indices, lanes)` overwrites the items at eight indices, in lane order."""
    for lane, address in enumerate(e.lane_addresses()):
        e.builder.store(e.builder.extract_element(e.values[2], INT32(lane)), address)


@primitive(lambda lanes, lane: lanes.dtype)
def lane_at(e: Emitter) -> Any:
    """`lane_at(lanes, lane)` returns one lane, as a scalar."""
    return e.builder.extract_element(e.values[0], e.scalar(1, types.int64))


@primitive(lambda array, rows: types.UniTuple(LanesType(array.dtype), LANES))
def gather_transposed(e: Emitter) -> Any:
    """`gather_transposed(array, rows)` returns the eight columns of eight rows of a matrix."""
    pointer = e.context.get_value_type(e.result.dtype).as_pointer()
    vectors = []
    for lane in range(LANES):
        row = e.builder.zext(e.builder.extract_element(e.values[1], INT32(lane)), ir.IntType(64))
        address = e.address(e.builder.mul(row, row.type(LANES)), LANES)
        vectors.append(e.builder.load(e.builder.bitcast(address, pointer), align=1))
    for bit in (4, 2, 1):  # Each round exchanges one bit of the row's and the column's number.
        lower = [k - bit + LANES if k & bit else k for k in range(LANES)]
        upper = [k + LANES if k & bit else k + bit for k in range(LANES)]
        vectors = [
            e.shuffle(vectors[k & ~bit], vectors[k | bit], upper if k & bit else lower)
            for k in range(LANES)
        ]
    return e.context.make_tuple(e.builder, e.result, vectors)
