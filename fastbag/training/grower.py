"""One thread's part of a fit: run the kernel on batch after batch."""

from collections.abc import Iterator

import numpy as np

from fastbag.data.arrays import slices
from fastbag.kernels.criteria.integer_sums import MAX_WHOLE_WEIGHT
from fastbag.kernels.growing.grow import Batch, Room, grow_trees
from fastbag.kernels.growing.sparse_values import allocate_listing
from fastbag.kernels.growing.workspace import Scratch, count_bytes
from fastbag.kernels.layout import F64, I32, NO_LEAF_LIMIT, U8
from fastbag.kernels.nodes import TreeNodes
from fastbag.model.forest import Forest, empty_trees, node_bytes
from fastbag.model.sparse_values import NO_SPARSE_VALUES, SparseValues
from fastbag.model.transforms import as_grown, is_pruned, transform
from fastbag.training.grow_job import GrowJob
from fastbag.training.weights import as_counts

_SLAB_BYTES = 1 << 28  # Reserved for nodes at a time. Pages that stay unused cost nothing.
_SLAB_GROWTH = 4
_STUMP_NODES = 3
_SPARE_ROWS, _FEW_ROWS = 1.02, 1000  # So that the next bag is most unlikely to need more room.


class Grower:
    """Grows batch after batch in the same memory, because fresh pages are slow."""

    def __init__(self, order: GrowJob, batch_size: int, cancel: U8) -> None:
        self._order, self._cancel, self._rules = order, cancel, order.rules()
        self._weights, whole = as_counts(order.draws.weights)
        self._whole = whole and order.suits_whole_sums
        heaviest = order.draws.rows.most_rows() * self._weights.max(initial=1)
        self._one_by_one = order.draws.balance or (self._whole and heaviest > MAX_WHOLE_WEIGHT)
        self._scratches: dict[bool, tuple[Scratch, int]] = {}
        self._most_nodes = 2 * min(order.n_rows, 2 ** min(self._rules.max_depth, 31)) + 1
        self._tabled = 0 if order.lists_classes else order.n_values
        affordable = max(_SLAB_BYTES // node_bytes(self._tabled), _STUMP_NODES)
        capacity = min(batch_size * self._most_nodes, affordable)
        self._free = self._slab = empty_trees(capacity, self._tabled)
        entries = min(batch_size * order.criterion.targets.size, affordable) * order.lists_classes
        self._cuts = is_pruned(order.settings)
        self._listing = allocate_listing(entries, inner=order.prunable or self._cuts)

    def grow(self, trees: slice) -> Forest:
        """Grow and transform some trees. The result is valid only until the next call."""
        order, batch = self._order, self._order.batch(trees)
        self._free = self._slab
        parts: list[Forest] = []
        if self._one_by_one:
            for tree in slices(len(batch.keys), 1):
                parts += self._run(_some(batch, tree), *self._weigh(batch.counts[tree.start]))
        else:
            parts += self._run(batch, self._weights, self._whole)
        forest = parts[0] if len(parts) == 1 else Forest.join(parts, 1)
        if self._rules.max_leaves != NO_LEAF_LIMIT:
            forest = forest.depth_first()
        forest = transform(forest, as_grown(order.settings), order.settings)
        return forest.without_inner_lists() if self._cuts and not order.prunable else forest

    def _weigh(self, counts: I32) -> tuple[F64, bool]:
        """Return one bag's weights in the criterion, and whether whole sums can search it."""
        order = self._order
        weights, whole = as_counts(order.draws.criterion_weights(order.criterion.targets, counts))
        if not (whole and order.suits_whole_sums):
            return weights, False
        total = (counts * weights if len(weights) else counts).sum()
        return weights, bool(total <= MAX_WHOLE_WEIGHT)

    def _scratch(self, whole: bool, counts: I32) -> Scratch:
        """It has room for a bag's distinct rows, which under a bootstrap are 63% of all."""
        needed = max(map(np.count_nonzero, counts))
        if whole not in self._scratches or self._scratches[whole][1] < needed:
            self._scratches.pop(whole, None)
            size = min(int(needed * _SPARE_ROWS) + _FEW_ROWS, self._order.n_rows)
            self._scratches[whole] = self._order.scratch(whole, size, self._cancel), size
        return self._scratches[whole][0]

    def count_bytes(self) -> int:
        """Return the most memory that growing can touch. Until then, it is only reserved."""
        order, whole = self._order, self._whole and not self._one_by_one
        n_rows = min(order.n_rows, order.draws.rows.most_rows())
        nodes = self._most_nodes * node_bytes(self._tabled)
        counts = order.n_rows * np.dtype(np.int32).itemsize
        return count_bytes(order.scratch(whole, n_rows, self._cancel)) + nodes + counts

    def _run(self, batch: Batch, weights: F64, whole: bool) -> Iterator[Forest]:
        data, scratch = self._order.data(weights), self._scratch(whole, batch.counts)
        if len(data.weights) and not batch.counts[:, data.weights > 0].any(axis=1).all():
            raise ValueError("A bag holds only rows of zero weight. Give their class some weight.")
        while len(batch.keys):
            listing = self._listing
            listing.size[0] = 0
            done = grow_trees(data, self._rules, scratch, batch, Room(self._free, listing))
            if self._cancel[0]:
                raise InterruptedError("The fit was cancelled.")
            if done:
                yield self._take(_some(batch, slice(done)))
                batch = _some(batch, slice(done, None))
            elif listing.size[0] > len(listing.nodes):
                self._listing = allocate_listing(len(listing.nodes) * _SLAB_GROWTH, listing.inner)
            else:
                growth = _SLAB_GROWTH if self._free is self._slab else 1
                self._free = self._slab = empty_trees(len(self._slab.nodes) * growth, self._tabled)

    def _take(self, grown: Batch) -> Forest:
        """Return the trees that the kernel has just finished, and reserve their nodes."""
        order, starts, classes = self._order, np.append(0, np.cumsum(grown.sizes)), NO_SPARSE_VALUES
        trees = TreeNodes._make(array[: starts[-1]] for array in self._free)
        self._free = TreeNodes._make(array[starts[-1] :] for array in self._free)
        if order.lists_classes:
            listing, own = self._listing, slice(grown.entries[-1])
            entries = listing.nodes[own], listing.channels[own], listing.shares[own]
            classes = SparseValues.of_entries(order.n_values, starts[-1], *entries)
        return Forest(trees, starts, grown.depths, order.settings.criterion, classes)


def _some(batch: Batch, trees: slice) -> Batch:
    return Batch._make(array[trees] for array in batch)
