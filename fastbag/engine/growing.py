"""Grow a forest: batches of trees, on threads or on the configured joblib backend."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastbag.engine import pruning
from fastbag.engine.arrays import frozen, spans
from fastbag.engine.bags import NODE_STREAM, Draws, tree_keys
from fastbag.engine.collecting import Collector
from fastbag.engine.forest import Forest, empty_trees
from fastbag.engine.threads import count_jobs, map_threads, new_cancel_flag
from fastbag.engine.workers import count_workers, map_workers, uses_workers
from fastbag.kernels.grow import grow_trees
from fastbag.kernels.layout import ENTROPY, F64, I32, U8, Array, Data, Rules, Trees
from fastbag.kernels.scratch import allocate_scratch

# Pairwise search beats histograms up to its own limit (benchmarks/test_forests.py, full trees).
MAX_PAIRWISE_ROWS = 63
NO_DEPTH_LIMIT = 2**31 - 1

_STEPS_PER_BATCH = 10_000_000  # Enough to hide a batch's Python, little enough to share out evenly.
_COUNTS_PER_BATCH = 1 << 20
_SLAB_BYTES = 1 << 28  # Reserved for nodes at a time. Pages that stay unused cost nothing.
_MAX_WHOLE_WEIGHT = 1024
_X_LOG_X = np.arange(1 << 16) * np.log2(np.maximum(np.arange(1 << 16), 1))


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that decides a forest's trees, apart from the data."""

    rules: Rules
    width: int
    draws: Draws
    max_leaves: int | None = None
    leaf_cost: float = 0.0


def grow_forest(
    X: Array,
    ranks: I32,
    targets: F64,
    recipe: Recipe,
    trees: slice,
    n_jobs: int | None,
    report: Callable[[int], Any] = lambda count: None,
) -> Forest:
    """Grow the trees with these numbers. `report` hears how many each batch added."""
    n_rows, n_features = X.shape
    n_trees = trees.stop - trees.start
    levels = min(recipe.rules.max_depth, n_rows.bit_length())
    steps = n_rows * levels * (8 + (recipe.rules.max_features or n_features))
    size = max(min(_STEPS_PER_BATCH // steps, _COUNTS_PER_BATCH // n_rows), 1)
    collector = Collector(trees)
    if uses_workers(n_jobs):
        size = min(10 * size, -(-n_trees // count_workers(n_jobs)))
        batches = spans(trees.stop, size, trees.start)
        for index, part in map_workers(_grow_alone, (X, ranks, targets, recipe), batches, n_jobs):
            collector.add(batches[index].start, part)
            report(len(part))
        return collector.forest(1)

    cancel, own = new_cancel_flag(), threading.local()

    def grow(batch: slice) -> None:
        if not hasattr(own, "grower"):
            own.grower = _Grower(X, ranks, targets, recipe, size, cancel)
        collector.add(batch.start, own.grower.grow(batch))
        report(batch.stop - batch.start)

    n_jobs = count_jobs(n_jobs)
    if n_jobs > 1:
        size = min(size, -(-n_trees // (4 * n_jobs)))
    map_threads(grow, spans(trees.stop, size, trees.start), n_jobs, steps * n_trees, cancel)
    return collector.forest(n_jobs)


def _grow_alone(X: Array, ranks: I32, targets: F64, recipe: Recipe, trees: slice) -> Forest:
    grower = _Grower(X, ranks, targets, recipe, trees.stop - trees.start, new_cancel_flag())
    return grower.grow(trees)


class _Grower:
    """One thread's memory. It is kept from batch to batch, because fresh pages are slow."""

    def __init__(
        self, X: Array, ranks: I32, targets: F64, recipe: Recipe, n_trees: int, cancel: U8
    ) -> None:
        self.recipe, self.cancel = recipe, cancel
        self.inputs = partial(_kernel_inputs, X, ranks, targets, recipe.rules)
        self.data, self.rules = self.inputs(recipe.draws.weights)
        n_rows, n_features = X.shape
        features = recipe.draws.features
        pool_size = n_features if features is None else features.strata[0].draws
        self.scratch = allocate_scratch(
            self.rules, n_rows, n_features, pool_size, recipe.width, cancel
        )
        most_nodes = 2 * min(n_rows, 2 ** min(self.rules.max_depth, 31)) + 1
        self.capacity = min(n_trees * most_nodes, max(_SLAB_BYTES // (36 + 8 * recipe.width), 3))
        self.free = self.slab = empty_trees(self.capacity, self.recipe.width)

    def grow(self, trees: slice) -> Forest:
        """Grow and prune some trees. The result is valid only until the next call."""
        self.free = self.slab
        recipe, draws = self.recipe, self.recipe.draws
        counts = draws.rows.counts(trees)
        keys = tree_keys(draws.seed, NODE_STREAM, trees)
        features = np.arange(self.data.n_features, dtype=np.uint32)
        if draws.features is None:
            pools = np.tile(features, (len(keys), 1))
        else:
            pools = np.array([np.repeat(features, bag) for bag in draws.features.counts(trees)])
        parts: list[Forest] = []
        for some in spans(len(keys), 1 if draws.balance else len(keys)):
            if draws.balance:
                self.data, self.rules = self.inputs(
                    draws.criterion_weights(self.data.targets, counts[some.start])
                )
            parts += self._run(keys[some], counts[some], pools[some])
        forest = parts[0] if len(parts) == 1 else Forest.join(parts, 1)
        if recipe.max_leaves is not None:
            forest = pruning.limit_leaves(forest, self.rules.criterion, recipe.max_leaves)
        if recipe.leaf_cost > 0:
            forest = pruning.prune_by_cost(forest, self.rules.criterion, recipe.leaf_cost)
        return forest

    def _run(self, keys: Array, counts: I32, pools: Array) -> Iterator[Forest]:
        if len(self.data.weights) and not counts[:, self.data.weights > 0].any(axis=1).all():
            raise ValueError("A bag holds only rows of zero weight. Give their class some weight.")
        while len(keys):
            shapes = np.empty((len(keys), 2), np.int64)
            done = grow_trees(
                self.data, self.rules, self.scratch, keys, counts, pools, self.free, shapes
            )
            if self.cancel[0]:
                raise InterruptedError("The fit was cancelled.")
            if done:
                starts = np.append(0, np.cumsum(shapes[:done, 0]))
                yield Forest(
                    Trees._make(a[: starts[-1]] for a in self.free), starts, shapes[:done, 1]
                )
                self.free = Trees._make(array[starts[-1] :] for array in self.free)
                keys, counts, pools = keys[done:], counts[done:], pools[done:]
            else:
                self.capacity *= 4 if self.free is self.slab else 1
                self.free = self.slab = empty_trees(self.capacity, self.recipe.width)


def _kernel_inputs(
    X: Array, ranks: I32, targets: F64, rules: Rules, weights: F64 | None
) -> tuple[Data, Rules]:
    whole = True
    if weights is not None:
        # Weights that are small multiples of the least one are counts, and take the exact sums.
        weights = weights / weights.max()
        multiples = weights / max(weights[weights > 0].min(), 1 / _MAX_WHOLE_WEIGHT)
        whole = np.allclose(multiples, np.rint(multiples), rtol=1e-14, atol=0)
        weights = np.rint(multiples) if whole else weights
    single = X.dtype == np.float32
    data = Data(
        ranks=frozen(ranks),
        n_rows=X.shape[0],
        n_features=X.shape[1],
        singles=frozen(X if single else X[:0], np.float32),
        doubles=frozen(X[:0] if single else X, np.float64),
        targets=frozen(targets, np.float64),
        weights=frozen([] if weights is None else weights, np.float64),
        x_log_x=frozen(_X_LOG_X if whole and rules.criterion == ENTROPY else _X_LOG_X[:0]),
    )
    return data, rules._replace(whole_weights=bool(whole))
