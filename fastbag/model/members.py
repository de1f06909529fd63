"""The one interface to an ensemble's members, whether compiled trees or other estimators."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from fastbag.kernels.layout import F64, I64, Array


class Members(ABC):
    """Fitted members in order. X is always a matrix from the model's schema."""

    engine: ClassVar[str]
    n_values: int  # The channels of a prediction.

    @property
    def takes_missing(self) -> bool:
        """Whether X may hold NaN."""
        return True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, members: slice) -> Self:
        """Return consecutive members, sharing memory with these."""

    @abstractmethod
    def followed_by(self, later: Self, n_jobs: int | None) -> Self: ...

    @abstractmethod
    def add_to(self, sums: F64, X: Any, members: slice, n_jobs: int | None) -> None:
        """Add the predictions of some members to `sums`, in their order."""

    @abstractmethod
    def leaves(self, X: Any, n_jobs: int | None) -> I64:
        """Return the (rows, members) leaves, counted from each tree's root."""

    @abstractmethod
    def decision_paths(self, X: Any, n_jobs: int | None) -> tuple[Any, I64]:
        """Return a sparse (rows, nodes) array of visits, and where each tree's columns begin."""

    @abstractmethod
    def feature_importances(self, n_features: int) -> F64:
        """Return each feature's share of a tree's gain, averaged over the trees."""

    @abstractmethod
    def describe(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the members' part of a model's description, and their arrays."""

    def with_metadata(self, params: dict[str, dict[str, Any]]) -> Self:
        """Return members that pass these keyword arguments to their methods, if they take any."""
        return self

    def mean(self, X: Any, n_jobs: int | None) -> F64:
        """Return the mean prediction, as (rows, width)."""
        sums = np.zeros((X.shape[0], self.n_values))
        self.add_to(sums, X, slice(0, len(self)), n_jobs)
        sums /= len(self)
        return sums

    def log_mean(self, X: Any, n_jobs: int | None) -> F64:
        with np.errstate(divide="ignore"):
            return np.log(self.mean(X, n_jobs))
