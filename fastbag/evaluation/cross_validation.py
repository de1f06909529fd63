"""Choose the splits that evaluate a model, without leakage from training rows to test rows.

A test row should be no more like the training rows than a new row would be. So duplicate rows stay
on one side of a split, as do groups where the kind of split allows for them, and rows in time order
are tested only on models of their past.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn import model_selection

from fastbag.data.arrays import check_limit
from fastbag.data.dataset import Dataset
from fastbag.evaluation.duplicates import count_duplicates, merge_groups
from fastbag.evaluation.splits import Pair, Pairs, ValidationSplits, is_forward_in_time
from fastbag.evaluation.time_order import TimeOrder, find_time_order
from fastbag.kernels.layout import I64
from fastbag.text import counted

N_SPLITS = 5
_MAX_REPEATS = 1000


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Makes every kind of split for one dataset, keeping duplicate rows on one side.

    Attributes
    ----------
    groups
        The user's group of each row, numbered from zero.
    duplicates
        The result of `find_duplicates`.
    """

    dataset: Dataset
    groups: I64 | None
    duplicates: I64 | None
    seed: int

    def by_dates(self) -> ValidationSplits | None:
        """Return expanding-window splits if the rows follow a column of dates, or else None.

        No date is on both sides of a split.
        """
        order = find_time_order(self.dataset)
        if order is None:
            return None
        pairs = self._without_shared_groups(_between_dates(order))
        reason = f"{counted(len(pairs), 'split')} in time order, because the rows follow"
        return self._splits(pairs, f'{reason} "{order.column}"', in_time=True)

    def in_row_order(self, n_splits: int) -> ValidationSplits:
        """Return expanding-window splits, taking the order of the rows as their order in time."""
        pairs = list(model_selection.TimeSeriesSplit(n_splits).split(self._rows))
        return self._splits(pairs, f"{n_splits} splits in time order", in_time=True)

    def last_rows(self, share: float) -> ValidationSplits:
        """Return one split that tests the last `share` of the rows."""
        train, test = model_selection.train_test_split(self._rows, test_size=share, shuffle=False)
        return self._splits([(train, test)], f"the last {share:.0%} of rows", in_time=True)

    def random_rows(self, share: float) -> ValidationSplits:
        """Return one split that tests a random `share` of the distinct rows."""
        rows = self._distinct_rows
        pair = model_selection.train_test_split(rows, test_size=share, random_state=self.seed)
        return self._splits([self._with_duplicates(*pair)], f"a random {share:.0%} of rows")

    def folds(self, n_folds: int, n_repeats: int = 1) -> ValidationSplits:
        """Return k-fold splits, of whole groups if there are any."""
        make = self.shuffled_folds if self.groups is None else self.group_folds
        return make(n_folds, n_repeats)

    def shuffled_folds(self, n_folds: int, n_repeats: int = 1) -> ValidationSplits:
        """Return shuffled k-fold splits of the distinct rows, stratified for classification."""
        rows, classes = self._distinct_rows, self.dataset.outputs.classes
        kind = model_selection.RepeatedStratifiedKFold if classes else model_selection.RepeatedKFold
        folds = kind(n_splits=n_folds, n_repeats=n_repeats, random_state=self.seed)
        positions = folds.split(rows, self.dataset.targets[rows, 0])
        pairs = [self._with_duplicates(rows[train], rows[test]) for train, test in positions]
        description = f"{n_folds} shuffled folds{_times(n_repeats)}"
        return self._splits(pairs, description, baseline=self._all_rows)

    def group_folds(self, n_folds: int, n_repeats: int = 1) -> ValidationSplits:
        """Return k-fold splits of whole groups, with fewer folds if there are too few groups."""
        pairs = self._group_pairs(n_folds, n_repeats)
        if not pairs:
            raise ValueError("Folds of whole groups need two or more groups, but there is one.")
        description = f"{len(pairs) // n_repeats} folds of whole groups{_times(n_repeats)}"
        return self._splits(pairs, description)

    def out_of_bag(self) -> ValidationSplits:
        """Return no splits, for a model that is scored out of bag.

        With groups, the baseline gets folds of whole groups, since the bags draw whole groups too.
        """
        return self._splits([], "out-of-bag rows", self._group_pairs(N_SPLITS) or self._all_rows)

    def from_pairs(self, pairs: Pairs) -> ValidationSplits:
        """Return the user's splits, without any that have an empty side."""
        pairs = _non_empty(pairs)
        if not pairs:
            raise ValueError(
                "cv must give at least one split with training and test rows of positive weight."
            )
        description = counted(len(pairs), "given split")
        return self._splits(pairs, description, in_time=is_forward_in_time(pairs))

    @property
    def _rows(self) -> I64:
        return np.arange(self.dataset.n_rows)

    @property
    def _all_rows(self) -> Pairs:
        """The baseline's one split where every row is tested at random: all rows on both sides."""
        return [(self._rows, self._rows)]

    @property
    def _distinct_rows(self) -> I64:
        return self._rows if self.duplicates is None else np.unique(self.duplicates)

    def _splits(
        self, pairs: Pairs, description: str, baseline: Pairs | None = None, in_time: bool = False
    ) -> ValidationSplits:
        """Finish some splits by separating their duplicates, unless that would leave no split."""
        if self.duplicates is not None:
            separated = (_separate_duplicates(*pair, self.duplicates) for pair in pairs)
            pairs = _non_empty(separated) or pairs
            repeats = counted(count_duplicates(self.duplicates), "duplicate row")
            description += f", keeping {repeats} with the originals"
        groups = merge_groups(self.groups, self.duplicates)
        return ValidationSplits(pairs, baseline or pairs, description, groups, in_time)

    def _with_duplicates(self, train: I64, test: I64) -> Pair:
        """Extend a split of the distinct rows to all rows. A duplicate joins its original."""
        if self.duplicates is None:
            return train, test
        is_tested = np.isin(self.duplicates, test)
        return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)

    def _group_pairs(self, n_folds: int, n_repeats: int = 1) -> Pairs:
        """Return folds of whole groups, or none if there are fewer than two groups."""
        if self.groups is None or not self.groups.any():
            return []
        n_folds = min(int(self.groups.max()) + 1, n_folds)
        random = np.random.RandomState(self.seed)  # Each repeat draws on from it.
        folds = model_selection.GroupKFold(n_folds, shuffle=True, random_state=random)
        return [
            pair for _ in range(n_repeats) for pair in folds.split(self._rows, None, self.groups)
        ]

    def _without_shared_groups(self, pairs: Pairs) -> Pairs:
        """Drop rows from splits in time, so that no group is on both sides.

        Of the groups that span a split, every fifth keeps only its test rows, and the others keep
        only their training rows. Each split starts that count at another group.
        """
        groups = self.groups
        if groups is None:
            return pairs
        separated = []
        for number, (train, test) in enumerate(pairs):
            shared = np.intersect1d(groups[train], groups[test])
            tested = shared[number % max(len(shared), 1) % N_SPLITS :: N_SPLITS]
            is_trained = ~np.isin(groups[train], tested)
            is_tested = ~np.isin(groups[test], np.setdiff1d(shared, tested))
            separated.append((train[is_trained], test[is_tested]))
        return _non_empty(separated) or pairs


def parse_folds(text: str) -> tuple[int, int] | None:
    """Return the numbers of folds and repeats in a text such as "5" or "5x3", if they are valid."""
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:[x×]([0-9]{1,9}))?", text, re.IGNORECASE)):
        return None
    n_folds, n_repeats = int(match[1]), int(match[2] or 1)
    check_limit(n_repeats, _MAX_REPEATS, "repeats of the folds")
    return (n_folds, n_repeats) if n_folds >= 2 and n_repeats >= 1 else None


def _times(n_repeats: int) -> str:
    return f", {n_repeats} times over" if n_repeats > 1 else ""


def _non_empty(pairs: Iterable[Pair]) -> Pairs:
    return [(train, test) for train, test in pairs if len(train) and len(test)]


def _between_dates(order: TimeOrder) -> Pairs:
    """Return the splits of `TimeSeriesSplit`, each boundary moved to the nearest new date."""
    changes = np.flatnonzero(np.diff(order.times)) + 1
    rows = order.rows
    ideal = len(rows) - len(rows) // (N_SPLITS + 1) * np.arange(N_SPLITS, 0, -1)
    starts = np.unique([changes[np.abs(changes - start).argmin()] for start in ideal])
    return [(rows[:start], rows[start:end]) for start, end in pairwise([*starts, len(rows)])]


def _separate_duplicates(train: I64, test: I64, duplicates: I64) -> Pair:
    """Keep each set of duplicates on the side with its first row, and drop it from the other."""
    both = np.union1d(train, test)
    firsts = both[np.unique(duplicates[both], return_index=True)[1]]
    is_tested = np.isin(duplicates, duplicates[np.intersect1d(firsts, test)])
    return train[~is_tested[train]], test[is_tested[test]]
