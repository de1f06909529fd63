"""Turn what a user gives a study into tables with their task and their splits."""

from collections.abc import Collection
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from fastbag.data.arrays import RawX
from fastbag.data.dataset import Dataset
from fastbag.estimators.validation import InputReader
from fastbag.evaluation.cross_validation import N_SPLITS, CrossValidation, parse_folds
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import Array
from fastbag.training.training_set import number_groups

TASKS = ("regression", "classification")
_MAX_NUMBERED_CLASSES, _MIN_ROWS_PER_CLASS = 100, 5


class StudyTable(NamedTuple):
    """One table of a study. `dataset` is X and y encoded, and `groups` is for `SweepCV.fit`."""

    X: RawX
    y: Any
    groups: Array | None
    dataset: Dataset
    splits: ValidationSplits

    @property
    def task(self) -> str:
        return TASKS[bool(self.dataset.outputs.classes)]


def check_study_cv(cv: Any) -> None:
    """Raise unless `cv` is a way of splitting that can serve any table."""
    is_folds = isinstance(cv, str | Integral) and parse_folds(str(cv))
    is_name = isinstance(cv, str) and cv in ("auto", "oob")
    if not (is_folds or is_name or (hasattr(cv, "split") and not isinstance(cv, str))):
        raise ValueError(
            f'cv takes 2 or more folds, repeated folds such as "5x3", "auto", "oob" or a splitter, '
            f"not {cv!r}."
        )


def read_table(
    given: Any, task: str | None, tasks: Collection[str], cv: Any, seed: int
) -> StudyTable:
    """Read `(X, y)` or `(X, y, groups)`. Without a `task`, infer one of the families' `tasks`."""
    given = given() if callable(given) else given
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise TypeError("A table is (X, y), (X, y, groups), or a function that returns either.")
    X, y, groups = (*given, None)[:3]
    task = task or (next(iter(tasks)) if len(tasks) == 1 else infer_task(y))
    dataset = InputReader(task == "classification").read(X, y)
    if dataset.outputs.n_outputs > 1:
        raise ValueError(
            f"A study takes one target, but y has {dataset.outputs.n_outputs} columns."
        )
    duplicates = find_duplicates(dataset)
    maker = CrossValidation(dataset, number_groups(groups, dataset.n_rows), duplicates, seed)
    if not isinstance(cv, str | Integral):
        splits = maker.from_pairs(
            list(check_cv(cv).split(dataset.X, dataset.targets[:, 0], groups))
        )
    elif cv == "oob":
        splits = maker.out_of_bag()
    else:
        in_time = maker.by_dates() if cv == "auto" else None
        splits = in_time or maker.folds(*parse_folds(str(cv)) or (N_SPLITS, 1))
    return StudyTable(X, y, splits.groups if splits.out_of_bag else None, dataset, splits)


def infer_task(y: Any) -> str:
    """Take y for classes if it is not numbers, has two values, or is integers that number classes.

    Such integers count up from 0 or 1 without a gap, and each recurs.
    """
    values = np.asarray(y)
    if values.dtype.kind not in "iuf" or str(getattr(y, "dtype", "")) == "category":
        return "classification"
    distinct = np.unique(values)
    is_few = len(distinct) <= min(_MAX_NUMBERED_CLASSES, len(values) / _MIN_ROWS_PER_CLASS)
    is_numbered = values.dtype.kind in "iu" and is_few and distinct[0] in (0, 1)
    return TASKS[len(distinct) == 2 or bool(is_numbered and (np.diff(distinct) == 1).all())]
