"""The hyperparameters of a single tree."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from fastbag.kernels.layout import NO_DEPTH_LIMIT

_MORE_THAN_ALL_ROWS = 2**31


@dataclass(frozen=True)
class TreeSettings:
    """The settings of a tree. Each field means what the estimators' parameter of its name does."""

    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    class_weight: Any = None
    splitter: str = "best"
    monotonic_cst: Any = None
    shrinkage: float = 0.0

    def __post_init__(self) -> None:
        # Settings are compared with `==`, which gives no single answer for an array.
        if hasattr(self.monotonic_cst, "tolist"):
            object.__setattr__(self, "monotonic_cst", self.monotonic_cst.tolist())

    def resolved(self, n_rows: int) -> "TreeSettings":
        """Return the same settings with the limits on depth and node size as integers.

        No `max_depth` becomes `NO_DEPTH_LIMIT`, and a fraction of `n_rows` becomes a count.
        """
        return replace(
            self,
            max_depth=int(min(self.max_depth or NO_DEPTH_LIMIT, NO_DEPTH_LIMIT)),
            min_samples_split=_count_rows(self.min_samples_split, n_rows),
            min_samples_leaf=_count_rows(self.min_samples_leaf, n_rows),
        )

    def features_tried(self, n_features: int) -> int:
        """Return how many features a node tries: `max_features`, as a count."""
        max_features = self.max_features
        if max_features is None:
            return n_features
        if isinstance(max_features, Integral):
            return min(int(max_features), n_features)
        if isinstance(max_features, str):
            return max(int((math.sqrt if max_features == "sqrt" else math.log2)(n_features)), 1)
        return max(int(max_features * n_features), 1)


def _count_rows(amount: float, n_rows: int) -> int:
    """Return an integer as it is, and a float as that fraction of `n_rows`, rounded up."""
    count = int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows)
    return min(count, _MORE_THAN_ALL_ROWS)
