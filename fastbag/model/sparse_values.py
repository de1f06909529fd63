"""The shares of more than two classes, as a list for each node of those that it holds.

Only a forest that will be cut has lists for its inner nodes. Others have at most an entry for each
row and output of a tree, however many classes there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import readonly
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import SparseValueArrays
from fastbag.kernels.traversal.structure import sum_children

MAX_DENSE_CLASSES = 2
_COUNT_ROUNDING = 1e-12


class SparseValues(NamedTuple):
    """A forest's lists. With a `width` of zero it has none, and its values are in a table."""

    n_values: int
    lists: SparseValueArrays

    @classmethod
    def of(cls, width: int, lengths: Array, channels: Array, shares: F64) -> "SparseValues":
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        return cls(
            width,
            SparseValueArrays(readonly(starts), readonly(channels, np.uint16), readonly(shares)),
        )

    @classmethod
    def of_entries(
        cls, width: int, n_nodes: int, nodes: I64, channels: Array, shares: F64
    ) -> "SparseValues":
        """Take entries in any order of nodes."""
        order, lengths = np.argsort(nodes, kind="stable"), np.bincount(nodes, minlength=n_nodes)
        return cls.of(width, lengths, channels[order], shares[order])

    @classmethod
    def join(cls, parts: Sequence["SparseValues"]) -> "SparseValues":
        if len(parts) == 1 or not parts[0].n_values:
            return parts[0]
        arrays = zip(*(part.plain() for part in parts), strict=True)
        return cls.of(parts[0].n_values, *map(np.concatenate, arrays))

    def plain(self) -> tuple[I64, Array, F64]:
        starts, channels, shares = self.lists
        return np.diff(starts), channels[starts[0] : starts[-1]], shares[starts[0] : starts[-1]]

    def between(self, nodes: slice) -> "SparseValues":
        if not self.n_values:
            return self
        starts = self.lists.starts[nodes.start : nodes.stop + 1]
        return SparseValues(self.n_values, self.lists._replace(starts=starts))

    def only(self, wanted: Array) -> "SparseValues":
        """Return these lists, with those of the other nodes empty."""
        lengths, channels, shares = self.plain()
        kept = np.repeat(wanted, lengths)
        return SparseValues.of(self.n_values, lengths * wanted, channels[kept], shares[kept])

    def moved(self, kept: Array, places: I64) -> "SparseValues":
        """Return the lists of the kept nodes, in their new places."""
        if not self.n_values:
            return self
        lengths, channels, shares = self.only(kept).plain()
        nodes = np.repeat(places, lengths)
        return SparseValues.of_entries(
            self.n_values, int(np.count_nonzero(kept)), nodes, channels, shares
        )

    def as_table(self, weights: F64, lefts: I64) -> F64:
        """Return the (nodes, channels) shares. A node without a list sums its children."""
        lengths, channels, shares = self.plain()
        nodes = np.repeat(np.arange(len(lengths)), lengths)
        amounts, table = shares * weights[nodes], np.zeros((len(lengths), self.n_values))
        # Where these are counts, their sums are the very ones that the grower had.
        counted = np.allclose(amounts, np.rint(amounts), _COUNT_ROUNDING, 0)
        table[nodes, channels] = np.rint(amounts) if counted else amounts
        sum_children(lefts, lengths == 0, table)
        np.minimum(np.divide(table, weights[:, None], out=table), 1, out=table)
        table[nodes, channels] = shares
        return table

    def to_arrays(self) -> dict[str, Array]:
        if not self.n_values:
            return {}
        lengths, channels, shares = self.plain()
        return {"lengths": lengths.astype(np.uint16), "channels": channels, "shares": shares}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], width: int) -> "SparseValues":
        if "lengths" not in arrays:
            return NO_SPARSE_VALUES
        return cls.of(width, arrays["lengths"], arrays["channels"], arrays["shares"])


NO_SPARSE_VALUES = SparseValues.of(0, np.empty(0, np.int64), np.empty(0), np.empty(0))
