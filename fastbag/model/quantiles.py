"""Quantiles of the target, and intervals that are calibrated on out-of-bag rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbag.data.arrays import frozen, spans
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import Residents, Tally, find_quantiles, group_by_leaf
from fastbag.kernels.vectors.sorting import allocate_sorter
from fastbag.model.bags import SHUFFLE_STREAM, History
from fastbag.model.forest import Forest
from fastbag.parallel.threads import count_jobs, map_threads

_CALIBRATION_ROWS = 10_000  # Enough to fix a coverage of 90% to about 0.3%.
_LEAVES_PER_BLOCK = 1 << 21
_RANK_TOLERANCE = 1e-9  # Keeps a product such as 20 times 0.95 from rounding up a whole row.
LEAST_SHARE = math.ulp(0)  # The kernel takes a weight of zero for an unseen target.


@dataclass(frozen=True, eq=False)
class QuantileIndex:
    """What a forest must remember of its training targets."""

    residents: Residents
    # For a sample of rows: the (rows, trees) leaves, or -1 where a tree drew the row.
    held_out_leaves: Array
    held_out_targets: F64

    @classmethod
    def build(
        cls,
        forest: Forest,
        bags: History,
        X: Array,
        y: F64,
        weights: F64 | None,
        seed: int,
        n_jobs: int | None,
    ) -> "QuantileIndex":
        targets, places = np.unique(y, return_inverse=True)
        shuffled = np.random.default_rng([seed, SHUFFLE_STREAM]).permutation(len(y))
        sample = shuffled[:_CALIBRATION_ROWS]

        def index_tree(number: int) -> tuple[I64, Array, F64, Array]:
            tree, counts = forest[number : number + 1], bags.counts(slice(number, number + 1))[0]
            leaves = tree.leaves(X, 1)[:, 0]
            drawn = counts * (1.0 if weights is None else weights)
            rows = np.flatnonzero(drawn)
            homes, order = leaves[rows], np.empty_like(rows)
            sizes = np.bincount(homes, minlength=tree.n_nodes)
            group_by_leaf(homes, np.cumsum(sizes) - sizes, order)
            shares = drawn[rows] / np.bincount(homes, drawn[rows])[homes]
            shares = np.maximum(shares, LEAST_SHARE)
            held_out = np.where(counts[sample], -1, leaves[sample]).astype(np.int32)
            return sizes, places[rows[order]].astype(np.uint32), shares[order], held_out

        steps = len(y) * int(forest.depths.sum())
        sizes, where, shares, held_out = zip(
            *map_threads(index_tree, range(len(forest)), n_jobs, steps), strict=True
        )
        starts = np.cumsum(np.concatenate([[0], *sizes]))
        residents = Residents(starts, np.concatenate(where), np.concatenate(shares), targets)
        leaves = np.column_stack(held_out)
        voted = (leaves >= 0).any(axis=1)
        return cls(residents, leaves[voted], y[sample[voted]])

    def quantiles(self, forest: Forest, X: Any, levels: F64, n_jobs: int | None) -> F64:
        """Return the (rows, levels) quantiles."""
        out = np.empty((X.shape[0], len(levels)))

        def fill(rows: slice) -> None:
            out[rows] = self._from_leaves(forest.leaves(X[rows], 1) + forest.roots, levels)

        size = min(-(-len(out) // count_jobs(n_jobs)), max(_LEAVES_PER_BLOCK // len(forest), 1))
        map_threads(fill, spans(len(out), size), n_jobs, len(out) * 2 * int(forest.depths.sum()))
        return out

    def _from_leaves(self, leaves: I64, levels: F64) -> F64:
        size = len(self.residents.targets) + 1
        tally = Tally(np.zeros(size), allocate_sorter(size))
        order = np.argsort(levels)
        out = np.empty((len(leaves), len(levels)))
        residents = Residents._make(map(frozen, self.residents))
        find_quantiles(residents, frozen(leaves, np.int64), levels[order], tally, out)
        return out[:, np.argsort(order)]

    def interval(
        self, forest: Forest, X: Any, coverage: float, n_jobs: int | None
    ) -> tuple[F64, F64]:
        """Move the two quantiles by the margin that gives out-of-bag rows the wanted coverage."""
        y, local = self.held_out_targets, self.held_out_leaves
        needed = math.ceil((len(y) + 1) * coverage - _RANK_TOLERANCE)
        if needed > len(y):
            raise ValueError(
                f"A coverage of {coverage} cannot be calibrated on {len(y)} out-of-bag rows. "
                "Lower it, or fit more rows with bootstrap=True."
            )
        levels = np.array([1 - coverage, 1 + coverage]) / 2
        low, high = self._from_leaves(np.where(local < 0, -1, local + forest.roots), levels).T
        margin = np.sort(np.maximum(low - y, y - high))[max(needed - 1, 0)]
        low, high = self.quantiles(forest, X, levels, n_jobs).T
        middle = low / 2 + high / 2  # A negative margin must not turn an interval inside out.
        return np.minimum(low - margin, middle), np.maximum(high + margin, middle)
