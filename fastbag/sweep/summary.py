"""Compare a sweep's settings with the best one, and suggest which to use and what to try next.

The suggested setting follows the one-standard-error rule (Breiman, Friedman, Olshen and Stone,
1984): take the smallest model whose score is within one standard error of the best.
"""

import math
from numbers import Real
from typing import Any

from fastbag.plots.setting import Measure, Setting, differ_in_trees, format_param, sorted_values
from fastbag.text import TableColumn, counted, format_counts, format_numbers, printable, text_table

# The smallest valid value of some parameters. A grid cannot be extended below these.
_MIN_VALUES = {"max_depth": 1, "min_samples_split": 2, "min_samples_leaf": 1, "max_leaf_nodes": 2}
_FRACTIONS_OR_COUNTS = ("max_features", "max_samples")
_MAX_PRINTED_ROWS = 20


class Summary(list[dict[str, Any]]):
    """A list with one dict for each setting of a sweep, best first. It prints as a table.

    `SweepCV.summary` returns it. A setting is a combination of all the grid's parameters except
    `n_estimators` and `random_state`. Each is taken at its largest number of trees, and averaged
    over the seeds. The dicts have these keys:

    - "params": the setting's values of the parameters that vary in the grid.
    - "trees": its number of trees, or None if the grid does not set that.
    - "score": its mean test score. Higher is better, as in scikit-learn.
    - "difference": its score minus that of the best setting.
    - "standard_error": the standard error of that difference, or NaN if it is unknown.
    - "nodes": the number of nodes in all its trees, averaged over the fits, or NaN if unknown.
    - "as_good": whether it is within one standard error of the best setting.

    Parameters
    ----------
    settings : list of Setting
        The results of each setting, best first.
    measure : Measure
        The scorer, which decides the name and the sign of the printed scores.

    Attributes
    ----------
    best : dict
        The first row.
    cheapest : dict
        The row with the fewest nodes among those that are "as_good". It is the best row if the
        numbers of nodes are unknown.
    edges : dict
        The parameters whose best value is at an end of the grid, where the grid could be extended.
        Each maps to "lowest" or "highest". It is empty if the settings differ in their numbers of
        trees, because those might then explain the differences.
    settings : list of Setting
        The results that the rows were computed from, in the same order.
    """

    def __init__(self, settings: list[Setting], measure: Measure) -> None:
        self.settings, self._measure = settings, measure
        self._labels = [setting.label for setting in settings]
        best = settings[0]
        for setting in settings:
            difference, error = setting.score - best.score, setting.error_against(best)
            row = {
                "params": setting.params,
                "trees": int(setting.trees[-1]) or None,
                "score": setting.score,
                "difference": difference,
                "standard_error": error,
                "nodes": float(setting.nodes),
                "as_good": setting.comparable and bool(difference >= 0 or -difference <= error),
            }
            self.append(row)
        good = [k for k, row in enumerate(self) if row["as_good"] and not math.isnan(row["nodes"])]
        self._cheapest = min(good, key=lambda k: self[k]["nodes"], default=0)
        self.best, self.cheapest = self[0], self[self._cheapest]
        edges = {name: _grid_edge(name, settings) for name in best.params}
        self.edges = {name: edge for name, edge in edges.items() if edge}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"settings": []} | state)  # Pickles of release 0.2.0 have no settings.

    def advice(self) -> list[str]:
        """Return the conclusions that are printed below the table.

        They name the smallest model that is within one standard error of the best, give any reason
        to distrust the comparison, and say where the grid could be extended.

        Returns
        -------
        lines : list of str
            One line of text for each conclusion. There may be none.
        """
        lines = []
        smallest = "Smallest model within one standard error"
        if self._cheapest:
            size = f"{self.cheapest['nodes'] / self.best['nodes']:.0%} of the nodes"
            lines.append(f"{smallest}: {self._labels[self._cheapest]}, with {size}.")
        elif len(self) > 1 and math.isnan(self.best["standard_error"]):
            lines.append("There are no standard errors. Use several splits or seeds to get them.")
        elif len(self) > 1 and not math.isnan(self.best["nodes"]):
            lines.append(f"{smallest}: the best itself.")
        finished = [setting for setting in self.settings if not setting.is_dropped]
        if len(self) > 1 and not all(setting.replicates.covers_seeds for setting in finished):
            lines.append("Some standard errors leave out the effect of the seed. Use more seeds.")
        if n_dropped := len(self.settings) - len(finished):
            lines.append(f"The race dropped {counted(n_dropped, 'setting')} before the last round.")
        if n_unranked := sum(not setting.comparable for setting in finished):
            unranked = counted(n_unranked, "setting")
            lines.append(f"The last {unranked} had too few out-of-bag predictions to be ranked.")
        if differ_in_trees(self.settings):
            lines.append("The settings differ in their numbers of trees, which may explain gaps.")
        for name, edge in self.edges.items():
            param = f"{name}={format_param(self.best['params'][name])}"
            lines.append(f"{param} is the {edge} tried, on the edge of the grid. Try beyond it.")
        return lines

    def __repr__(self) -> str:
        n_finished = len(self) - sum(setting.is_dropped for setting in self.settings)
        rows = self[: min(n_finished, _MAX_PRINTED_ROWS)]
        columns = comparison_columns(rows, self._measure)
        verdict = f"Best: {self._labels[0]}"
        if self.best["trees"]:
            trees = format_counts(row["trees"] or math.nan for row in rows)
            columns.insert(0, TableColumn("trees", trees))
            verdict += f", {counted(self.best['trees'], 'tree')}"
        lines = text_table([TableColumn("setting", self._labels[: len(rows)]), *columns])
        if n_finished > len(rows):
            lines.insert(1 + len(rows), f"... and {n_finished - len(rows)} more")
        lines += ["", f"{verdict}.", *self.advice()]
        return "\n".join(map(printable, lines))


def comparison_columns(rows: list[dict[str, Any]], measure: Measure) -> list[TableColumn]:
    """Return the printed columns for some rows of a summary, without any that would be empty."""
    scores = [row["score"] for row in rows]
    gaps = format_numbers([-row["difference"] for row in rows], like=scores)
    errors = format_numbers([row["standard_error"] for row in rows], like=scores)
    nodes = format_counts(row["nodes"] for row in rows)
    columns = [
        TableColumn("gap to best", gaps, "how much worse the setting scored than the best one"),
        TableColumn("standard error", errors, "the gap's uncertainty; a smaller gap may be chance"),
        TableColumn("nodes", nodes, "the size of the model, summed over its trees"),
    ]
    return [measure.table_column(scores), *(column for column in columns if not column.is_empty)]


def _grid_edge(name: str, settings: list[Setting]) -> str | None:
    """Return "lowest" or "highest" if the grid could go on past a parameter's best value."""
    best = settings[0].params[name]
    if not isinstance(best, Real) or isinstance(best, bool) or differ_in_trees(settings):
        return None
    short_name = name.split("__")[-1]
    tried = [setting.params[name] for setting in settings if name in setting.params]
    if short_name in _FRACTIONS_OR_COUNTS:
        if best == 1:  # This is the smallest count, or the largest fraction.
            return None
        # Fractions and counts cannot be compared with each other.
        tried = [value for value in tried if value is None or type(value) is type(best)]
    values = sorted_values(value for value in tried if value is None or isinstance(value, Real))
    if len(values) < 2:
        return None
    if best == values[0] and best not in (0, _MIN_VALUES.get(short_name)):
        return "lowest"
    return "highest" if best == values[-1] else None
