"""All that decides a search, apart from X and y."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fastbag.kernels.layout import F64, I64

Scorer = Callable[[I64, F64], float]  # Of some row numbers, and their (rows, channels) means.


@dataclass(frozen=True, eq=False)
class Request:
    seed: int
    n_trees: int
    sample_weight: Any = None
    groups: Any = None
    cv: Iterable[Any] | None = None  # Pairs of training and test rows, or None for out of bag.
    scorer: Scorer | None = None
    quantiles: bool = False
    n_jobs: int | None = None
    verbose: int = 0
