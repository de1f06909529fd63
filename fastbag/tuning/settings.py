"""Everything that decides a search, apart from the rows and their splits."""

from dataclasses import dataclass

from fastbag.evaluation.validation_set import Scorer


@dataclass(frozen=True, eq=False)
class TuningSettings:
    """The checked parameters of an AutoForest."""

    seed: int
    n_trees: int
    scorer: Scorer | None = None  # None means the squared error or the Brier score.
    boosting: bool = True
    quantiles: bool = False
    n_jobs: int | None = None
    verbose: int = 0
