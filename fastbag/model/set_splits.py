"""The sets of a forest's set splits, as the kernels store them and as plain arrays.

`kernels/level_sets.py` defines the stored form. Model files and exports use the plain one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import readonly
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.level_sets import LIST_NAN, MASK_BITS, MASK_NAN, PAYLOAD


class LevelSets(NamedTuple):
    """The values that each set split sends to the side opposite the missing values."""

    nodes: I64  # The set splits, ascending.
    sizes: I64  # The number of values in each one's set, which is never empty.
    values: F64  # Those of one set after another, each ascending.

    @property
    def starts(self) -> I64:
        """The index in `values` at which each set begins."""
        return np.cumsum(self.sizes) - self.sizes


class LevelLists(NamedTuple):
    """The level lists of a forest's trees, end to end."""

    values: F64
    starts: I64  # Each tree's first item, and then their number. It may be empty without sets.

    @classmethod
    def of(cls, values: F64, starts: I64) -> "LevelLists":
        """Return lists with the array types that the kernels are compiled for."""
        return cls(readonly(values, np.float64), readonly(starts, np.int64))

    @classmethod
    def join(cls, parts: Sequence["LevelLists"], n_trees: Sequence[int]) -> "LevelLists":
        """Return the lists of several forests, each of which has `n_trees`, as those of one."""
        if not any(len(part.starts) for part in parts):
            return NO_LEVEL_LISTS
        sizes = [
            np.diff(part.starts) if len(part.starts) else np.zeros(count, np.int64)
            for part, count in zip(parts, n_trees, strict=True)
        ]
        values = np.concatenate([part.values for part in parts])
        return cls.of(values, np.cumsum(np.concatenate([[0], *sizes])))

    def slice_trees(self, trees: slice) -> "LevelLists":
        if not len(starts := self.starts[trees.start : trees.stop + 1]):
            return self
        return LevelLists.of(self.values[starts[0] : starts[-1]], starts - starts[0])


NO_LEVEL_LISTS = LevelLists.of(np.empty(0), np.empty(0, np.int64))


def decode_sets(thresholds: F64, lists: LevelLists, roots: I64) -> LevelSets:
    """Return the sets that the thresholds of a forest's nodes stand for."""
    nodes = np.flatnonzero(np.isnan(thresholds))
    bits = thresholds[nodes].view(np.int64)
    has_list, payloads = bits < 0, bits & PAYLOAD
    masks = payloads[~has_list]
    heads = payloads[has_list] + lists.starts[roots.searchsorted(nodes[has_list], "right") - 1]
    sizes = np.empty(len(nodes), np.int64)
    sizes[has_list], sizes[~has_list] = lists.values[heads], np.bitwise_count(masks)
    sets = LevelSets(nodes, sizes, np.empty(sizes.sum()))
    listed = np.flatnonzero(np.repeat(has_list, sizes))
    shifts = np.repeat(heads + 1 - sets.starts[has_list], sizes[has_list])
    sets.values[listed] = lists.values[listed + shifts]
    targets = sets.starts[~has_list]
    while len(masks):  # Each pass takes the lowest bit of every mask that has any left.
        rest = masks & (masks - 1)
        sets.values[targets] = np.bitwise_count((masks ^ rest) - 1)
        masks, targets = rest[rest > 0], targets[rest > 0] + 1
    return sets


def encode_sets(sets: LevelSets, starts: I64) -> tuple[F64, LevelLists]:
    """Return the thresholds of the set splits, and the lists, of trees that begin at `starts`."""
    has_bit = np.isin(sets.values, np.arange(MASK_BITS))
    codes = np.where(has_bit, sets.values, 0).astype(np.int64)
    bits = np.bitwise_or.reduceat(1 << codes, sets.starts) | MASK_NAN
    has_list = ~np.logical_and.reduceat(has_bit, sets.starts)
    sizes, nodes = sets.sizes[has_list], sets.nodes[has_list]
    values = np.insert(sets.values[np.repeat(has_list, sets.sizes)], sizes.cumsum() - sizes, sizes)
    heads = np.append(0, np.cumsum(sizes + 1))
    by_tree = heads[nodes.searchsorted(starts)]
    bits[has_list] = (heads[:-1] - by_tree[starts.searchsorted(nodes, "right") - 1]) | LIST_NAN
    return bits.view(np.float64), LevelLists.of(values, by_tree)
