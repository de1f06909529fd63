"""Parse `--cv`, and split a problem so that no test row has been seen."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn import model_selection

from fastbag.cli.settings import parse_value
from fastbag.data.columns.column import TIME
from fastbag.data.problem import Problem
from fastbag.kernels.layout import I64, Array
from fastbag.text import counted

_FOLDS = 5
_LEAST_TIMES = 2 * (_FOLDS + 1)  # Fewer dates are batches, and no series.


class Splits(NamedTuple):
    cv: Any  # As `SweepCV` takes it.
    words: str
    groups: Array | None  # The rows that belong together.


@dataclass(frozen=True)
class Validation:
    """A parsed `--cv` option."""

    kind: str = "auto"
    amount: Any = _FOLDS

    @classmethod
    def parse(cls, text: str | None) -> "Validation":
        if text is None or text == "oob":
            return cls(text or "auto")
        kind, _, argument = text.partition(":")
        kind, argument = ("folds", kind) if text.isdecimal() else (kind, argument)
        amount = parse_value(argument)
        if kind == "group" and argument:
            return cls(kind, argument)
        if kind in ("folds", "time") and type(amount) is int and amount >= 2:
            return cls(kind, amount)
        if kind == "holdout" and type(amount) is float and 0 < amount < 1:
            return cls(kind, amount)
        raise ValueError(
            f'--cv takes 2 or more folds, oob, holdout:0.3, time:3 or group:COLUMN, not "{text}".'
        )

    def or_out_of_bag(self, problem: Problem, ordered: bool) -> "Validation":
        """Return this, but with out-of-bag rows in the place of the default folds."""
        is_shuffled = self.kind == "auto" and not ordered and not _time_order(problem)
        return Validation("oob") if is_shuffled else self

    def split(self, problem: Problem, seed: int, ordered: bool, join_copies: bool = True) -> Splits:
        """`ordered` says that `--order-by` has sorted the rows."""
        rows = np.arange(len(problem.y))
        if ordered and self.kind not in ("auto", "time", "holdout"):
            raise ValueError(
                "--order-by needs --cv time:N or holdout:SHARE; the others ignore order."
            )
        if self.kind == "time" or (self.kind == "auto" and ordered):
            return _in_time(rows, self.amount, "")
        if self.kind == "auto" and (found := _time_order(problem)):
            return _in_time(found[1], self.amount, f', because the rows follow "{found[0]}"')
        if self.kind == "group":
            return _by_group(problem, self.amount, seed)
        if self.kind == "holdout" and ordered:
            split = model_selection.train_test_split(rows, test_size=self.amount, shuffle=False)
            return Splits([tuple(split)], f"the last {self.amount:.0%} of rows", None)

        copies = _copies(problem) if join_copies else None
        if copies is None:
            return Splits(*self._shuffled(problem, rows, seed), None)
        firsts = np.unique(copies)
        cv, words = self._shuffled(problem, firsts, seed)
        if cv != "oob":
            cv = [tuple(np.flatnonzero(np.isin(copies, side)) for side in split) for split in cv]
        copied = counted(len(rows) - len(firsts), "copied row")
        return Splits(cv, f"{words}, keeping {copied} with the originals", copies)

    def _shuffled(self, problem: Problem, rows: I64, seed: int) -> tuple[Any, str]:
        if self.kind == "oob":
            return "oob", "out-of-bag rows"
        if self.kind == "holdout":
            split = model_selection.train_test_split(rows, test_size=self.amount, random_state=seed)
            return [tuple(split)], f"a random {self.amount:.0%} of rows"
        classes = problem.task == "classification"
        kind = model_selection.StratifiedKFold if classes else model_selection.KFold
        folds = kind(self.amount, shuffle=True, random_state=seed).split(rows, problem.y[rows])
        return [(rows[train], rows[test]) for train, test in folds], f"{self.amount} shuffled folds"


def _in_time(order: I64, count: int, reason: str) -> Splits:
    splits = model_selection.TimeSeriesSplit(count).split(order)
    return Splits(
        [(order[a], order[b]) for a, b in splits], f"{count} splits in time order{reason}", None
    )


def _by_group(problem: Problem, column: str, seed: int) -> Splits:
    n_groups = len(set(problem.groups if problem.groups is not None else ()))
    if n_groups < 2:
        raise ValueError(f'--cv group needs two or more groups, but "{column}" has one.')
    folds = model_selection.GroupKFold(min(n_groups, _FOLDS), shuffle=True, random_state=seed)
    splits = list(folds.split(problem.y, problem.y, problem.groups))
    return Splits(splits, f"{len(splits)} folds of whole groups", problem.groups)


def _time_order(problem: Problem) -> tuple[str, I64] | None:
    """Return a column of dates that only rises or only falls, and the rows from oldest on."""
    rows = np.arange(len(problem.y))
    for series, column in zip(problem.X.iter_columns(), problem.columns, strict=True):
        times = series.alias("times").drop_nulls()
        if column.kind == TIME and times.n_unique() >= _LEAST_TIMES:
            if times.is_sorted():
                return series.name, rows
            if times.is_sorted(descending=True):
                return series.name, rows[::-1]
    return None


def _copies(problem: Problem) -> I64 | None:
    """Return each row's first copy, unless there are none, or so many that they are just common."""
    columns = [*problem.X.iter_columns(), pl.Series(problem.y.tolist())]
    table = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    firsts = table.with_row_index("row").select(pl.col("row").min().over(table.columns))["row"]
    some = len(table) / 2 < firsts.n_unique() < len(table)
    return firsts.to_numpy().astype(np.int64) if some else None
