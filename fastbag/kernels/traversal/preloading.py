"""Read arrays into the CPU's cache in order, before a traversal reads them at random.

Sequential reads are several times faster than random ones. They are real loads, because a CPU may
drop prefetch instructions that come faster than it can serve them: on AMD Zen 5, large forests
took up to twice as long with those.
"""

from numba.core import cgutils, types

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Array
from fastbag.kernels.nodes import TraversalArrays, has_sparse_values
from fastbag.kernels.vectors.lanes_type import Emitter, primitive
from fastbag.kernels.vectors.memory import CACHE_LINE_BYTES

# Chosen on the prediction benchmarks in benchmarks/test_forests.py, with 100 to 30,000 rows.
_MAX_BYTES_PER_READ = 128  # Beyond this, the rows would read too little of a tree's array.
_DEEP_NODES_PER_ROW = 4  # About this many nodes of a row's path are not cached by other rows.
_MAX_ROW_BYTES = 1024  # Beyond this, a tree would read too little of the row.
_CACHED_BYTES = 1 << 20  # Rows that take less stay in the cache from one tree to the next.


@primitive(lambda array, index: types.none)
def _touch(e: Emitter) -> None:
    """`_touch(array, index)` loads a byte of an item. LLVM keeps an unused load if it is atomic."""
    address = e.address(e.scalar(1, types.intp), 1)
    e.builder.load_atomic(e.builder.bitcast(address, cgutils.voidptr_t), "monotonic", align=1)


@inline
def preload(array: Array, first: int, stop: int) -> None:
    """Load a range of items into the cache."""
    for index in range(first, stop, CACHE_LINE_BYTES // array.itemsize):
        _touch(array, index)


@inline
def are_rows_worth_preloading(n_rows: int, row_bytes: int) -> bool:
    """Return whether to preload each strip of this many rows of X, for each tree."""
    return row_bytes <= _MAX_ROW_BYTES and n_rows * row_bytes > _CACHED_BYTES


@inline
def preload_for_reads(array: Array, first: int, stop: int, n_reads: int) -> None:
    """Preload a range of items, if that is faster than `n_reads` cache misses in it."""
    if (stop - first) * array.itemsize <= n_reads * _MAX_BYTES_PER_READ:
        preload(array, first, stop)


@inline
def preload_nodes(trees: TraversalArrays, tree: int, n_rows: int) -> None:
    """Preload a tree's nodes, if that pays for this many rows."""
    n_reads = n_rows * _DEEP_NODES_PER_ROW
    preload_for_reads(trees.nodes, trees.roots[tree], trees.ends[tree], n_reads)


@inline
def preload_values(trees: TraversalArrays, tree: int, n_rows: int) -> None:
    """Preload a tree's node values, if that pays for this many rows."""
    root, end = trees.roots[tree], trees.ends[tree]
    if has_sparse_values(trees):
        starts, class_indices, shares = trees.sparse_values
        preload_for_reads(starts, root, end, n_rows)
        preload_for_reads(class_indices, starts[root], starts[end], n_rows)
        preload_for_reads(shares, starts[root], starts[end], n_rows)
    else:
        n_values = trees.values.shape[1]
        preload_for_reads(trees.values, root * n_values, end * n_values, n_rows)
