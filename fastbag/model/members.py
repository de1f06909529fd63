"""The interface to an ensemble's members, whether they are compiled trees or other estimators."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX
from fastbag.kernels.layout import F64, I64, Array


class Members(ABC):
    """The fitted members of an ensemble, in order.

    Attributes
    ----------
    engine
        The name that an estimator reports as `engine_`.
    n_values
        The length of one prediction: one value for each output, or for each class of each output.
    """

    engine: ClassVar[str]
    n_values: int

    @property
    def takes_missing(self) -> bool:
        """Whether X may hold NaN."""
        return True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, members: slice) -> Self:
        """Return some consecutive members, which share their memory with these."""

    @abstractmethod
    def concatenate(self, later: Self, n_jobs: int | None) -> Self:
        """Return these members, followed by the `later` ones."""

    @abstractmethod
    def add_predictions(self, sums: F64, X: EncodedX, members: slice, n_jobs: int | None) -> None:
        """Add the predictions of some members, in order, to the (n_rows, n_values) array `sums`."""

    @abstractmethod
    def leaves(self, X: EncodedX, n_jobs: int | None) -> I64:
        """Return the leaf that each row reaches in each tree, as an (n_rows, n_trees) array.

        Nodes are numbered within their tree, whose root is 0.
        """

    @abstractmethod
    def decision_paths(self, X: EncodedX, n_jobs: int | None) -> tuple[sparse.csr_array, I64]:
        """Return the nodes that each row visits, as scikit-learn's `decision_path` does.

        The results are a sparse (n_rows, n_nodes) indicator, and each tree's first column in it.
        """

    @abstractmethod
    def feature_importances(self, n_features: int) -> F64:
        """Return the mean decrease in impurity of each feature.

        This is the feature's share of a member's total gain, averaged over the members.
        """

    @abstractmethod
    def describe(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return what the members add to the description and the arrays of `ModelContents`."""

    def with_metadata(self, params: dict[str, dict[str, Any]]) -> Self:
        """Return members that pass keyword arguments to their methods, for metadata routing.

        Compiled trees take no such arguments, so by default the members are unchanged.
        """
        return self

    def mean(self, X: EncodedX, n_jobs: int | None) -> F64:
        """Return the mean of the members' predictions, as an (n_rows, n_values) array."""
        sums = np.zeros((X.shape[0], self.n_values))
        self.add_predictions(sums, X, slice(0, len(self)), n_jobs)
        sums /= len(self)
        return sums

    def log_mean(self, X: EncodedX, n_jobs: int | None) -> F64:
        """Return the logarithm of the mean class probabilities."""
        with np.errstate(divide="ignore"):
            return np.log(self.mean(X, n_jobs))
