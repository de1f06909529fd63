"""Copy a subtree's rows into small tiles of their own.

The rows of a deep node are scattered over the whole table, so each read of their ranks misses the
cache and the address translation buffer. After one copy, all levels below read from a megabyte.
"""

from fastbag.kernels.jit import inline
from fastbag.kernels.lanes import LANES, load, store
from fastbag.kernels.layout import LOW_32_BITS, Data, Rules, Scratch

COMPACT_RANKS = 1 << 18


@inline
def rows_worth_compacting(data: Data, rules: Rules) -> int:
    """Return the size of the largest node to copy, or 0 if no copy would pay."""
    width = len(data.ranks) // data.n_rows
    reads_enough = rules.max_features == 0 or width <= 16 * rules.max_features
    # Outputs after the first are looked up by row, so those rows must keep their numbers.
    worth = reads_enough and len(data.ranks) > 2 * COMPACT_RANKS and data.targets.shape[1] == 1
    return COMPACT_RANKS // width if worth else 0


@inline
def compact(data: Data, scratch: Scratch, start: int, size: int) -> None:
    """Fill `compact_ranks` from the rows at these positions, and number those rows from 0."""
    for tile in range(len(data.ranks) // (data.n_rows * LANES)):
        for index in range(size):
            ranks = load(data.ranks, (tile * data.n_rows + scratch.rows[start + index]) * LANES)
            store(scratch.compact_ranks, (tile * size + index) * LANES, ranks)
    for index in range(size):
        scratch.compact_rows[index] = scratch.rows[start + index]
        scratch.rows[start + index] = index


@inline
def view_of(data: Data, scratch: Scratch, size: int) -> Data:
    """Return the data with the compact tiles of `size` rows in place of its own, if any."""
    ranks = scratch.compact_view if size else data.ranks
    return Data(
        ranks, size if size else data.n_rows, data.n_features, data.singles, data.doubles,
        data.targets, data.weights, data.x_log_x,
    )  # fmt: skip


@inline
def original_rows(scratch: Scratch, pair: int) -> int:
    """Turn two compact row numbers, packed into one integer, back into rows of X."""
    return scratch.compact_rows[pair >> 32] << 32 | scratch.compact_rows[pair & LOW_32_BITS]
