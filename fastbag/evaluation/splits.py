"""The training and test rows by which a model is evaluated.

`cross_validation.py` chooses them. This module is separate because it needs no scikit-learn.
"""

from dataclasses import dataclass

import numpy as np

from fastbag.kernels.layout import I64

Pair = tuple[I64, I64]  # The training rows and the test rows of one split.
Pairs = list[Pair]
_BLOCKS_IN_TIME = 20


@dataclass(frozen=True, eq=False)
class ValidationSplits:
    """The splits of a dataset that evaluate a model.

    Attributes
    ----------
    pairs
        The splits. There are none if the model is scored out of bag.
    baseline_pairs
        The splits on which the constant baseline is fitted and scored.
    description
        A phrase for reports, such as "5 shuffled folds".
    groups
        Each row's group of related or duplicate rows, if there are any.
    in_time
        Whether each split tests on rows that come after its training rows.
    """

    pairs: Pairs
    baseline_pairs: Pairs
    description: str
    groups: I64 | None = None
    in_time: bool = False

    @property
    def out_of_bag(self) -> bool:
        return not self.pairs

    def test_rows(self, n_rows: int) -> list[I64]:
        """Return the test rows of each split. Out of bag, one split tests all rows."""
        return [test for _, test in self.pairs] or [np.arange(n_rows)]

    def clusters(self, test_rows: list[I64]) -> I64:
        """Return the cluster of each test row, with the splits concatenated.

        A cluster-robust standard error treats only rows of different clusters as independent. A
        cluster is a group, or else a single row. In time, it is one of 20 consecutive blocks.
        """
        if self.in_time:
            return blocks_in_time(sum(map(len, test_rows)))
        rows = np.concatenate(test_rows)
        return rows if self.groups is None else self.groups[rows]


def blocks_in_time(n_rows: int) -> I64:
    """Divide rows that are in time order into consecutive blocks, and return each row's block."""
    return np.arange(n_rows) * _BLOCKS_IN_TIME // n_rows


def is_forward_in_time(pairs: Pairs) -> bool:
    """Return whether there are splits, and each tests on rows after its training rows."""
    return bool(pairs) and all(train.max() < test.min() for train, test in pairs)
