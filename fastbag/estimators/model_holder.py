"""What the mixins of `Ensemble` need of it."""

from abc import ABC, abstractmethod

from fastbag.data.arrays import EncodedX, RawX
from fastbag.model.fitted import FittedModel


class ModelHolder(ABC):
    """An estimator that has a fitted model, and can encode rows for it."""

    n_jobs: int | None
    verbose: int

    @property
    @abstractmethod
    def _fitted(self) -> FittedModel: ...

    @abstractmethod
    def _encode(self, X: RawX) -> EncodedX: ...
