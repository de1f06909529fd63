"""Parse `--cv`, and choose the rows that score a model in the same way for every command."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fastbag.cli.settings import parse_value
from fastbag.data.dataset import Dataset
from fastbag.data.problem import ColumnRoles, Problem
from fastbag.evaluation.cross_validation import N_SPLITS, CrossValidation
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.evaluation.splits import ValidationSplits
from fastbag.training.rare_levels import warn_of_ids, with_common_levels
from fastbag.training.training_set import TrainingSet, number_groups


class SplitTable(NamedTuple):
    dataset: Dataset
    splits: ValidationSplits
    duplicates: Any  # From `find_duplicates`, unless they may be split.


@dataclass(frozen=True)
class Validation:
    """The options that decide the splits."""

    kind: str = "auto"
    amount: Any = N_SPLITS
    is_sorted: bool = False  # By `--order-by`.
    split_duplicates: bool = False

    @classmethod
    def parse(
        cls, text: str | None, roles: ColumnRoles, split_duplicates: bool = False
    ) -> "Validation":
        kind, _, argument = (text or "auto").partition(":")
        kind, argument = ("folds", kind) if kind.isdecimal() and not argument else (kind, argument)
        amount = argument if kind == "group" else parse_value(argument)
        is_valid = {
            "auto": not argument,
            "oob": not argument,
            "group": bool(argument),
            "folds": type(amount) is int and amount >= 2,
            "time": type(amount) is int and amount >= 2,
            "holdout": type(amount) is float and 0 < amount < 1,
        }
        if not is_valid.get(kind):
            raise ValueError(
                "--cv takes 2 or more folds, oob, holdout:0.3, time:3 or group:COLUMN, "
                f'not "{text}".'
            )
        if roles.order_by and kind not in ("auto", "time", "holdout"):
            raise ValueError(
                "--order-by needs --cv time:N or holdout:SHARE; the others ignore order."
            )
        return cls(kind, amount or N_SPLITS, bool(roles.order_by), split_duplicates)

    def with_group(self, roles: ColumnRoles) -> ColumnRoles:
        return replace(roles, group=self.amount) if self.kind == "group" else roles

    def split(self, problem: Problem, seed: int, otherwise: str) -> SplitTable:
        """`otherwise` is the kind for rows in no order of time, if `--cv` is not given."""
        dataset = problem.dataset
        groups = number_groups(problem.groups, dataset.n_rows)
        if self.kind == "group" and groups is not None and not groups.any():
            raise ValueError(f'--cv group needs two or more groups, but "{self.amount}" has one.')
        duplicates = None if self.split_duplicates else find_duplicates(dataset)
        splitter = CrossValidation(dataset, groups, duplicates, seed)
        return SplitTable(dataset, self._splits(splitter, otherwise), duplicates)

    def _splits(self, splitter: CrossValidation, otherwise: str) -> ValidationSplits:
        kind = self.kind
        if kind == "time" or (kind == "auto" and self.is_sorted):
            return splitter.in_row_order(self.amount)
        if kind == "auto" and (splits := splitter.by_dates()):
            return splits
        if kind == "holdout":
            return (splitter.last_rows if self.is_sorted else splitter.random_rows)(self.amount)
        kind = otherwise if kind == "auto" else kind
        if kind == "oob":
            return splitter.out_of_bag()
        if kind == "group" or splitter.groups is not None:
            return splitter.group_folds(self.amount if kind == "folds" else N_SPLITS)
        return splitter.shuffled_folds(self.amount)


def note_id_columns(table: SplitTable) -> None:
    rows = with_common_levels(TrainingSet(table.dataset, groups=table.splits.groups))
    warn_of_ids(rows.dataset.schema)
