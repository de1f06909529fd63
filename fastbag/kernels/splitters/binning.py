"""Choose histogram bins, for both the integer and the floating-point splitter.

Bins divide the node's own range of ranks into equal parts, whose width is a power of two. So they
become finer as a tree gets deeper, and a row's bin is `(rank - low) >> shift`.
"""

from fastbag.kernels.jit import inline
from fastbag.kernels.vectors.lanes import Lanes, leading_zeros, maximum

MIN_BIN_BITS = 4


@inline
def choose_bin_bits(
    n_rows: int, rows_per_bin: int, n_sums: int, max_bins: int, max_sums: int
) -> int:
    """Return log2 of the number of bins for a node, where each bin holds `n_sums` sums.

    The number is doubled for as long as the bins average at least `rows_per_bin` rows, and the
    doubled histogram stays within `max_bins` bins and `max_sums` sums.
    """
    bits = MIN_BIN_BITS
    while (
        2 << bits <= max_bins and rows_per_bin << bits <= n_rows and 2 * n_sums << bits <= max_sums
    ):
        bits += 1
    return bits


@inline
def bin_shift(span: Lanes, bin_bits: int) -> Lanes:
    """Return the smallest shifts that fit the ranks from 0 to `span` into 2**bin_bits bins."""
    return maximum(32 - bin_bits - leading_zeros(span), 0)
