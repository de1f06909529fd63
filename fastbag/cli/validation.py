"""Parse `--cv`, and choose the train/test splits in the same way for every command."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastbag.cli.hyperparameters import parse_value
from fastbag.data.dataset import Dataset
from fastbag.data.problem import ColumnRoles, Problem
from fastbag.evaluation.cross_validation import N_SPLITS, CrossValidation, parse_folds
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import I64, Array
from fastbag.training.rare_levels import warn_of_ids, with_common_levels
from fastbag.training.training_set import TrainingSet, number_groups


class SplitDataset(NamedTuple):
    """A dataset with the splits that it is scored on."""

    dataset: Dataset
    splits: ValidationSplits
    duplicates: I64 | None  # From `find_duplicates`. None with `--split-copies`.

    def training_set(self, draw_groups: bool = True) -> TrainingSet:
        """Return all the rows. With `draw_groups`, bags keep groups and duplicates together."""
        return TrainingSet(self.dataset, groups=self.splits.groups if draw_groups else None)

    def warn_of_id_columns(self) -> None:
        """Warn of the id columns that training will leave out."""
        warn_of_ids(with_common_levels(self.training_set()).dataset.schema)


@dataclass(frozen=True)
class Validation:
    """The validation scheme that the options ask for."""

    kind: str = "auto"  # Or "oob", "folds", "time", "holdout" or "group".
    argument: Any = N_SPLITS  # The number of splits, the test fraction or the group column.
    is_sorted: bool = False  # Whether `--order-by` was given.
    split_duplicates: bool = False
    n_repeats: int = 1  # Of folds.

    @classmethod
    def parse(
        cls, text: str | None, roles: ColumnRoles, split_duplicates: bool = False
    ) -> "Validation":
        """Parse the value of `--cv`, which is `FOLDS[xREPEATS]` or `KIND[:ARGUMENT]`."""
        kind, _, suffix = (text or "auto").partition(":")
        n_repeats = 1
        if not suffix and (folds := parse_folds(kind)):
            kind, suffix, n_repeats = "folds", str(folds[0]), folds[1]
        argument = suffix if kind == "group" else parse_value(suffix)
        is_valid = {
            "auto": not suffix,
            "oob": not suffix,
            "group": bool(suffix),
            "folds": type(argument) is int and argument >= 2,
            "time": type(argument) is int and argument >= 2,
            "holdout": type(argument) is float and 0 < argument < 1,
        }
        if not is_valid.get(kind):
            raise ValueError(
                "--cv takes 2 or more folds, repeated folds such as 5x3, oob, holdout:0.3, time:3 "
                f'or group:COLUMN, not "{text}".'
            )
        if roles.order_by and kind not in ("auto", "time", "holdout"):
            raise ValueError(
                "--order-by needs --cv time:N or holdout:SHARE; the others ignore order."
            )
        return cls(kind, argument or N_SPLITS, bool(roles.order_by), split_duplicates, n_repeats)

    def with_group(self, roles: ColumnRoles) -> ColumnRoles:
        """Return the roles with the column of `--cv group:COLUMN`, if any, as the group column."""
        return replace(roles, group=self.argument) if self.kind == "group" else roles

    def split(self, problem: Problem, seed: int, otherwise: str) -> SplitDataset:
        """Choose the splits.

        Without `--cv`, rows that are in time order are split in time. `otherwise` is the kind of
        validation for other rows: "oob" or "folds".
        """
        dataset = problem.dataset
        groups = number_groups(problem.groups, dataset.n_rows)
        if self.kind == "group" and groups is not None and not groups.any():
            raise ValueError(f'--cv group needs two or more groups, but "{self.argument}" has one.')
        duplicates = None if self.split_duplicates else find_duplicates(dataset)
        cv = CrossValidation(dataset, groups, duplicates, seed)
        return SplitDataset(dataset, self._splits(cv, otherwise), duplicates)

    def _splits(self, cv: CrossValidation, otherwise: str) -> ValidationSplits:
        kind = self.kind
        if kind == "time" or (kind == "auto" and self.is_sorted):
            return cv.in_row_order(self.argument)
        if kind == "auto" and (splits := cv.by_dates()):
            return splits
        if kind == "holdout":
            return cv.last_rows(self.argument) if self.is_sorted else cv.random_rows(self.argument)
        kind = otherwise if kind == "auto" else kind
        if kind == "oob":
            return cv.out_of_bag()
        return cv.folds(self.argument if kind == "folds" else N_SPLITS, self.n_repeats)


def groups_for_search(problem: Problem, data: SplitDataset) -> Array | None:
    """Return the `groups` to pass to `SweepCV`.

    They divide the rows as `data.splits.groups` does. But checkpoints are named after the labels,
    so groups that come only from the file, or only from duplicates, keep their original labels.
    """
    if data.splits.groups is None:
        # Out of bag, a group for each row stops `SweepCV` from grouping duplicates itself.
        return np.arange(data.dataset.n_rows) if data.splits.out_of_bag else None
    if problem.groups is None:
        return data.duplicates
    return problem.groups if data.duplicates is None else data.splits.groups
