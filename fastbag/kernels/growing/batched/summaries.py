"""Read the rows of a batch, and summarise its nodes.

This is what `IntegerSums` and `FloatSums` do, with a node in each lane. It does the same operations
in the same order, so a node gets the same bits whichever way it is grown.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import SUM_BITS
from fastbag.kernels.growing.bag import Bag
from fastbag.kernels.growing.batched.queues import N_SIZES, SmallNodes
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, TINY, U32
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

_EXPONENT_MASK = 0x7FF << 52


class BatchRows(NamedTuple):
    """The rows of a batch. Each array has shape (index, lane), flattened."""

    bits: I32  # The row's bit in `SmallNodes.members`.
    rows: U32
    weights: F64
    targets: F64
    residuals: F64  # As in `Node`.
    terms: F64  # The input of `sum_terms`.


class BatchSummary(NamedTuple):
    """A vector of the means of a batch's nodes, and one for each of some fields of `IntSummary`."""

    mean: Lanes
    weight: Lanes
    impurity: Lanes
    varies: Lanes  # The opposite of `pure`.
    unit: Lanes
    loss: Lanes
    total: Lanes


def allocate_batch_rows() -> BatchRows:
    dtypes = np.int32, np.uint32, np.float64, np.float64, np.float64, np.float64
    return BatchRows._make(aligned_empty(N_SIZES * LANES, dtype) for dtype in dtypes)


@inline
def read_rows(batch: BatchRows, bag: Bag, nodes: SmallNodes, size: int) -> None:
    """Copy the rows of eight nodes from the bag, in their order there."""
    remaining = nodes.members
    for at in range(0, size * LANES, LANES):
        bit = remaining & (0 - remaining)
        remaining ^= bit
        positions = nodes.offset + (31 - simd.leading_zeros(bit))
        store(batch.bits, at, bit)
        store(batch.rows, at, simd.gather(bag.rows, positions))
        store(batch.weights, at, simd.gather(bag.weights, positions))
        store(batch.targets, at, simd.gather(bag.targets, positions))


@inline
def sum_terms(terms: F64, size: int) -> Lanes:
    """Return each node's sum of `terms`, added in the order of a vector loop and its `lane_sum`."""
    for index in range(LANES, size):
        at = index % LANES * LANES
        store(terms, at, load(terms, at) + load(terms, index * LANES))
    for half in (4, 2, 1):
        for at in range(0, (min(size, 2 * half) - half) * LANES, LANES):
            store(terms, at, load(terms, at) + load(terms, at + half * LANES))
    return load(terms, 0) + 0  # The loop starts from 0.0, which absorbs -0.0.


@inline
def power_of_two_scales(limit: int, span: Lanes) -> Lanes:
    """Return `power_of_two_scale` for each lane."""
    power = simd.float_from_bits(simd.float_bits(span) & _EXPONENT_MASK)
    return simd.minimum(2.0 ** (limit - 1) / power, 1 / TINY)


@inline
def mean_and_range(batch: BatchRows, size: int, weight: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the `mean`, `low` and `high` of `target_moments`."""
    low = high = load(batch.targets, 0)
    for at in range(0, size * LANES, LANES):
        targets = load(batch.targets, at)
        low, high = simd.minimum(low, targets), simd.maximum(high, targets)
        store(batch.terms, at, load(batch.weights, at) * targets)
    return simd.minimum(high, simd.maximum(low, sum_terms(batch.terms, size) / weight)), low, high


@inline
def summarise_float_batch(batch: BatchRows, size: int) -> BatchSummary:
    """Write `batch.residuals`, and return the summaries, for floating-point sums."""
    origin = max_weight = zeros = to_lanes(0, np.float64)
    for at in range(0, size * LANES, LANES):
        weights = load(batch.weights, at)
        origin = where(weights >= max_weight, load(batch.targets, at), origin)
        max_weight = simd.maximum(max_weight, weights)
        store(batch.terms, at, weights)
    weight = sum_terms(batch.terms, size)
    mean, low, high = mean_and_range(batch, size, weight)
    scale = power_of_two_scales(0, high - low)
    for at in range(0, size * LANES, LANES):
        store(
            batch.terms, at, load(batch.weights, at) * ((load(batch.targets, at) - origin) * scale)
        )
    centre = sum_terms(batch.terms, size) / weight
    for at in range(0, size * LANES, LANES):
        centred = (load(batch.targets, at) - origin) * scale - centre
        residuals = load(batch.weights, at) * centred
        store(batch.residuals, at, residuals)
        store(batch.terms, at, residuals * centred)
    loss, unit = sum_terms(batch.terms, size), 1 / scale
    return BatchSummary(mean, weight, loss / weight * unit * unit, low < high, unit, loss, zeros)


@inline
def summarise_batch(batch: BatchRows, size: int) -> BatchSummary:
    """Write `batch.residuals`, and return the summaries, for integer sums."""
    weight = total = to_lanes(0, np.float64)
    for at in range(0, size * LANES, LANES):
        weight += load(batch.weights, at)
    mean, low, high = mean_and_range(batch, size, weight)
    scale = power_of_two_scales(SUM_BITS, weight * (high - low))
    centre = (mean - low) * scale
    for at in range(0, size * LANES, LANES):
        weights = load(batch.weights, at)
        quantised = simd.rounded((load(batch.targets, at) - low) * scale)
        total += weights * quantised
        store(batch.residuals, at, weights * quantised)
        store(batch.terms, at, weights * (quantised - centre) * (quantised - centre))
    shift = total / weight - centre
    variance = simd.maximum(sum_terms(batch.terms, size) / weight - shift * shift, 0)
    unit = 1 / scale
    return BatchSummary(
        mean, weight, variance * unit * unit, low < high, unit, variance * weight, total
    )
