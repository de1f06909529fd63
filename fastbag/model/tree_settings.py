"""How to grow a tree."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from fastbag.kernels.layout import NO_DEPTH_LIMIT

_MORE_THAN_ALL_ROWS = 2**31


@dataclass(frozen=True)
class TreeSettings:
    """A tree's settings. The names and their meanings are those that users know."""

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
        # Settings are compared, and an array's `==` gives no single answer.
        if hasattr(self.monotonic_cst, "tolist"):
            object.__setattr__(self, "monotonic_cst", self.monotonic_cst.tolist())

    def resolved(self, n_rows: int) -> "TreeSettings":
        """Return the same settings with the depth and the numbers of rows as plain counts."""
        return replace(
            self,
            max_depth=int(min(self.max_depth or NO_DEPTH_LIMIT, NO_DEPTH_LIMIT)),
            min_samples_split=_count_rows(self.min_samples_split, n_rows),
            min_samples_leaf=_count_rows(self.min_samples_leaf, n_rows),
        )

    def features_tried(self, n_features: int) -> int:
        wanted = self.max_features
        if wanted is None:
            return n_features
        if isinstance(wanted, Integral):
            return min(int(wanted), n_features)
        if isinstance(wanted, str):
            return max(int((math.sqrt if wanted == "sqrt" else math.log2)(n_features)), 1)
        return max(int(wanted * n_features), 1)


def _count_rows(amount: float, n_rows: int) -> int:
    """Return a count as it is, and a fraction of the rows rounded up."""
    count = int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows)
    return min(count, _MORE_THAN_ALL_ROWS)
