"""A fitted model. Estimators, sweeps and commands are three users of it."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from fastbag.data.arrays import slices
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.bags import EnsembleBags
from fastbag.model.calibration import Calibration, LinearCalibration
from fastbag.model.forest import Forest
from fastbag.model.members import Members
from fastbag.model.quantiles import QuantileIndex

_MEANS_HELD = 1 << 23


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All that a fit leaves behind. X is always a matrix from `schema.encode`."""

    schema: Schema
    outputs: Outputs
    members: Members
    seed: int
    rows: EnsembleBags
    features: EnsembleBags
    checksums: frozenset[int] = frozenset()  # Of each y that members were fitted to.
    out_of_bag: dict[str, Any] = field(default_factory=dict)  # By attribute name.
    quantiles: QuantileIndex | None = None
    calibration: Calibration | None = None
    search: dict[str, list[Any]] = field(default_factory=dict)  # What a race for settings found.
    saw_float32: bool = False  # Whether X was float32 at every fit.
    # The training rows of weight zero, which no figure counts.
    zero_weight_rows: I64 = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of_tree(cls, schema: Schema, outputs: Outputs, tree: Forest, seed: int) -> "FittedModel":
        """Return the model of a tree on its own, which knows nothing of its bag."""
        rows, features = (
            EnsembleBags.whole(1, int(tree.sizes[0])),
            EnsembleBags.whole(1, schema.n_features),
        )
        return cls(schema, outputs, tree, seed, rows, features)

    @property
    def forest(self) -> Forest | None:
        """The members, if they are compiled trees."""
        return self.members if isinstance(self.members, Forest) else None

    def require_forest(self, purpose: str) -> Forest:
        if self.forest is None:
            engine = self.members.engine
            raise ValueError(f"{purpose} needs compiled trees, but engine_ is {engine!r}.")
        return self.forest

    def was_fitted_on(self, dataset: Dataset) -> bool:
        """Return whether every member's bag refers to these rows, as far as y can tell."""
        return self.checksums == {dataset.checksum} and self.rows.row_counts() == {dataset.n_rows}

    @property
    def groups(self) -> I64 | None:
        """Each training row's group, if the first fit drew whole groups."""
        return self.rows.parts[0][1].groups

    def weighted_rows(self) -> I64:
        """Return the training rows that have weight."""
        return np.delete(np.arange(max(self.rows.row_counts())), self.zero_weight_rows)

    def first(self, count: int) -> "FittedModel":
        """Return the model of the first members, without what was computed from all of them."""
        return replace(
            self,
            members=self.members[0:count],
            rows=self.rows.first(count),
            features=self.features.first(count),
            out_of_bag={},
            quantiles=None,
        )

    def tree(self, index: int) -> "FittedModel":
        """Return one tree, which takes only the columns that it drew and predicts class numbers."""
        tree, schema = self.require_forest("A single tree")[index : index + 1], self.schema
        columns = self.features.indices(index)
        if schema.derived or not np.array_equal(columns, np.arange(schema.n_columns)):
            tree, schema = tree.for_columns(columns), schema.take(columns.tolist())
        return FittedModel.of_tree(schema, self.outputs.by_number(), tree, self.seed)

    def feature_importances(self) -> F64:
        """Return each input column's share, with that of the columns derived from it."""
        schema = self.schema
        shares = self.members.feature_importances(schema.n_features)
        return np.asarray(np.bincount(schema.sources(), shares), np.float64)

    @property
    def line(self) -> LinearCalibration:
        """The calibration of values, or for any other model the line that changes nothing."""
        is_line = isinstance(self.calibration, LinearCalibration)
        return (
            cast(LinearCalibration, self.calibration)
            if is_line
            else LinearCalibration.identity(self.outputs.n_values)
        )

    def calibrated(self, means: F64) -> F64:
        return means if self.calibration is None else self.calibration.apply(means)

    def means(self, X: Any, n_jobs: int | None) -> F64:
        """Return the (rows, channels) values or probabilities."""
        return self.calibrated(self.members.mean(X, n_jobs))

    def predict(self, X: Any, n_jobs: int | None) -> Array:
        """Return values or labels. The probabilities of all rows and classes are never held."""
        size = max(_MEANS_HELD // self.members.n_values, 1)
        if X.shape[0] <= size or self.forest is None:
            return self.outputs.predictions(self.means(X, n_jobs))
        return np.concatenate([self.predict(X[rows], n_jobs) for rows in slices(X.shape[0], size)])

    def quantile_index(self) -> QuantileIndex:
        if self.quantiles is None:
            raise ValueError("Quantiles and intervals need a model fitted with quantiles=True.")
        return self.quantiles

    def predict_quantiles(self, X: Any, quantiles: Any, n_jobs: int | None) -> F64:
        index, levels = self.quantile_index(), np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
        by_output = np.tile(levels, (self.outputs.count, 1))
        found = index.quantiles(self.require_forest("Quantiles"), X, by_output, n_jobs)
        return self.outputs.predictions(found if levels.ndim else found[..., 0])

    def predict_interval(self, X: Any, coverage: float, n_jobs: int | None) -> tuple[F64, F64]:
        index = self.quantile_index()
        if not 0 < coverage < 1:
            raise ValueError(f"The coverage must be between 0 and 1, such as 0.9, not {coverage}.")
        forest = self.require_forest("Intervals")
        lower, upper = index.bounds(forest, X, coverage, n_jobs)
        if index.shifted is not None:
            predictions = self.means(X, n_jobs)
            shifts = (predictions - forest.unshrunk.mean(X, n_jobs)) * index.shifted
            lower = np.minimum(lower + shifts, predictions)
            upper = np.maximum(upper + shifts, predictions)
        if index.limits is not None:
            lower, upper = lower.clip(*index.limits), upper.clip(*index.limits)
        return self.outputs.predictions(lower), self.outputs.predictions(upper)
