"""One thread's part of a fit: run the kernel `grow_trees` on one batch of trees after another."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from fastbag.data.arrays import slices
from fastbag.kernels.criteria.integer_sums import MAX_INTEGER_WEIGHT
from fastbag.kernels.growing.sparse_values import allocate_sparse_values
from fastbag.kernels.growing.trees import (
    TrainingArrays,
    TreeBatch,
    TreeBuffers,
    TreeGrower,
    grow_trees,
)
from fastbag.kernels.layout import F64, I32, NO_LEAF_LIMIT, U8
from fastbag.kernels.level_sets import allocate_list_buffer
from fastbag.kernels.nodes import TreeNodes
from fastbag.kernels.vectors.memory import count_bytes
from fastbag.model.forest import Forest, empty_trees, node_bytes
from fastbag.model.set_splits import NO_LEVEL_LISTS, LevelLists
from fastbag.model.sparse_values import NO_SPARSE_VALUES, SparseValues
from fastbag.model.transforms import as_grown, is_pruned, transform
from fastbag.training.grow_job import GrowJob
from fastbag.training.weights import as_counts

_SLAB_BYTES = 1 << 28  # The limit on the first allocation for nodes. Untouched pages cost nothing.
_GROWTH_FACTOR = 4
_STUMP_NODES = 3
_ROW_HEADROOM, _EXTRA_ROWS = 1.02, 1000  # So that later bags are very unlikely to need more.


class Grower:
    """Grows batches of trees, reusing the same memory because touching fresh pages is slow.

    Nodes are written to one large allocation, the slab, which is replaced if it fills up.

    A batch normally takes one call of the kernel. Trees are grown one by one if their bags may
    need different weights or splitters: when classes are balanced within each bag, or when a bag
    may be too heavy for integer sums.
    """

    def __init__(self, job: GrowJob, batch_size: int, cancel: U8) -> None:
        self._job, self._cancel, self._rules = job, cancel, job.rules()
        weights, are_integers = as_counts(job.sampling.weights)
        self._data = job.training_arrays(weights)
        self._integer_sums = are_integers and job.allows_integer_sums
        max_bag_weight = job.sampling.rows.max_bag_size() * weights.max(initial=1)
        may_be_too_heavy = self._integer_sums and max_bag_weight > MAX_INTEGER_WEIGHT
        self._one_by_one = job.sampling.balance or may_be_too_heavy
        self._workspaces: dict[bool, tuple[TreeGrower, int]] = {}  # With their capacities.
        self._max_tree_nodes = 2 * min(job.n_rows, 2 ** min(self._rules.max_depth, 31)) + 1
        self._n_dense_values = 0 if job.has_sparse_values else job.n_values
        max_capacity = max(_SLAB_BYTES // node_bytes(self._n_dense_values), _STUMP_NODES)
        self._new_slab(min(batch_size * self._max_tree_nodes, max_capacity))
        n_entries = batch_size * job.criterion.targets.size if job.has_sparse_values else 0
        self._is_pruned = is_pruned(job.settings)
        keep_inner = job.prunable or self._is_pruned
        self._sparse_values = allocate_sparse_values(min(n_entries, max_capacity), keep_inner)
        n_listed = min(batch_size * self._max_tree_nodes, max_capacity) if job.has_categories else 0
        self._level_lists = allocate_list_buffer(n_listed)

    def grow(self, trees: slice) -> Forest:
        """Grow and transform the trees with these numbers.

        The result may share the grower's memory, so it is valid only until the next call.
        """
        job, batch = self._job, self._job.batch(trees)
        self._free = self._slab
        parts: list[Forest] = []
        if self._one_by_one:
            for tree in slices(len(batch.keys), 1):
                weights, integer_sums = self._bag_weights(batch.counts[tree.start])
                data = job.training_arrays(weights)
                parts += self._run_kernel(_slice_batch(batch, tree), data, integer_sums)
        else:
            parts += self._run_kernel(batch, self._data, self._integer_sums)
        forest = parts[0] if len(parts) == 1 else Forest.join(parts, 1)
        if self._rules.max_leaves != NO_LEAF_LIMIT:
            forest = forest.depth_first()
        if self._is_pruned:
            forest = transform(forest, as_grown(job.settings), job.settings)
        if self._sparse_values.keep_inner and not job.prunable:
            return forest.without_inner_values()
        return forest

    def count_bytes(self) -> int:
        """Return the most memory that growing a tree can touch. Until then it is only reserved."""
        job, integer_sums = self._job, self._integer_sums and not self._one_by_one
        n_rows = min(job.n_rows, job.sampling.rows.max_bag_size())
        nodes = self._max_tree_nodes * node_bytes(self._n_dense_values)
        counts = job.n_rows * np.dtype(np.int32).itemsize
        return count_bytes(job.workspace(integer_sums, n_rows, self._cancel)) + nodes + counts

    def _new_slab(self, capacity: int) -> None:
        self._free = self._slab = empty_trees(capacity, self._n_dense_values)

    def _bag_weights(self, counts: I32) -> tuple[F64, bool]:
        """Return the row weights for one bag, and whether it can use integer sums."""
        criterion, sampling = self._job.criterion, self._job.sampling
        weights, are_integers = as_counts(sampling.criterion_weights(criterion.targets, counts))
        if not (are_integers and self._job.allows_integer_sums):
            return weights, False
        total = (counts * weights if len(weights) else counts).sum()
        return weights, bool(total <= MAX_INTEGER_WEIGHT)

    def _workspace(self, integer_sums: bool, counts: I32) -> TreeGrower:
        """Return a workspace that is large enough for these bags, reusing the last if possible.

        It is sized for a bag's distinct rows, which in a bootstrap sample are 63% of all rows.
        """
        needed, cache = max(np.count_nonzero(bag) for bag in counts), self._workspaces
        if integer_sums not in cache or cache[integer_sums][1] < needed:
            cache.pop(integer_sums, None)  # Free the old one before allocating the new.
            size = min(int(needed * _ROW_HEADROOM) + _EXTRA_ROWS, self._job.n_rows)
            cache[integer_sums] = self._job.workspace(integer_sums, size, self._cancel), size
        return cache[integer_sums][0]

    def _run_kernel(
        self, batch: TreeBatch, data: TrainingArrays, integer_sums: bool
    ) -> Iterator[Forest]:
        """Yield a batch's trees in one or more parts, replacing any buffer that fills up."""
        workspace = self._workspace(integer_sums, batch.counts)
        if len(data.weights) and not batch.counts[:, data.weights > 0].any(axis=1).all():
            raise ValueError("A bag holds only rows of zero weight. Give their class some weight.")
        while len(batch.keys):
            values, lists = self._sparse_values, self._level_lists
            values.size[0] = 0
            buffers = TreeBuffers(self._free, values, lists)
            done = grow_trees(data, self._rules, workspace, batch, buffers)
            if self._cancel[0]:
                raise InterruptedError("The fit was cancelled.")
            if done:
                yield self._take_trees(_slice_batch(batch, slice(done)))
                batch = _slice_batch(batch, slice(done, None))
            elif values.size[0] > len(values.nodes):
                capacity = len(values.nodes) * _GROWTH_FACTOR
                self._sparse_values = allocate_sparse_values(capacity, values.keep_inner)
            elif lists.size[0] > len(lists.values):
                self._level_lists = allocate_list_buffer(int(lists.size[0]) * _GROWTH_FACTOR)
            else:  # The slab is full. It must grow only if this one tree filled all of it.
                growth = _GROWTH_FACTOR if self._free is self._slab else 1
                self._new_slab(len(self._slab.nodes) * growth)

    def _take_trees(self, grown: TreeBatch) -> Forest:
        """Return the trees that the kernel has just finished, and mark their nodes as used."""
        job, starts = self._job, np.array([0, *accumulate(grown.sizes.tolist())])
        trees = TreeNodes._make(array[: starts[-1]] for array in self._free)
        self._free = TreeNodes._make(array[starts[-1] :] for array in self._free)
        sparse_values = NO_SPARSE_VALUES
        if job.has_sparse_values:
            values, end = self._sparse_values, grown.value_ends[-1]
            entries = values.nodes[:end], values.classes[:end], values.shares[:end]
            sparse_values = SparseValues.of_entries(job.n_values, starts[-1], *entries)
        lists = NO_LEVEL_LISTS
        if job.has_categories:
            listed = self._level_lists.values[: grown.list_ends[-1]].copy()
            lists = LevelLists.of(listed, np.append(0, grown.list_ends))
        criterion = job.settings.criterion
        return Forest(trees, starts, grown.depths, criterion, sparse_values, level_lists=lists)


def _slice_batch(batch: TreeBatch, trees: slice) -> TreeBatch:
    return TreeBatch._make(array[trees] for array in batch)
