"""Counter-based random numbers, from the SplitMix64 generator (Steele, Lea and Flood, 2014).

A draw is a hash of a key and an index, and does not depend on earlier draws. A tree is therefore
the same whichever thread grows it, and a node is the same whatever the depth limit.
"""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import U64, as_int
from fastbag.kernels.vectors.lanes import Lanes, to_lanes

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


@inline
def random_bits(key: np.uint64, index: int) -> np.uint64:
    """Return output number `index` of the SplitMix64 generator seeded with `key`."""
    bits = key + np.uint64(index + 1) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


@kernel
def write_tree_keys(seed: np.uint64, stream: int, first: int, out: U64) -> None:
    """Write the keys of one random stream for consecutive trees, from tree number `first` on."""
    for tree in range(len(out)):
        out[tree] = random_bits(random_bits(seed, stream), first + tree)


@inline
def random_lanes(key: np.uint64, indices: Lanes) -> Lanes:
    """Return `random_bits` for eight indices."""
    return random_bits(to_lanes(indices, np.uint64) * _GOLDEN_RATIO + key, as_int(0))


@inline
def scaled_below(bits: Lanes, limit: int) -> Lanes:
    """Map 64 random bits, as a scalar or in each lane, to an integer in [0, limit).

    The result is `bits * limit >> 64`, computed in two halves, so `limit` must be below 2**32. With
    only 32 random bits, some rows of a large table would be measurably likelier than others.
    """
    upper = (bits >> np.uint64(32)) * np.uint64(limit)
    lower = (bits & np.uint64(0xFFFFFFFF)) * np.uint64(limit)
    return (upper + (lower >> np.uint64(32))) >> np.uint64(32)


@inline
def random_below(key: np.uint64, index: int, limit: int) -> int:
    """Return draw number `index` of a key, as a uniform integer in [0, limit)."""
    return as_int(scaled_below(random_bits(key, index), limit))
