"""The hyperparameters that the tuner tries. The constants were chosen on benchmarks/tuning.py."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.categorical import CategoricalFeatures
from fastbag.data.columns.column import TEXT, TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import CALENDAR, DIFFERENCES, TARGET_MEANS
from fastbag.data.nonzeros import is_mostly_zero
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.constraints import constrained_columns
from fastbag.training.differences import MAX_COLUMNS
from fastbag.training.weights import as_counts

SHRINKAGES = np.array([0, 1, 3, 10, 30, 100, 300, 1000.0])  # Eight, to fill one SIMD vector.
# The fractions of the features that a node tries, by splitter.
_FRACTIONS: dict[str, tuple[float, ...]] = dict.fromkeys(["best", "random"], (1.0, 0.6, 0.3, 0.12))
# For classification on mostly zeros. There a tree's time grows with the features that it tries,
# and a random split costs more than the best one (benchmarks/growth.py).
_SPARSE_FRACTIONS = {"best": (0.6, 0.3), "random": (0.3,)}
_MAX_SQUARE_ROOTS = 6  # A classifier tries at most this many times the square root of the features.
_SUBSAMPLES = {"best": 0.632, "random": 0.8}  # A bootstrap sample holds 63.2% of the rows.
# Shrinkage stores every class's share in every node. A few shares add little to its size.
_FEW_VALUES, _MAX_VALUES, _MAX_TABLE_SIZE = 8, 16, 1 << 27


class Hyperparameters(NamedTuple):
    """The hyperparameters that define a candidate. The field names are keys of `best_params_`."""

    splitter: str
    max_features: float | str
    derive: tuple[str, ...]
    categorical_features: CategoricalFeatures = None

    def sampling(self, weighted: bool) -> dict[str, Any]:
        """Return `bootstrap` and `max_samples`.

        Weighted rows are subsampled, since a weighted bootstrap would never leave out heavy rows.
        """
        if self.splitter == "best" and not weighted:
            return {"bootstrap": True, "max_samples": None}
        return {"bootstrap": False, "max_samples": _SUBSAMPLES[self.splitter]}


def derive_options(dataset: Dataset) -> list[tuple[str, ...]]:
    """Return the values of `derive` that are worth trying, with the most promising first."""
    columns = dataset.schema.columns.values()
    options: list[tuple[str, ...]] = [()]
    if any(column.kind == TIME for column in columns):
        options.insert(0, (CALENDAR,))
    if any(column.kind == TEXT and len(column.levels) > 2 for column in columns):
        options.append((*options[0], TARGET_MEANS))
    return options


def columns_for_sets(dataset: Dataset, monotonic_cst: Any) -> CategoricalFeatures:
    """Return the text columns that are worth trying with set splits, if there are any.

    Two levels need no set. With more levels than rows in each, the best set mostly fits noise, and
    would spoil the candidate for the other columns. Target means serve those. A constrained column
    must keep its order.
    """
    schema, max_levels = dataset.schema, math.sqrt(dataset.n_rows)
    free = sorted(schema.columns.keys() - set(constrained_columns(monotonic_cst, schema)))
    sizes = {position: len(schema.column(position).levels) for position in free}
    return as_parameter([at for at, size in sizes.items() if 2 < size <= max_levels], schema)


def as_parameter(positions: Sequence[int], schema: Schema) -> CategoricalFeatures:
    """Return some columns as a value of `categorical_features`, by name if they have names."""
    return (
        tuple(schema.names[at] for at in positions) if schema.names else tuple(positions)
    ) or None


def with_differences(dataset: Dataset, derive: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return `derive` with differences added, unless X is too wide or too sparse for them."""
    if dataset.n_features > MAX_COLUMNS or is_mostly_zero(dataset.X):
        return None
    return (*derive, DIFFERENCES)


def default_forest(dataset: Dataset, categorical: CategoricalFeatures) -> Hyperparameters:
    """Return the hyperparameters of a random forest at its defaults, but for these columns."""
    return Hyperparameters("best", "sqrt" if dataset.outputs.classes else 1.0, (), categorical)


def first_round(dataset: Dataset, untuned: Hyperparameters) -> list[Hyperparameters]:
    """Return the first round's candidates, beginning with the default forest.

    The others have the derived and categorical columns of `untuned`, as the dataset does.
    Candidates that would grow the same trees appear once.
    """
    n_features, max_fraction, fractions = dataset.n_features, 1.0, _FRACTIONS
    if dataset.outputs.classes:
        max_fraction = min(_MAX_SQUARE_ROOTS / math.sqrt(n_features), 1)
        fractions = _SPARSE_FRACTIONS if is_mostly_zero(dataset.X) else _FRACTIONS
    grid = [
        untuned._replace(splitter=splitter, max_features=float(f"{max_fraction * fraction:.2g}"))
        for splitter in fractions
        for fraction in fractions[splitter]
    ]
    distinct: dict[Hyperparameters, Hyperparameters] = {}
    for params in [default_forest(dataset, untuned.categorical_features), *grid]:
        n_tried = TreeSettings(max_features=params.max_features).features_tried(n_features)
        distinct.setdefault(params._replace(max_features=n_tried), params)
    return list(distinct.values())


def shrinkages_for(dataset: Dataset, weights: F64 | None, n_trees: int) -> F64:
    """Return the strengths of shrinkage to try: only zero, if the others need too much memory."""
    n_values = dataset.outputs.n_values
    is_small = n_values <= _MAX_VALUES and n_values * dataset.n_rows * n_trees <= _MAX_TABLE_SIZE
    if n_values > _FEW_VALUES and not is_small:
        return SHRINKAGES[:1]
    counts, are_integers = as_counts(weights)  # A tree counts a row of weight 3 as three rows.
    return SHRINKAGES * (np.rint(counts[counts > 0].mean()) if are_integers and len(counts) else 1)
