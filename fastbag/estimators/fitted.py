"""The state of a fitted model."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastbag.engine.bags import History
from fastbag.engine.forest import Forest
from fastbag.engine.quantiles import QuantileIndex
from fastbag.estimators.averaging import Ensemble
from fastbag.estimators.schema import Schema
from fastbag.estimators.targets import Outputs
from fastbag.estimators.training import Training
from fastbag.estimators.tree import Tree
from fastbag.kernels.layout import F64


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a fit leaves behind. It is replaced whole, so a failed fit loses nothing."""

    schema: Schema
    outputs: Outputs
    ensemble: Ensemble
    template: Any  # The unfitted member.
    seed: int
    rows: History
    features: History
    checksums: frozenset[int]  # Of each y that members were fitted to.
    results: dict[str, Any]  # Out-of-bag attributes by name.
    quantiles: QuantileIndex | None = None
    weights: F64 | None = None  # In the criterion.

    def was_fitted_on(self, training: Training) -> bool:
        """Return whether every member's bag refers to these rows, as far as y can tell."""
        return self.checksums == {training.checksum} and self.rows.row_counts() == {len(training.y)}

    def tree(self, index: int) -> Tree:
        """Return one compiled tree, renumbered to the features that it drew."""
        tree, schema = cast(Forest, self.ensemble)[index : index + 1], self.schema
        features = self.features.indices(index)
        if not np.array_equal(features, np.arange(schema.width)):
            nodes = tree.trees.nodes.copy()
            places = np.minimum(np.searchsorted(features, nodes["test"] >> 1), len(features) - 1)
            nodes["test"] = 2 * places + (nodes["test"] & 1)
            tree = Forest(tree.trees._replace(nodes=nodes), tree.starts, tree.depths)
            schema = schema.take(features.tolist())
        return Tree(tree, schema, self.outputs.by_number(), self.template, self.seed, index)
