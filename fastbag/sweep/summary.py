"""What a sweep comes to: how sure its best is, what is as good for less, and what to try."""

import math
from numbers import Real
from typing import Any

from fastbag.plots.setting import Measure, Setting, differ_in_trees, in_order, spelled
from fastbag.text import counted, number, number_like, printable

# Values beyond which a parameter has none, so that they are no edge of the grid.
_LEAST = {"max_depth": 1, "min_samples_split": 2, "min_samples_leaf": 1, "max_leaf_nodes": 2}
_SHARES_OR_COUNTS = ("max_features", "max_samples")
_ROWS_SHOWN = 20


class Summary(list[dict[str, Any]]):
    """A row for each setting, best first, each at its largest number of trees.

    Attributes
    ----------
    best, cheapest : dict
        The best row, and that of the fewest nodes among those within a standard error of it.
    edges : dict
        For each parameter whose best value is the grid's "lowest" or "highest", which of the two.
    """

    def __init__(self, settings: list[Setting], measure: Measure) -> None:
        best, self._measure, self.settings = settings[0], measure, settings
        self._labels = [setting.label for setting in settings]
        for setting in settings:
            difference, error = setting.score - best.score, setting.error_against(best)
            self.append(
                {
                    "params": setting.params,
                    "trees": int(setting.trees[-1]) or None,
                    "score": setting.score,
                    "difference": difference,
                    "standard_error": error,
                    "nodes": float(setting.nodes),
                    "as_good": setting.comparable and bool(difference >= 0 or -difference <= error),
                }
            )
        sized = [k for k, row in enumerate(self) if row["as_good"] and not math.isnan(row["nodes"])]
        self._cheapest = min(sized, key=lambda k: self[k]["nodes"], default=0)
        self.best, self.cheapest = self[0], self[self._cheapest]
        sides = {name: _edge(name, value, settings) for name, value in best.params.items()}
        self.edges = {name: side for name, side in sides.items() if side}
        if differ_in_trees(settings):  # Then no parameter can be given the credit.
            self.edges = {}

    def advice(self) -> list[str]:
        lines = []
        if self._cheapest:
            share = self.cheapest["nodes"] / self.best["nodes"]
            label = self._labels[self._cheapest]
            lines.append(f"Cheapest that is as good: {label}, with {share:.0%} of the nodes.")
        elif len(self) > 1 and math.isnan(self.best["standard_error"]):
            lines.append("Only several splits or seeds can tell which settings are as good.")
        elif len(self) > 1 and not math.isnan(self.best["nodes"]):
            lines.append("Cheapest that is as good: the best itself.")
        if len(self) > 1 and not all(s.replicates.covers_seeds for s in self.settings):
            lines.append(
                "Some standard errors leave out the effect of the seed. Use several seeds."
            )
        if count := sum(not setting.comparable for setting in self.settings):
            lines.append(
                f"The last {counted(count, 'setting')} had too few out-of-bag votes to be ranked."
            )
        if differ_in_trees(self.settings):
            lines.append(
                "The settings differ in their numbers of trees, which may explain the gaps."
            )
        for name, side in self.edges.items():
            value = spelled(self.best["params"][name])
            lines.append(
                f"{name}={value} is the {side} tried, on the edge of the grid. Try beyond it."
            )
        return lines

    def __repr__(self) -> str:
        table = [["setting", "trees", self._measure.name, "behind", "± error", "nodes"]]
        for label, row in zip(self._labels[:_ROWS_SHOWN], self, strict=False):
            score, gaps = (
                self._measure.shown(row["score"]),
                (0 - row["difference"], row["standard_error"]),
            )
            figures = [number(score), *(number_like(gap, self.best["score"]) for gap in gaps)]
            table.append([printable(label), str(row["trees"]), *figures, f"{row['nodes']:,.0f}"])
        if self.best["trees"] is None:  # The grid does not set them.
            table = [[row[0], *row[2:]] for row in table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in table
        ]
        lines += [f"... and {len(self) - _ROWS_SHOWN} more"] * (len(self) > _ROWS_SHOWN)
        trees = f", {counted(self.best['trees'], 'tree')}" if self.best["trees"] else ""
        verdict = f"Best: {self._labels[0]}{trees}."
        return "\n".join([*lines, *map(printable, [verdict, *self.advice()])])


def _edge(name: str, best: Any, settings: list[Setting]) -> str:
    if not isinstance(best, Real) or isinstance(best, bool):
        return ""
    own = name.split("__")[-1]
    given = [setting.params[name] for setting in settings if name in setting.params]
    if own in _SHARES_OR_COUNTS:  # Shares and counts cannot be compared.
        given = [value for value in given if value is None or type(value) is type(best)]
    values = in_order([value for value in given if value is None or isinstance(value, Real)])
    at_an_end = own in _SHARES_OR_COUNTS and best == 1
    if len(values) < 2 or at_an_end:
        return ""
    if best == values[0] and best not in (0, _LEAST.get(own)):
        return "lowest"
    return "highest" if best == values[-1] else ""
