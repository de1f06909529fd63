"""Grow a forest: batches of trees, on threads or on the configured joblib backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbag.engine import pruning
from fastbag.engine.arrays import frozen, spans
from fastbag.engine.bags import NODE_STREAM, Draws, tree_keys
from fastbag.engine.forest import Forest
from fastbag.engine.threads import count_jobs, map_threads, new_cancel_flag
from fastbag.engine.workers import count_workers, map_workers, uses_workers
from fastbag.kernels.grow import grow_trees
from fastbag.kernels.layout import ENTROPY, F64, I32, NODE, U8, Array, Data, Rules, Trees
from fastbag.kernels.scratch import allocate_scratch

# Pairwise search beats histograms up to its own limit (benchmarks/test_fit.py, full trees).
MAX_PAIRWISE_ROWS = 63
NO_DEPTH_LIMIT = 2**31 - 1

_STEPS_PER_BATCH = 10_000_000  # Enough to hide a batch's Python, little enough to share out evenly.
_COUNTS_PER_BATCH = 1 << 20
_FIRST_CAPACITY = 1 << 24  # Node values to reserve before a tree shows that it needs more.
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
    if uses_workers(n_jobs):
        size = min(10 * size, -(-n_trees // count_workers(n_jobs)))
        batches = spans(trees.stop, size, trees.start)
        finished = {}
        for index, part in map_workers(grow_batch, (X, ranks, targets, recipe), batches, n_jobs):
            finished[index] = part
            report(len(part))
        return Forest.join([finished[index] for index in range(len(batches))], 1)

    stop = new_cancel_flag()

    def grow(batch: slice) -> Forest:
        part = grow_batch(X, ranks, targets, recipe, batch, stop)
        report(len(part))
        return part

    n_jobs = count_jobs(n_jobs)
    if n_jobs > 1:
        size = min(size, -(-n_trees // (4 * n_jobs)))
    batches = spans(trees.stop, size, trees.start)
    return Forest.join(map_threads(grow, batches, n_jobs, steps * n_trees, stop), n_jobs)


def grow_batch(
    X: Array, ranks: I32, targets: F64, recipe: Recipe, trees: slice, cancel: U8 | None = None
) -> Forest:
    """Grow and prune some trees on this thread."""
    draws = recipe.draws
    counts = draws.rows.counts(trees)
    keys = tree_keys(draws.seed, NODE_STREAM, trees)
    features = np.arange(X.shape[1], dtype=np.uint32)
    if draws.features is None:
        pools = np.tile(features, (len(keys), 1))
    else:
        pools = np.array([np.repeat(features, bag) for bag in draws.features.counts(trees)])
    stop = new_cancel_flag() if cancel is None else cancel
    parts = []
    for some in spans(len(keys), 1 if draws.balance else len(keys)):
        weights = draws.criterion_weights(targets, counts[some.start])
        data, rules = _kernel_inputs(X, ranks, targets, weights, recipe.rules)
        parts += _run_grower(data, rules, recipe.width, keys[some], counts[some], pools[some], stop)
    forest = Forest.join(parts, 1)
    if recipe.max_leaves is not None:
        forest = pruning.limit_leaves(forest, rules.criterion, recipe.max_leaves)
    if recipe.leaf_cost > 0:
        forest = pruning.prune_by_cost(forest, rules.criterion, recipe.leaf_cost)
    return forest


def _kernel_inputs(
    X: Array, ranks: I32, targets: F64, weights: F64 | None, rules: Rules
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


def _run_grower(
    data: Data, rules: Rules, width: int, keys: Array, counts: I32, pools: Array, cancel: U8
) -> list[Forest]:
    bag_size = max(int(np.count_nonzero(bag)) for bag in counts)
    scratch = allocate_scratch(rules, bag_size, data.n_features, pools.shape[1], width, cancel)
    most_nodes = 2 * min(bag_size, 2 ** min(rules.max_depth, 31)) + 1
    capacity = min(len(keys) * most_nodes, max(_FIRST_CAPACITY // width, 3))
    parts = []
    while len(keys):
        trees = Trees(
            nodes=np.empty(capacity, NODE),
            values=np.empty((capacity, width)),
            sizes=np.empty(capacity, np.uint32),
            weights=np.empty(capacity),
            impurities=np.empty(capacity),
        )
        shapes = np.empty((len(keys), 2), np.int64)
        done = grow_trees(data, rules, scratch, keys, counts, pools, trees, shapes)
        if cancel[0]:
            raise InterruptedError("The fit was cancelled.")
        if done == 0:
            capacity *= 4
            continue
        starts = np.append(0, np.cumsum(shapes[:done, 0]))
        for array in trees:
            array.resize((starts[-1], *array.shape[1:]), refcheck=False)
        parts.append(Forest(trees, starts, shapes[:done, 1]))
        keys, counts, pools = keys[done:], counts[done:], pools[done:]
    return parts
