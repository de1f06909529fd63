"""Translate the settings and data of a fit into the arguments of the kernel `grow_trees`."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fastbag.data.arrays import readonly, readonly_fields
from fastbag.data.features import RankedFeatures
from fastbag.kernels import layout
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.gini.grow import allocate_gini_grower
from fastbag.kernels.growing.grow import allocate_general_grower
from fastbag.kernels.growing.trees import TrainingArrays, TreeBatch, TreeGrower
from fastbag.kernels.layout import F64, U8, GrowthRules, RankTiles
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.features import allocate_pool
from fastbag.kernels.splitters.integer.pairwise import MAX_PAIRWISE_ROWS
from fastbag.kernels.splitters.interface import Splitter, allocate_splitter, allows_integer_sums
from fastbag.kernels.splitters.level_table import allocate_level_table
from fastbag.model.bags import NODE_STREAM, tree_keys
from fastbag.model.sparse_values import MAX_DENSE_CLASSES
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.sampling import Sampling


@dataclass(frozen=True, eq=False)
class GrowJob:
    """Everything that is needed to grow any tree of a fit. All threads or processes share it."""

    features: RankedFeatures
    criterion: Criterion
    n_values: int
    settings: TreeSettings  # As `TreeSettings.resolved` returns them.
    sampling: Sampling
    prunable: bool  # Whether the trees may be pruned or truncated after the fit, as in a sweep.
    rank_rows: RankRows | None = None  # If there are any, the Gini grower is used.

    @property
    def n_rows(self) -> int:
        return len(self.criterion.targets)

    @property
    def has_sparse_values(self) -> bool:
        """Whether a node stores only the classes that it holds."""
        return len(self.criterion.class_ends) > 0 and self.n_values > MAX_DENSE_CLASSES

    @property
    def has_categories(self) -> bool:
        return len(self.features.categories.starts) > 0

    @property
    def allows_integer_sums(self) -> bool:
        """Whether they apply if the weights are integers. They order levels only by one mean."""
        needs_projection = self.has_categories and self.n_values > 2
        return allows_integer_sums(self.criterion, self.rules()) and not needs_projection

    @property
    def pool_size(self) -> int:
        """The number of features that one tree may use."""
        sampler = self.sampling.features
        return self.features.n_features if sampler is None else sampler.strata[0].draws

    def rules(self) -> GrowthRules:
        """Return the settings in the form that the kernel reads."""
        settings = self.settings
        n_tried = settings.features_tried(self.pool_size)
        tries_all = self.sampling.features is None and n_tried == self.pool_size
        max_leaves = settings.max_leaf_nodes or self.n_rows
        return GrowthRules(
            max_depth=cast(int, settings.max_depth),
            max_leaves=int(max_leaves) if max_leaves < self.n_rows else layout.NO_LEAF_LIMIT,
            min_rows_split=int(max(settings.min_samples_split, 2 * settings.min_samples_leaf)),
            min_rows_leaf=int(settings.min_samples_leaf),
            min_weight_fraction=float(settings.min_weight_fraction_leaf),
            min_decrease=float(settings.min_impurity_decrease),
            max_features=layout.ALL_FEATURES if tries_all else n_tried,
            random=settings.splitter == "random",
            # The all-pairs method beats histograms up to its limit (benchmarks/test_forests.py).
            max_pairwise_rows=MAX_PAIRWISE_ROWS,
            screen=True,
        )

    def training_arrays(self, weights: F64) -> TrainingArrays:
        """Return the training set with these row weights. Empty weights mean equal ones."""
        X, ranks, *_ = self.features
        return TrainingArrays(
            tiles=readonly_fields(ranks if isinstance(ranks, RankTiles) else layout.NO_TILES),
            X=readonly_fields(X),
            weights=readonly(weights),
            criterion=readonly_fields(self.criterion),
        )

    def workspace(self, integer_sums: bool, n_rows: int, cancel: U8) -> TreeGrower:
        """Return a new workspace for bags of up to `n_rows` distinct rows."""
        categories = readonly_fields(self.features.categories)
        levels = allocate_level_table(categories, n_rows, self.pool_size, self.n_values)
        if self.rank_rows is not None:
            ranks, pool = (
                readonly_fields(self.rank_rows),
                allocate_pool(self.pool_size, self.features.n_features),
            )
            return allocate_gini_grower(
                ranks, pool, levels, cancel, n_rows, self.n_values, self.rules()
            )
        splitter = self.splitter(integer_sums, n_rows, cancel)
        return allocate_general_grower(n_rows, self.n_values, self.rules(), splitter, levels)

    def splitter(self, integer_sums: bool, n_rows: int, cancel: U8) -> Splitter:
        """Return a new splitter for bags of up to `n_rows` distinct rows."""
        X, ranks, n_features, _ = self.features
        reads_values = isinstance(X, DenseMatrix) and self.settings.splitter == "random"
        return allocate_splitter(
            readonly_fields(cast(DenseMatrix, X) if reads_values or ranks is None else ranks),
            allocate_pool(self.pool_size, n_features),
            cancel,
            integer_sums=integer_sums,
            n_rows=n_rows,
            n_outputs=self.criterion.targets.shape[1],
            n_values=self.n_values,
        )

    def batch(self, trees: slice) -> TreeBatch:
        """Draw the rows and the features of the trees with these numbers."""
        n_trees, sampler = trees.stop - trees.start, self.sampling.features
        all_features = np.arange(self.features.n_features, dtype=np.uint32)
        if sampler is None:
            features = all_features[None].repeat(n_trees, axis=0)
        else:
            features = np.array([np.repeat(all_features, bag) for bag in sampler.counts(trees)])
        return TreeBatch(
            keys=tree_keys(self.sampling.seed, NODE_STREAM, trees),
            counts=self.sampling.rows.counts(trees),
            features=features,
            sizes=np.empty(n_trees, np.int64),
            depths=np.empty(n_trees, np.int64),
            value_ends=np.empty(n_trees, np.int64),
            list_ends=np.empty(n_trees, np.int64),
        )
