"""Which rows score a model. `cross_validation.py` chooses them."""

from dataclasses import dataclass

import numpy as np

from fastbag.kernels.layout import I64

Pairs = list[tuple[I64, I64]]  # Training rows and test rows.
_BLOCKS_IN_TIME = 20


@dataclass(frozen=True, eq=False)
class ValidationSplits:
    pairs: Pairs  # Empty if the model is scored out of bag.
    baseline_pairs: Pairs  # Those that score a constant guess.
    description: str
    groups: I64 | None = None  # Each row's group of related or duplicate rows.
    in_time: bool = False  # Whether each split tests on rows that follow its training rows.

    @property
    def out_of_bag(self) -> bool:
        return not self.pairs

    def tested(self, n_rows: int) -> list[I64]:
        """Return the test rows of each split. Out of bag, they are all rows."""
        return [test for _, test in self.pairs] or [np.arange(n_rows)]

    def clusters(self, tested: list[I64]) -> I64:
        """Label the tested rows of each split, so that rows with other labels are independent.

        A standard error must count related rows as one. In time, those are consecutive blocks.
        """
        if self.in_time:
            n_rows = sum(map(len, tested))
            return np.arange(n_rows) * _BLOCKS_IN_TIME // n_rows
        rows = np.concatenate(tested)
        return rows if self.groups is None else self.groups[rows]


def is_forward_in_time(pairs: Pairs) -> bool:
    """Return whether there are splits, and each tests on rows after its training rows."""
    return bool(pairs) and all(train.max() < test.min() for train, test in pairs)
