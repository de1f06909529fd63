"""What the grower is given: its rules, the training set, a batch of trees, and a search."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastbag.data.arrays import readonly, readonly_fields
from fastbag.data.features import RankedFeatures
from fastbag.kernels.criteria.integer_sums import WHOLE_KINDS
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.grow import Batch, Data
from fastbag.kernels.growing.workspace import Scratch, Splitter, allocate_scratch
from fastbag.kernels.layout import (
    EVERY_COLUMN,
    F64,
    NO_LEAF_LIMIT,
    NO_TILES,
    U8,
    GrowthRules,
    RankTiles,
)
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.splitters.features import allocate_pool
from fastbag.kernels.splitters.floating.random_splitter import allocate_random
from fastbag.kernels.splitters.floating.splitter import allocate_real
from fastbag.kernels.splitters.integer import pairwise
from fastbag.kernels.splitters.integer.splitter import allocate_whole
from fastbag.kernels.splitters.sparse.entries import SparseRanks
from fastbag.kernels.splitters.sparse.float_splitter import allocate_sparse_real
from fastbag.kernels.splitters.sparse.integer_splitter import allocate_sparse_whole
from fastbag.model.bags import NODE_STREAM, tree_keys
from fastbag.model.sparse_values import MAX_DENSE_CLASSES
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.sampling import Sampling


@dataclass(frozen=True, eq=False)
class GrowJob:
    """All that growing any tree of a fit takes."""

    features: RankedFeatures
    criterion: Criterion
    n_values: int
    settings: TreeSettings  # Resolved.
    draws: Sampling
    prunable: bool  # Whether transforms are still to come after the fit.

    @property
    def n_rows(self) -> int:
        return len(self.criterion.targets)

    @property
    def lists_classes(self) -> bool:
        return len(self.criterion.class_ends) > 0 and self.n_values > MAX_DENSE_CLASSES

    @property
    def pool_size(self) -> int:
        """The features that one tree may use."""
        features = self.draws.features
        return self.features.n_features if features is None else features.strata[0].draws

    @property
    def suits_whole_sums(self) -> bool:
        """Whether the fastest searches serve, given whole weights."""
        kind, targets, _, _, directions = self.criterion
        plain = targets.shape[1] == 1 and len(directions) == 0 and self.settings.splitter == "best"
        return plain and kind in WHOLE_KINDS

    def rules(self) -> GrowthRules:
        spec = self.settings
        tried = spec.features_tried(self.pool_size)
        every_column = self.draws.features is None and tried == self.pool_size
        limited = spec.max_leaf_nodes is not None and spec.max_leaf_nodes < self.n_rows
        return GrowthRules(
            max_depth=cast(int, spec.max_depth),
            max_leaves=int(cast(int, spec.max_leaf_nodes)) if limited else NO_LEAF_LIMIT,
            min_rows_split=int(max(spec.min_samples_split, 2 * spec.min_samples_leaf)),
            min_rows_leaf=int(spec.min_samples_leaf),
            min_weight_fraction=float(spec.min_weight_fraction_leaf),
            min_decrease=float(spec.min_impurity_decrease),
            max_features=EVERY_COLUMN if every_column else tried,
            random=spec.splitter == "random",
            # It beats histograms up to its own limit (benchmarks/test_forests.py, full trees).
            max_pairwise_rows=pairwise.MAX_ROWS,
            screen=True,
        )

    def data(self, weights: F64) -> Data:
        """Return the training set under these weights in the criterion, which may be empty."""
        X, ranks, _ = self.features
        tiles = ranks if isinstance(ranks, RankTiles) else NO_TILES
        return Data(
            readonly_fields(tiles),
            readonly_fields(X),
            readonly(weights),
            readonly_fields(self.criterion),
        )

    def scratch(self, whole: bool, n_rows: int, cancel: U8) -> Scratch:
        """Return new working memory for whole or real sums, and bags of this many distinct rows."""
        search = self.search(whole, n_rows, cancel)
        return allocate_scratch(n_rows, self.n_values, self.rules(), search)

    def search(self, whole: bool, n_rows: int, cancel: U8) -> Splitter:
        X, ranks, n_features = self.features
        pool = allocate_pool(self.pool_size, n_features)
        sizes: Any = n_rows, self.criterion.targets.shape[1], self.n_values, cancel
        if isinstance(ranks, SparseRanks) and whole:
            return allocate_sparse_whole(
                pool, readonly_fields(ranks), n_rows, self.n_values, cancel
            )
        if isinstance(ranks, SparseRanks):
            return allocate_sparse_real(pool, readonly_fields(ranks), *sizes)
        if ranks is None:
            return allocate_random(pool, readonly_fields(cast(DenseMatrix, X)), *sizes)
        if whole:
            return allocate_whole(pool, n_rows, self.n_values, cancel)
        return allocate_real(pool, *sizes)

    def batch(self, trees: slice) -> Batch:
        n_trees, bags = trees.stop - trees.start, self.draws.features
        columns = np.arange(self.features.n_features, dtype=np.uint32)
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
            entries=np.empty(n_trees, np.int64),
        )
