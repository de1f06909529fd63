"""The hyperparameters of one boosted member."""

from dataclasses import dataclass
from typing import Any

from fastbag.model.tree_settings import TreeSettings


@dataclass(frozen=True)
class BoostingSettings:
    """Each field means what the parameter of its name does in `BaggedBoostingRegressor`."""

    n_rounds: int = 1000
    learning_rate: float = 0.1
    max_depth: int | None = 3
    min_samples_leaf: float = 1
    max_features: float | str | None = 1.0
    subsample: float = 0.8
    n_iter_no_change: int | None = 30
    init: str = "mean"
    monotonic_cst: Any = None

    @property
    def tree(self) -> TreeSettings:
        """The settings that the trees have in common with a forest's."""
        return TreeSettings(
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            max_features=self.max_features,
            monotonic_cst=self.monotonic_cst,
        )
