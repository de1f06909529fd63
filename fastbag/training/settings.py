"""Everything that decides a fit, apart from the data.

The settings are immutable and know nothing of scikit-learn. `estimators/fitting.py` builds them
from an estimator's checked parameters, and the tuner from its candidates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from fastbag.data.categorical import CategoricalFeatures
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.evaluation.metrics import Metric
from fastbag.model.members import Members
from fastbag.parallel.progress import Progress
from fastbag.training.sampling import Sampling, SamplingSettings


class Learner(Protocol):
    """The base learner: it fits the members of an ensemble, each on its own bag."""

    engine: ClassVar[str]

    @property
    def takes_missing(self) -> bool:
        """Whether the members accept NaN in X."""

    @property
    def monotonic_cst(self) -> Any:
        """The members' monotonic constraints, or None."""

    def fit(
        self,
        dataset: Dataset,
        sampling: Sampling,
        members: slice,
        n_jobs: int | None,
        report: Progress,
    ) -> Members:
        """Fit the members with these indices, calling `report` with the number just finished."""


@dataclass(frozen=True, eq=False)
class FitSettings:
    """The base learner, how its bags are drawn, and what to compute once the members are fitted."""

    learner: Learner
    sampling: SamplingSettings
    derive: tuple[str, ...] = ()
    oob_score: bool = False
    oob_metric: Callable[[Outputs], Metric] | None = None  # None means R² or accuracy.
    quantiles: bool = False
    threshold: float | str | None = None  # A scorer's name has it chosen out of bag.
    n_jobs: int | None = None
    verbose: int = 0
    is_seeded: bool = True  # If not, the seed was drawn at random, and any other would do.
    categorical_features: CategoricalFeatures = None
