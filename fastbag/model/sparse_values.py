"""Sparse node values, for classifiers with more than two classes.

A node stores the shares of only those classes that occur in it, like a row of a CSR matrix. Inner
nodes have entries only while the forest may still be pruned. After that, a tree has at most one
entry for each of its rows and outputs, however many classes there are.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastbag.data.arrays import readonly
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import SparseValueArrays
from fastbag.kernels.traversal.structure import sum_children
from fastbag.parallel.threads import map_threads

MAX_DENSE_CLASSES = 2
_COUNT_TOLERANCE = 1e-12
_STEPS_PER_NODE = 2  # Of copying into new memory, in the unit of `map_threads`.


class SparseValues(NamedTuple):
    """The sparse values of a forest's nodes.

    An entry is a class index, counted over all outputs, with that class's share of the node's
    weight. `n_values` is the number of classes, or 0 if the forest has dense values instead.
    """

    n_values: int
    arrays: SparseValueArrays

    @classmethod
    def of(cls, n_values: int, lengths: Array, classes: Array, shares: F64) -> Self:
        """Build them from entries in the order of the nodes. Node k has `lengths[k]` of them."""
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        arrays = SparseValueArrays(readonly(starts), readonly(classes, np.uint16), readonly(shares))
        return cls(n_values, arrays)

    @classmethod
    def of_entries(
        cls, n_values: int, n_nodes: int, nodes: I64, classes: Array, shares: F64
    ) -> Self:
        """Build them from entries in any order of the nodes. Entry k belongs to `nodes[k]`."""
        order = np.argsort(nodes, kind="stable")
        lengths = np.bincount(nodes, minlength=n_nodes)
        return cls.of(n_values, lengths, classes[order], shares[order])

    @classmethod
    def join(cls, parts: Sequence["SparseValues"], n_jobs: int | None = 1) -> "SparseValues":
        """Concatenate the values of several forests."""
        if len(parts) == 1 or not parts[0].n_values:
            return parts[0]
        nodes = np.cumsum([0, *(len(part.arrays.starts) - 1 for part in parts)])
        entries = np.cumsum(
            [0, *(part.arrays.starts[-1] - part.arrays.starts[0] for part in parts)]
        )
        starts = np.zeros(nodes[-1] + 1, np.int64)
        classes, shares = np.empty(entries[-1], np.uint16), np.empty(entries[-1])

        def copy(k: int) -> None:
            old, new = parts[k].arrays, slice(entries[k], entries[k + 1])
            first, stop = old.starts[0], old.starts[-1]
            np.add(old.starts[1:], new.start - first, out=starts[nodes[k] + 1 : nodes[k + 1] + 1])
            classes[new], shares[new] = old.class_indices[first:stop], old.shares[first:stop]

        map_threads(copy, range(len(parts)), n_jobs, _STEPS_PER_NODE * len(starts))
        return cls(parts[0].n_values, SparseValueArrays(*map(readonly, (starts, classes, shares))))

    def entries(self) -> tuple[I64, Array, F64]:
        """Return the number of entries of each node, and the class and share of each entry."""
        starts, classes, shares = self.arrays
        return np.diff(starts), classes[starts[0] : starts[-1]], shares[starts[0] : starts[-1]]

    def slice_nodes(self, nodes: slice) -> Self:
        """Return the values of some consecutive nodes, without copying them."""
        if not self.n_values:
            return self
        starts = self.arrays.starts[nodes.start : nodes.stop + 1]
        return self._replace(arrays=self.arrays._replace(starts=starts))

    def keep_nodes(self, keep: Array) -> Self:
        """Return a copy in which the nodes outside the mask `keep` have no entries."""
        lengths, classes, shares = self.entries()
        kept = np.repeat(keep, lengths)
        return self.of(self.n_values, np.where(keep, lengths, 0), classes[kept], shares[kept])

    def renumbered(self, keep: Array, new_indices: I64) -> Self:
        """Return the values of the nodes in the mask `keep`, with node k at `new_indices[k]`."""
        if not self.n_values:
            return self
        lengths, classes, shares = self.keep_nodes(keep).entries()
        nodes = np.repeat(new_indices, lengths)
        return self.of_entries(self.n_values, int(np.count_nonzero(keep)), nodes, classes, shares)

    def to_dense(self, weights: F64, lefts: I64) -> F64:
        """Return the class shares as an (n_nodes, n_values) array.

        An inner node without entries gets the sum of its children's class weights, divided by its
        own weight. If the class weights are counts, they are first rounded to integers, so that
        the sums are exactly those that the grower had.
        """
        lengths, classes, shares = self.entries()
        nodes = np.repeat(np.arange(len(lengths)), lengths)
        class_weights = shares * weights[nodes]
        are_counts = np.allclose(class_weights, np.rint(class_weights), _COUNT_TOLERANCE, atol=0)
        dense = np.zeros((len(lengths), self.n_values))
        dense[nodes, classes] = np.rint(class_weights) if are_counts else class_weights
        sum_children(lefts, lengths == 0, dense)
        np.minimum(np.divide(dense, weights[:, None], out=dense), 1, out=dense)
        dense[nodes, classes] = shares
        return dense

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays that a model file stores, by their keys. "channels" has the classes."""
        if not self.n_values:
            return {}
        lengths, classes, shares = self.entries()
        return {"lengths": lengths.astype(np.uint16), "channels": classes, "shares": shares}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], n_values: int) -> "SparseValues":
        """Rebuild the values from the result of `to_arrays`."""
        if "lengths" not in arrays:
            return NO_SPARSE_VALUES
        return cls.of(n_values, arrays["lengths"], arrays["channels"], arrays["shares"])


NO_SPARSE_VALUES = SparseValues.of(0, np.empty(0, np.int64), np.empty(0), np.empty(0))
