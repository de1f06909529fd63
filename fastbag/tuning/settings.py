"""Everything that decides a search, apart from the rows and their splits."""

from dataclasses import dataclass
from typing import Any

from fastbag.data.categorical import CategoricalFeatures
from fastbag.evaluation.validation_set import Scorer


@dataclass(frozen=True, eq=False)
class TuningSettings:
    """The checked parameters of an AutoForest."""

    seed: int
    n_trees: int
    scorer: Scorer | None = None  # None means the squared error or the Brier score.
    boosting: bool = True
    monotonic_cst: Any = None
    categorical_features: CategoricalFeatures = None  # Those that all candidates split on sets.
    races_sets: bool = True  # Whether to try set splits on the text columns.
    quantiles: bool = False
    threshold: float | str | None = None
    n_jobs: int | None = None
    verbose: int = 0
