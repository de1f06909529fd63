"""One thread's part of a fit: give the kernel its arguments and its memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from fastbag.data.arrays import frozen, spans
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.grow import Batch, Data, grow_trees
from fastbag.kernels.growing.scratch import allocate_scratch
from fastbag.kernels.layout import EVERY_COLUMN, F64, U8, Array, Rules, Tiles
from fastbag.kernels.nodes import Trees
from fastbag.kernels.search import pairwise
from fastbag.model.bags import NODE_STREAM, tree_keys
from fastbag.model.criteria import CRITERIA
from fastbag.model.forest import Forest, empty_trees, node_bytes
from fastbag.model.spec import TreeSpec
from fastbag.model.transforms import as_grown, transform
from fastbag.training.sampling import Draws
from fastbag.training.weights import as_counts

_SLAB_BYTES = 1 << 28  # Reserved for nodes at a time. Pages that stay unused cost nothing.
_SLAB_GROWTH = 4
_STUMP_NODES = 3
_X_LOG_X = np.arange(1 << 16) * np.log2(np.maximum(np.arange(1 << 16), 1))


@dataclass(frozen=True, eq=False)
class Order:
    """All that growing any tree of a fit takes."""

    X: Array
    tiles: Tiles
    targets: F64
    width: int
    spec: TreeSpec  # Resolved.
    draws: Draws

    @property
    def pool_size(self) -> int:
        """The features that one tree may use."""
        features = self.draws.features
        return self.tiles.n_features if features is None else features.strata[0].draws

    def rules(self) -> Rules:
        spec = self.spec
        tried = spec.features_tried(self.pool_size)
        every_column = self.draws.features is None and tried == self.pool_size
        return Rules(
            max_depth=cast(int, spec.max_depth),
            min_rows_split=int(max(spec.min_samples_split, 2 * spec.min_samples_leaf)),
            min_rows_leaf=int(spec.min_samples_leaf),
            min_weight_fraction=float(spec.min_weight_fraction_leaf),
            min_decrease=float(spec.min_impurity_decrease),
            max_features=EVERY_COLUMN if every_column else tried,
            # It beats histograms up to its own limit (benchmarks/test_forests.py, full trees).
            max_pairwise_rows=pairwise.MAX_ROWS,
            screen=True,
        )

    def data(self, weights: F64 | None) -> Data:
        """Return the training set under these weights in the criterion."""
        weights, whole = (np.empty(0), True) if weights is None else as_counts(weights)
        X, single = self.X, self.X.dtype == np.float32
        return Data(
            tiles=self.tiles._replace(ranks=frozen(self.tiles.ranks)),
            singles=frozen(X if single else X[:0], np.float32),
            doubles=frozen(X[:0] if single else X, np.float64),
            weights=frozen(weights),
            criterion=Criterion(
                kind=CRITERIA[self.spec.criterion].kind,
                targets=frozen(self.targets),
                whole_weights=bool(whole),
                x_log_x=frozen(_X_LOG_X if whole else _X_LOG_X[:0]),
            ),
        )

    def batch(self, trees: slice) -> Batch:
        n_trees, bags = trees.stop - trees.start, self.draws.features
        columns = np.arange(self.tiles.n_features, dtype=np.uint32)
        if bags is None:
            features = np.tile(columns, (n_trees, 1))
        else:
            features = np.array([np.repeat(columns, bag) for bag in bags.counts(trees)])
        return Batch(
            keys=tree_keys(self.draws.seed, NODE_STREAM, trees),
            counts=self.draws.rows.counts(trees),
            features=features,
            sizes=np.empty(n_trees, np.int64),
            depths=np.empty(n_trees, np.int64),
        )


class Grower:
    """Grows batch after batch in the same memory, because fresh pages are slow."""

    def __init__(self, order: Order, batch_size: int, cancel: U8) -> None:
        self._order, self._cancel = order, cancel
        self._rules, self._data = order.rules(), order.data(order.draws.weights)
        depth = self._rules.max_depth
        self._scratch = allocate_scratch(order.tiles, depth, order.pool_size, order.width, cancel)
        most_nodes = 2 * min(order.tiles.n_rows, 2 ** min(depth, 31)) + 1
        affordable = max(_SLAB_BYTES // node_bytes(order.width), _STUMP_NODES)
        self._free = self._slab = empty_trees(min(batch_size * most_nodes, affordable), order.width)

    def grow(self, trees: slice) -> Forest:
        """Grow and transform some trees. The result is valid only until the next call."""
        order, batch = self._order, self._order.batch(trees)
        self._free = self._slab
        parts: list[Forest] = []
        if order.draws.balance:
            for tree in spans(len(batch.keys), 1):
                weights = order.draws.criterion_weights(order.targets, batch.counts[tree.start])
                parts += self._run(order.data(weights), _some(batch, tree))
        else:
            parts += self._run(self._data, batch)
        forest = parts[0] if len(parts) == 1 else Forest.join(parts, 1)
        return transform(forest, as_grown(order.spec), order.spec)

    def _run(self, data: Data, batch: Batch) -> Iterator[Forest]:
        if len(data.weights) and not batch.counts[:, data.weights > 0].any(axis=1).all():
            raise ValueError("A bag holds only rows of zero weight. Give their class some weight.")
        while len(batch.keys):
            done = grow_trees(data, self._rules, self._scratch, batch, self._free)
            if self._cancel[0]:
                raise InterruptedError("The fit was cancelled.")
            if done:
                starts = np.append(0, np.cumsum(batch.sizes[:done]))
                grown = Trees._make(array[: starts[-1]] for array in self._free)
                yield Forest(grown, starts, batch.depths[:done], self._order.spec.criterion)
                self._free = Trees._make(array[starts[-1] :] for array in self._free)
                batch = _some(batch, slice(done, None))
            else:
                growth = _SLAB_GROWTH if self._free is self._slab else 1
                capacity = len(self._slab.values) * growth
                self._free = self._slab = empty_trees(capacity, self._order.width)


def _some(batch: Batch, trees: slice) -> Batch:
    return Batch._make(array[trees] for array in batch)
