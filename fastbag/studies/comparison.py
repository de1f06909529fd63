"""Compare the settings of a study across its tables, by their errors and their ranks."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastbag.evaluation import ranks
from fastbag.kernels.layout import F64
from fastbag.plots.setting import describe_params
from fastbag.sweep.records import Record
from fastbag.text import TableColumn, counted, format_counts, format_p_value

_NOT_PARAMS = {
    "table",
    "family",
    "trees",
    "split",
    "seed",
    "metric",
    "value",
    "fit_time",
    "score_time",
}
_NOT_PARAMS |= {"random_state"}  # Like the seed, it only repeats a setting.
_MAX_PRINTED_ROWS = 20

_Scores = dict[int, dict[int, list[float]]]  # On each split, by number of trees and seed.


class TableResults(NamedTuple):
    """The records of one table, and the metric by which its settings are compared."""

    records: list[Record]
    metric: str
    baseline_score: float
    task: str


def as_error(metric: str, score: Any) -> Any:
    """Return a score as an error that is 0 at best: a negated loss, or else 1 less the score."""
    return -score if metric.startswith("neg_") else 1 - score


class StudySetting(NamedTuple):
    family: str
    params: dict[str, Any]
    trees: list[int]  # Ascending.


class Comparison:
    """The mean error of each setting on each table, at the setting's largest number of trees."""

    def __init__(self, tables: Mapping[str, TableResults]) -> None:
        self.tables = tables
        first = next(iter(tables.values())).records[0]
        self._names = [name for name in first if name not in _NOT_PARAMS]
        # The scores on the splits, by setting, table, number of trees and seed.
        self._scores: dict[Any, dict[str, _Scores]] = defaultdict(dict)
        examples = {}
        for table, results in tables.items():
            for record in results.records:
                if record["metric"] == results.metric:
                    key = (record["family"], *(repr(record[name]) for name in self._names))
                    by_trees = self._scores[key].setdefault(table, {})
                    by_seed = by_trees.setdefault(record["trees"], {})
                    by_seed.setdefault(record["seed"], []).append(record["value"])
                    examples[key] = record
        self.settings = [
            StudySetting(
                examples[key]["family"],
                {name: examples[key][name] for name in self._names},
                sorted({n_trees for by_trees in by_table.values() for n_trees in by_trees}),
            )
            for key, by_table in self._scores.items()
        ]
        self.errors = np.array(
            [
                [
                    self._errors(table, each[table], max(each[table])).mean()
                    for each in self._scores.values()
                ]
                for table in tables
            ]
        )
        self.baselines = np.array([as_error(t.metric, t.baseline_score) for t in tables.values()])
        self.best_errors = np.fmin.reduce(self.errors, axis=1)
        self.over_best = ranks.relative_errors(self.errors, self.best_errors)
        self.over_baseline = ranks.relative_errors(self.errors, self.baselines)
        self.ranks = ranks.rank_errors(self.errors)
        self.order = ranks.best_first(self.ranks, self.over_best)

    def _errors(self, table: str, scores: _Scores, n_trees: int) -> F64:
        """Return the error with each seed, as a mean over the splits."""
        # The two estimators of a family may have different numbers of trees.
        by_seed = scores.get(n_trees) or scores[max(scores)]
        means = np.array([sum(by_split) / len(by_split) for by_split in by_seed.values()])
        return as_error(self.tables[table].metric, means)

    def curve(self, index: int) -> F64:
        """Return a setting's (numbers of trees, seeds) errors over each table's best, averaged."""
        by_table, trees = list(self._scores.values())[index], self.settings[index].trees
        errors = [[self._errors(table, by_table[table], n) for n in trees] for table in self.tables]
        return ranks.geometric_mean(ranks.relative_errors(np.array(errors), self.best_errors))

    @cached_property
    def labels(self) -> list[str]:
        """A label for each setting, with the parameters that vary within its family."""
        values = defaultdict(set)
        for setting in self.settings:
            for name, value in setting.params.items():
                values[setting.family, name].add(repr(value))
        labels = []
        for family, params, _ in self.settings:
            varied = {name: v for name, v in params.items() if len(values[family, name]) > 1}
            labels.append(", ".join(filter(None, [family, describe_params(varied)])))
        return labels

    @cached_property
    def test(self) -> ranks.FriedmanTest:
        return ranks.friedman_test(self.ranks)

    def _describe(self, index: int) -> Record:
        family, params, trees = self.settings[index]
        return {"family": family, **params, "trees": trees[-1]}

    def error_records(self) -> list[Record]:
        """Return a record for each table and setting."""
        return [
            {"table": table, **self._describe(index), "metric": results.metric}
            | {
                "error": float(self.errors[row, index]),
                "relative_to_baseline": float(self.over_baseline[row, index]),
                "relative_to_best": float(self.over_best[row, index]),
                "rank": float(self.ranks[row, index]),
            }
            for row, (table, results) in enumerate(self.tables.items())
            for index in range(len(self.settings))
        ]

    def rank_records(self) -> list[Record]:
        """Return a record for each setting, best first."""
        columns = {
            "mean_rank": self.ranks.mean(axis=0),
            "relative_to_baseline": ranks.geometric_mean(self.over_baseline),
            "relative_to_best": ranks.geometric_mean(self.over_best),
            "worst_relative_to_best": self.over_best.max(axis=0),
            "wins": (self.ranks == self.ranks.min(axis=1, keepdims=True)).sum(axis=0),
        }
        return [
            self._describe(index) | {name: column[index].item() for name, column in columns.items()}
            for index in self.order
        ]

    def table_columns(self) -> list[TableColumn]:
        """Return the printed columns for the best settings."""
        records = self.rank_records()[:_MAX_PRINTED_ROWS]

        def column(heading: str, key: str, decimals: int, meaning: str) -> TableColumn:
            cells = ["-" if math.isnan(r[key]) else f"{r[key]:,.{decimals}f}" for r in records]
            return TableColumn(heading, cells, meaning)

        return [
            TableColumn("setting", [self.labels[index] for index in self.order[: len(records)]]),
            TableColumn("trees", format_counts(record["trees"] for record in records)),
            column("mean rank", "mean_rank", 2, "over the tables; 1 is the lowest error"),
            column(
                "over baseline",
                "relative_to_baseline",
                3,
                "error / that of a constant, as a geometric mean",
            ),
            column(
                "over best",
                "relative_to_best",
                3,
                "error / the table's lowest, as a geometric mean",
            ),
            column("worst", "worst_relative_to_best", 3, "the highest of those ratios"),
            column("wins", "wins", 0, "the tables on which it has the lowest error"),
        ]

    @property
    def ratio_on_new_table(self) -> float:
        return ranks.leave_one_out_ratio(self.ranks, self.over_best)

    def conclusions(self) -> list[str]:
        """Return the lines below the printed table."""
        lines = []
        if (n_more := len(self.settings) - _MAX_PRINTED_ROWS) > 0:
            lines.append(f"{counted(n_more, 'worse setting')} did not fit in the table.")
        lines.append(f"Best single default: {self.labels[self.order[0]]}.")
        if math.isnan(self.test.p_value):
            return [*lines, "The Friedman test needs two tables and two settings."]
        ratio = f"{self.ratio_on_new_table:.3f}"
        lines.append(f"Chosen without a table, the default has {ratio} times its lowest error.")
        p_value = format_p_value(self.test.p_value)
        test = f"Friedman test on {counted(len(self.tables), 'table')}: {p_value}."
        if self.test.p_value > ranks.LEVEL:
            return [*lines, f"{test} The differences between the mean ranks may be chance."]
        critical = f"{self.test.critical_difference:.2f}"
        return [*lines, f"{test} Mean ranks differ if they are over {critical} apart (Nemenyi)."]
