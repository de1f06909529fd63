"""The settings that are raced. The constants were chosen on benchmarks/tuning.py."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.columns.column import TEXT, TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import CALENDAR, TARGET_MEANS
from fastbag.data.nonzeros import is_mostly_zero
from fastbag.kernels.layout import F64
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings
from fastbag.training.settings import FitSettings
from fastbag.training.weights import as_counts
from fastbag.tuning.settings import TuningSettings

SHRINKAGES = np.array([0, 1, 3, 10, 30, 100, 300, 1000.0])  # One to a lane.
_SHARES: dict[str, tuple[float, ...]] = {
    "best": (1.0, 0.6, 0.3, 0.12),
    "random": (1.0, 0.6, 0.3, 0.12),
}
# For classes on mostly zeros. There a tree's time follows the features that it tries, and a random
# split costs more than the best one (benchmarks/growth.py).
_SPARSE_SHARES = {"best": (0.6, 0.3), "random": (0.3,)}
_ROOTS_TRIED = 6  # A classifier tries at most this many times the root of the features.
_BOOTSTRAP_SHARE, _RANDOM_SHARE = 0.632, 0.8  # Of the rows, drawn without replacement.
# Shrinkage gives each node a share of every class. A few cost less than the rest of a node.
_FEW_CHANNELS, _MOST_CHANNELS, _MOST_SHARES = 8, 16, 1 << 27


class Hyperparameters(NamedTuple):
    """All that needs trees of its own. Every shrinkage is read off those."""

    splitter: str
    max_features: float | str
    derive: tuple[str, ...]

    def fit_settings(self, classifies: bool, weighted: bool, tuning: TuningSettings) -> FitSettings:
        """Return the settings that grow this candidate's trees."""
        criterion = "gini" if classifies else "squared_error"
        tree = TreeSettings(criterion, max_features=self.max_features, splitter=self.splitter)
        sampling = SamplingSettings(tuning.seed, tuning.n_trees, **self.sampling(weighted))
        return FitSettings(TreeLearner(tree), sampling, self.derive, n_jobs=tuning.n_jobs)

    def sampling(self, weighted: bool) -> dict[str, Any]:
        """Weights go in the criterion, since a bootstrap would never leave out the heavy rows."""
        if self.splitter == "best" and not weighted:
            return {"bootstrap": True, "max_samples": None}
        share = _BOOTSTRAP_SHARE if self.splitter == "best" else _RANDOM_SHARE
        return {"bootstrap": False, "max_samples": share}


def derivations(dataset: Dataset) -> list[tuple[str, ...]]:
    """Return the values of `derive` that can matter, with the likeliest first."""
    columns = dataset.schema.columns.values()
    usual = (CALENDAR,) * any(column.kind == TIME for column in columns)
    has_levels = any(column.kind == TEXT and len(column.levels) > 2 for column in columns)
    return [usual, *[()] * bool(usual), *[(*usual, TARGET_MEANS)] * has_levels]


def default_forest(dataset: Dataset) -> Hyperparameters:
    """Return the settings of a random forest that nobody tuned."""
    return Hyperparameters("best", "sqrt" if dataset.outputs.classes else 1.0, ())


def first_field(
    dataset: Dataset, derive: tuple[str, ...], default: Hyperparameters
) -> list[Hyperparameters]:
    """Return the first round's candidates, with the default. The dataset has the derived columns.

    Those that would grow the same trees are tried once.
    """
    n_features = dataset.n_features
    most, parts = 1.0, _SHARES
    if dataset.outputs.classes:
        most = min(_ROOTS_TRIED / math.sqrt(n_features), 1)
        parts = _SPARSE_SHARES if is_mostly_zero(dataset.X) else _SHARES
    field = [
        Hyperparameters(splitter, float(f"{most * part:.2g}"), derive)
        for splitter, own in parts.items()
        for part in own
    ]
    distinct: dict[Hyperparameters, Hyperparameters] = {}
    for params in [default, *field]:
        count = TreeSettings(max_features=params.max_features).features_tried(n_features)
        distinct.setdefault(params._replace(max_features=count), params)
    return list(distinct.values())


def shrinkages_for(dataset: Dataset, weights: F64 | None, n_trees: int) -> F64:
    width = dataset.outputs.n_values
    is_small = width <= _MOST_CHANNELS and width * dataset.n_rows * n_trees <= _MOST_SHARES
    if width > _FEW_CHANNELS and not is_small:
        return SHRINKAGES[:1]
    counts, whole = as_counts(weights)  # Trees take whole weights for that many rows.
    return SHRINKAGES * (np.rint(counts[counts > 0].mean()) if whole and len(counts) else 1)
