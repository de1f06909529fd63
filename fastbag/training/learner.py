"""The one interface to what fits an ensemble's members."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from fastbag.data.dataset import Dataset
from fastbag.model.members import Members
from fastbag.training.sampling import Sampling


class Learner(Protocol):
    """Fits members of one kind."""

    engine: ClassVar[str]

    def fit(
        self,
        dataset: Dataset,
        draws: Sampling,
        numbers: slice,
        n_jobs: int | None,
        report: Callable[[int], Any],
    ) -> Members:
        """Return the members with these numbers. `report` hears how many each step added."""
