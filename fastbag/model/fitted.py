"""The fitted model that estimators, sweeps and commands all build on.

It is immutable, and knows nothing of scikit-learn. It predicts

    calibration(sum over its components of weight * mean of the component's members)

A forest or bagged boosting has one *component*, with a weight of 1. An AutoForest may blend the
two. Compiled members are sums of trees and linear terms, and so the whole model is one too.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.arrays import EncodedX, slices
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs, check_threshold
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.boosted import CompiledMembers
from fastbag.model.calibration import Calibration, LinearCalibration
from fastbag.model.fit_records import TrainingSummary, ValidationScores
from fastbag.model.forest import Forest
from fastbag.model.intervals import check_coverage
from fastbag.model.members import Members
from fastbag.model.quantiles import QuantileIndex

_MAX_PROBABILITIES = 1 << 23  # The most that `predict` holds in memory at once.


class Component(NamedTuple):
    """An ensemble within a model, with its weight there and the rows that its members drew."""

    members: CompiledMembers
    weight: float
    row_bags: EnsembleBags


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Everything that a fit produces.

    Attributes
    ----------
    schema, outputs
        How X and y are encoded.
    row_bags, feature_bags
        The rows and the features that each member drew.
    checksums
        The checksum of each y that members were fitted to. Warm starts can add more.
    out_of_bag
        The out-of-bag results, by the names of the estimator's attributes, such as `oob_score_`.
    search_results
        The candidates that the tuner tried, and their scores. It is empty for other models.
    saw_float32
        Whether X was float32 at every fit.
    zero_weight_rows
        The training rows of weight zero. They count in no score, interval or importance.
    blend
        Bagged boosting that is blended with the `members`, which get the rest of the weight.
    summary, validation
        Statistics of the training rows, and the scores that the fit estimated if it estimated any.
        Models of earlier releases have no summary.
    """

    schema: Schema
    outputs: Outputs
    members: Members
    seed: int
    row_bags: EnsembleBags
    feature_bags: EnsembleBags
    checksums: frozenset[int] = frozenset()
    out_of_bag: dict[str, Any] = field(default_factory=dict)
    quantiles: QuantileIndex | None = None
    calibration: Calibration | None = None
    search_results: dict[str, list[Any]] = field(default_factory=dict)
    saw_float32: bool = False
    zero_weight_rows: I64 = field(default_factory=lambda: np.empty(0, np.int64))
    blend: Component | None = None
    summary: TrainingSummary | None = None
    validation: ValidationScores | None = None

    @classmethod
    def of_trees(cls, schema: Schema, outputs: Outputs, trees: Forest, seed: int) -> "FittedModel":
        """Return the model of some trees, as if they had been fitted without any sampling."""
        members = slice(0, len(trees))
        rows = EnsembleBags().with_part(members, BagSampler.unsampled(int(trees.sizes[0])))
        features = EnsembleBags().with_part(members, BagSampler.unsampled(schema.n_features))
        return cls(schema, outputs, trees, seed, rows, features)

    @property
    def forest(self) -> Forest | None:
        """The members, if each is one compiled tree, or else None."""
        return self.members if isinstance(self.members, Forest) else None

    def require_forest(self, purpose: str) -> Forest:
        """Return the compiled trees, or raise an error which says that `purpose` needs them."""
        if self.forest is None:
            engine = self.members.engine
            raise ValueError(f"{purpose} needs compiled trees, but engine_ is {engine!r}.")
        return self.forest

    @property
    def is_compiled(self) -> bool:
        """Whether the model is a weighted sum of compiled trees and linear terms."""
        return isinstance(self.members, CompiledMembers)

    def components(self, purpose: str) -> list[Component]:
        """Return the components that have weight. Raise an error if they are not compiled."""
        if not isinstance(members := self.members, CompiledMembers):
            members = self.require_forest(purpose)
        if self.blend is None:
            return [Component(members, 1.0, self.row_bags)]
        own = Component(members, 1 - self.blend.weight, self.row_bags)
        return [own, self.blend] if own.weight else [self.blend]

    def only(self, component: Component) -> "FittedModel":
        """Return the uncalibrated model of one component alone."""
        members, _, row_bags = component
        return replace(self, members=members, row_bags=row_bags, blend=None, calibration=None)

    def with_threshold(self, threshold: float | None) -> "FittedModel":
        """Return the model with another threshold, less the scores that described the old one."""
        if threshold == self.outputs.threshold:
            return self
        check_threshold(threshold, self.outputs)
        outputs = replace(self.outputs, threshold=None if threshold is None else float(threshold))
        validation = self.validation and self.validation.of_probabilities()
        return replace(self, outputs=outputs, validation=validation)

    def was_fitted_on(self, dataset: Dataset) -> bool:
        """Return whether all members were fitted on these rows, judging by y and their number."""
        same_size = self.row_bags.row_counts() == {dataset.n_rows}
        return same_size and self.checksums == {dataset.checksum}

    @property
    def groups(self) -> I64 | None:
        """Each training row's group, if the first fit drew whole groups."""
        return self.row_bags.parts[0][1].groups

    @property
    def n_sampling_units(self) -> int:
        """The number of rows, or of groups, from which the first fit drew its bags."""
        return self.row_bags.parts[0][1].n_units

    def weighted_rows(self) -> I64:
        """Return the indices of the training rows of positive weight."""
        return np.delete(np.arange(max(self.row_bags.row_counts())), self.zero_weight_rows)

    def first(self, count: int) -> "FittedModel":
        """Return the model of the first members, without out-of-bag results or quantiles."""
        return replace(
            self,
            members=self.members[0:count],
            row_bags=self.row_bags.first(count),
            feature_bags=self.feature_bags.first(count),
            out_of_bag={},
            quantiles=None,
            validation=None,
        )

    def tree(self, index: int) -> "FittedModel":
        """Return the model of one tree, as an item of `estimators_`.

        As in scikit-learn, it takes only the features that it drew, and predicts class indices in
        place of labels.
        """
        tree = self.require_forest("A single tree")[index : index + 1]
        schema, columns = self.schema, self.feature_bags.indices(index)
        if not np.array_equal(columns, np.arange(schema.n_features)):
            tree, schema = tree.for_columns(columns), schema.take(columns.tolist())
        outputs = replace(self.outputs.with_integer_labels(), threshold=None)
        return FittedModel.of_trees(schema, outputs, tree, self.seed)

    def feature_importances(self) -> F64:
        """Return each input column's mean decrease in impurity, with its derived features'."""
        n_features = self.schema.n_features
        importances = self.members.feature_importances(n_features)
        if self.blend is not None:
            boosted = self.blend.members.feature_importances(n_features)
            importances = self.blended(importances, boosted)
            importances /= importances.sum() or 1.0
        return self.schema.sum_by_column(importances)

    @property
    def linear_calibration(self) -> LinearCalibration:
        """The model's linear calibration, or the identity if it has none."""
        if isinstance(self.calibration, LinearCalibration):
            return self.calibration
        return LinearCalibration.identity(self.outputs.n_values)

    def blended(self, own: F64, boosted: F64 | None) -> F64:
        """Return the weighted mean of a result of the `members`, and that of any `blend`."""
        if self.blend is None or boosted is None:
            return own
        return (1 - self.blend.weight) * own + self.blend.weight * boosted

    def calibrated(self, means: F64, boosted: F64 | None = None) -> F64:
        """Return the predictions, given the means of the `members` and those of any `blend`."""
        means = self.blended(means, boosted)
        return means if self.calibration is None else self.calibration.apply(means)

    def means(self, X: EncodedX, n_jobs: int | None) -> F64:
        """Return the calibrated predictions or probabilities, as an (n_rows, n_values) array."""
        if self.blend is not None:
            parts = self.components("A blend")
            return self.calibrated(np.sum([c.weight * c.members.mean(X, n_jobs) for c in parts], 0))
        if self.calibration is None or self.forest is None:
            return self.calibrated(self.members.mean(X, n_jobs))

        def calibrate_in_place(means: F64) -> None:
            means[:] = self.calibrated(means)

        return self.forest.map_means(calibrate_in_place, X, n_jobs)[0]

    def predict(self, X: EncodedX, n_jobs: int | None) -> Array:
        """Return the predicted values or labels, in the shape of y.

        Compiled members classify a large X in parts, since the probabilities of all rows and all
        classes might not fit in memory.
        """
        if not self.outputs.classes or not self.is_compiled:
            return self.outputs.predictions(self.means(X, n_jobs))
        size = max(_MAX_PROBABILITIES // self.members.n_values, 1)
        if X.shape[0] > size:
            parts = [self.predict(X[rows], n_jobs) for rows in slices(X.shape[0], size)]
        elif self.forest is None or self.blend is not None:
            parts = [self.outputs.predictions(self.means(X, n_jobs))]
        else:
            parts = self.forest.map_means(self._classify, X, n_jobs)[1]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _classify(self, means: F64) -> Array:
        return self.outputs.predictions(self.calibrated(means))

    def quantile_index(self) -> QuantileIndex:
        """Return `quantiles`, or raise an error if the model was fitted without them."""
        if self.quantiles is None:
            raise ValueError("Quantiles and intervals need a forest fitted with quantiles=True.")
        return self.quantiles

    def predict_quantiles(self, X: EncodedX, quantiles: Any, n_jobs: int | None) -> F64:
        """Return the quantiles in the shape of y, with a last axis if `quantiles` is a sequence."""
        index, levels = self.quantile_index(), np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
        by_output = np.tile(levels, (self.outputs.n_outputs, 1))
        predicted = index.quantiles(self.require_forest("Quantiles"), X, by_output, n_jobs)
        return self.outputs.predictions(predicted if levels.ndim else predicted[..., 0])

    def predict_interval(self, X: EncodedX, coverage: float, n_jobs: int | None) -> tuple[F64, F64]:
        """Return the lower and upper bounds of conformal prediction intervals, in y's shape."""
        index = self.quantile_index()
        check_coverage(coverage)
        forest = self.require_forest("Intervals")
        lower, upper = index.bounds(forest, X, coverage, n_jobs)
        if index.shifted_outputs is not None:
            predictions = self.means(X, n_jobs)
            shifts = (predictions - forest.unshrunk.mean(X, n_jobs)) * index.shifted_outputs
            lower = np.minimum(lower + shifts, predictions)
            upper = np.maximum(upper + shifts, predictions)
        if index.limits is not None:
            lower, upper = lower.clip(*index.limits), upper.clip(*index.limits)
        return self.outputs.predictions(lower), self.outputs.predictions(upper)
