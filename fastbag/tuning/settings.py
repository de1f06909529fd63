"""All that decides a search, apart from the rows and their splits."""

from dataclasses import dataclass

from fastbag.evaluation.validation_set import Scorer


@dataclass(frozen=True, eq=False)
class TuningSettings:
    seed: int
    n_trees: int
    scorer: Scorer | None = None
    quantiles: bool = False
    n_jobs: int | None = None
    verbose: int = 0
