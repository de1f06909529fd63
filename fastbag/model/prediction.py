"""Run the traversal kernels on a matrix, with its rows divided into blocks among threads.

Each row is handled by one thread, which adds up the trees in their order. So the result has the
same bits for any number of threads.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastbag.data.arrays import EncodedX, as_matrix, slices
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import TraversalArrays
from fastbag.kernels.traversal import predict
from fastbag.kernels.traversal.row_blocks import DenseBlock, RowBlock
from fastbag.kernels.traversal.traverse import allocate_traversal
from fastbag.model.row_blocks import RowBlocks
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads, resolve_n_jobs

Result = TypeVar("Result")
Rows = TypeVar("Rows")

# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_FEW_ROWS = 24  # With fewer rows, each row traverses several trees at once.
_TREES_AT_ONCE = 64
_LEVELS_PER_STEP = 4  # A tree level is quicker than a step of a fit, and few rows reach the last.
_SMALL_FOREST_NODES = 1 << 15
_SMALL_FOREST_BATCH_ROWS = 256
_MAX_BLOCK_ROWS = 1 << 15


def add_predictions(trees: TraversalArrays, X: EncodedX, sums: F64, n_jobs: int | None) -> None:
    """Add each tree's predictions to the (n_rows, n_values) array `sums`, in tree order."""
    if _has_few_rows(X):
        _add_few_rows(trees, X, sums)
    else:
        _map_blocks(lambda rows, block: _add_block(trees, block, sums[rows]), trees, X, n_jobs)


def map_means(
    use: Callable[[F64], Result], trees: TraversalArrays, X: EncodedX, out: F64, n_jobs: int | None
) -> list[Result]:
    """Write the trees' mean predictions to `out`, and return `use(means)` for each block of rows.

    `use` runs in the thread that predicted the block, so that it takes no serial time.
    """
    if _has_few_rows(X):
        return [use(_average(_add_few_rows, trees, X, out))]

    def run(rows: slice, block: RowBlock) -> Result:
        return use(_average(_add_block, trees, block, out[rows]))

    return _map_blocks(run, trees, X, n_jobs)


def find_leaves(trees: TraversalArrays, X: EncodedX, n_jobs: int | None) -> I64:
    """Return the (n_rows, n_trees) leaves that the rows reach, numbered within each tree."""
    leaves = np.empty((X.shape[0], len(trees.roots)), np.int64)

    def find(rows: slice, block: RowBlock) -> None:
        predict.find_leaves(trees, block, allocate_traversal(rows.stop - rows.start), leaves[rows])

    _map_blocks(find, trees, X, n_jobs)
    return leaves


def _has_few_rows(X: EncodedX) -> bool:
    return isinstance(X, np.ndarray) and len(X) < _FEW_ROWS


def _average(
    add: Callable[[TraversalArrays, Rows, F64], None], trees: TraversalArrays, X: Rows, out: F64
) -> F64:
    out.fill(0)
    add(trees, X, out)
    out /= len(trees.roots)
    return out


def _add_few_rows(trees: TraversalArrays, X: Array, sums: F64) -> None:
    predict.add_trees_for_few_rows(trees, as_matrix(X), np.empty(_TREES_AT_ONCE, np.uint32), sums)


def _add_block(trees: TraversalArrays, block: RowBlock, sums: F64) -> None:
    """Add each tree's predictions for a block of rows to their `sums`.

    The kernel takes a batch of rows through one tree after another. So it reads the rows once for
    each tree, and a tree once for each batch. A small forest gets small batches, which stay in the
    CPU's cache beside it. A large forest must be fetched anew for each batch, and takes the whole
    block. So does a sparse block, whose columns cannot be sliced.
    """
    is_small = trees.ends[-1] - trees.roots[0] <= _SMALL_FOREST_NODES
    takes_batches = is_small and isinstance(block, DenseBlock)
    batch_rows = min(len(sums), _SMALL_FOREST_BATCH_ROWS) if takes_batches else len(sums)
    predict.add_trees(trees, block, allocate_traversal(batch_rows), sums)


def _map_blocks(
    run: Callable[[slice, RowBlock], Result],
    trees: TraversalArrays,
    X: EncodedX,
    n_jobs: int | None,
) -> list[Result]:
    """Return `run(rows, block)` for every block of X, using threads if there is enough work."""
    blocks = RowBlocks(X, trees.depths)
    n_rows, size = X.shape[0], min(_MAX_BLOCK_ROWS, blocks.max_rows)
    steps = n_rows * (blocks.n_levels + blocks.row_size) // _LEVELS_PER_STEP
    if steps >= MIN_PARALLEL_STEPS:  # Give every thread the same number of blocks.
        n_jobs = resolve_n_jobs(n_jobs)
        blocks_per_thread = math.ceil(n_rows / (size * n_jobs))
        size = math.ceil(n_rows / (blocks_per_thread * n_jobs))
    return map_threads(lambda rows: run(rows, blocks[rows]), slices(n_rows, size), n_jobs, steps)
