"""Split a table so that a test row knows no more about the training rows than a new row would."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn import model_selection

from fastbag.data.dataset import Dataset
from fastbag.evaluation.duplicates import count_duplicates, merge_groups
from fastbag.evaluation.splits import Pairs, ValidationSplits, is_forward_in_time
from fastbag.evaluation.time_order import TimeOrder, find_time_order
from fastbag.kernels.layout import I64
from fastbag.text import counted

N_SPLITS = 5


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Makes every kind of split for one table. All of them keep duplicate rows on one side."""

    dataset: Dataset
    groups: I64 | None  # The user's, numbered from zero.
    duplicates: I64 | None  # From `find_duplicates`.
    seed: int

    def by_dates(self) -> ValidationSplits | None:
        """Return splits in time if the rows follow a column of dates. No date is on both sides."""
        if (order := find_time_order(self.dataset)) is None:
            return None
        pairs = self._without_shared_groups(_between_dates(order))
        reason = f"{counted(len(pairs), 'split')} in time order, because the rows follow"
        return self._splits(pairs, f'{reason} "{order.column}"', in_time=True)

    def in_row_order(self, n_splits: int) -> ValidationSplits:
        pairs = list(model_selection.TimeSeriesSplit(n_splits).split(self._rows))
        return self._splits(pairs, f"{n_splits} splits in time order", in_time=True)

    def last_rows(self, share: float) -> ValidationSplits:
        train, test = model_selection.train_test_split(self._rows, test_size=share, shuffle=False)
        return self._splits([(train, test)], f"the last {share:.0%} of rows", in_time=True)

    def random_rows(self, share: float) -> ValidationSplits:
        pair = model_selection.train_test_split(
            self._distinct_rows, test_size=share, random_state=self.seed
        )
        return self._splits(self._with_duplicates([pair]), f"a random {share:.0%} of rows")

    def shuffled_folds(self, n_folds: int) -> ValidationSplits:
        rows, classifies = self._distinct_rows, bool(self.dataset.outputs.classes)
        kind = model_selection.StratifiedKFold if classifies else model_selection.KFold
        folds = kind(n_folds, shuffle=True, random_state=self.seed)
        pairs = [(rows[a], rows[b]) for a, b in folds.split(rows, self.dataset.targets[rows, 0])]
        description = f"{n_folds} shuffled folds"
        return self._splits(self._with_duplicates(pairs), description, self._all_rows)

    def group_folds(self, n_folds: int) -> ValidationSplits:
        if not (pairs := self._group_pairs(n_folds)):
            raise ValueError("Folds of whole groups need two or more groups, but there is one.")
        return self._splits(pairs, f"{len(pairs)} folds of whole groups")

    def out_of_bag(self) -> ValidationSplits:
        return self._splits([], "out-of-bag rows", self._group_pairs(N_SPLITS) or self._all_rows)

    def given(self, pairs: Pairs) -> ValidationSplits:
        """Take the user's splits, without any that have an empty side."""
        if not (pairs := _usable(pairs)):
            raise ValueError(
                "cv must give at least one split with training and test rows of positive weight."
            )
        return self._splits(
            pairs, counted(len(pairs), "given split"), in_time=is_forward_in_time(pairs)
        )

    @property
    def _rows(self) -> I64:
        return np.arange(self.dataset.n_rows)

    @property
    def _all_rows(self) -> Pairs:
        """Where every row is tested at random, the baseline is simply that of the whole table."""
        return [(self._rows, self._rows)]

    @property
    def _distinct_rows(self) -> I64:
        return self._rows if self.duplicates is None else np.unique(self.duplicates)

    def _splits(
        self, pairs: Pairs, description: str, baseline: Pairs | None = None, in_time: bool = False
    ) -> ValidationSplits:
        if (duplicates := self.duplicates) is not None:
            parted = (_with_first_duplicate(train, test, duplicates) for train, test in pairs)
            pairs = _usable(parted) or pairs
            repeats = counted(count_duplicates(duplicates), "duplicate row")
            description += f", keeping {repeats} with the originals"
        groups = merge_groups(self.groups, duplicates)
        return ValidationSplits(pairs, baseline or pairs, description, groups, in_time)

    def _with_duplicates(self, pairs: Pairs) -> Pairs:
        """Add to each side of some splits the duplicates of its rows."""
        if (duplicates := self.duplicates) is None:
            return [(train, test) for train, test in pairs]
        return [
            (np.flatnonzero(np.isin(duplicates, train)), np.flatnonzero(np.isin(duplicates, test)))
            for train, test in pairs
        ]

    def _group_pairs(self, n_folds: int) -> Pairs:
        if self.groups is None or not self.groups.any():
            return []
        n_folds = min(int(self.groups.max()) + 1, n_folds)
        folds = model_selection.GroupKFold(n_folds, shuffle=True, random_state=self.seed)
        return list(folds.split(self._rows, groups=self.groups))

    def _without_shared_groups(self, pairs: Pairs) -> Pairs:
        """Of the groups on both sides of a split in time, test some and train on the others."""
        if (groups := self.groups) is None:
            return pairs
        parted = []
        for number, (train, test) in enumerate(pairs):
            shared = np.intersect1d(groups[train], groups[test])
            tested = shared[number % max(len(shared), 1) % N_SPLITS :: N_SPLITS]
            trained = np.setdiff1d(shared, tested)
            parted.append(
                (train[~np.isin(groups[train], tested)], test[~np.isin(groups[test], trained)])
            )
        return _usable(parted) or pairs


def _usable(pairs: Iterable[tuple[I64, I64]]) -> Pairs:
    return [(train, test) for train, test in pairs if len(train) and len(test)]


def _between_dates(order: TimeOrder) -> Pairs:
    """Return the splits of `TimeSeriesSplit`, each cut moved to the nearest change of date."""
    n_rows, changes = len(order.rows), np.flatnonzero(np.diff(order.times)) + 1
    wanted = n_rows - n_rows // (N_SPLITS + 1) * np.arange(N_SPLITS, 0, -1)
    cuts = np.unique([changes[np.abs(changes - cut).argmin()] for cut in wanted])
    return [(order.rows[:cut], order.rows[cut:end]) for cut, end in pairwise([*cuts, n_rows])]


def _with_first_duplicate(train: I64, test: I64, duplicates: I64) -> tuple[I64, I64]:
    """Keep a row's duplicates only on the side that has the first of them."""
    both = np.union1d(train, test)
    firsts = both[np.unique(duplicates[both], return_index=True)[1]]
    is_tested = np.isin(duplicates, duplicates[np.intersect1d(firsts, test)])
    return train[~is_tested[train]], test[is_tested[test]]
