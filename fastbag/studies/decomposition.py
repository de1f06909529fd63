"""The records that `bias_variance` returns, as a printed table and as a plot."""

from typing import Any

from fastbag.plots.setting import describe_params
from fastbag.sweep.records import Record
from fastbag.text import TableColumn, format_counts, format_numbers, text_table

TERMS = {
    "bias": "the error that more trees or a luckier sample would not remove; it includes the noise",
    "data_variance": "what the choice of training rows adds",
    "tree_variance": "what the randomness of the trees adds; it falls as 1 / trees",
}
_MAX_PRINTED_SETTINGS = 12


class BiasVariance(list[Record]):
    """A list with one dict for each candidate of a grid, which `bias_variance` returns.

    The dicts have the grid's parameters, and these keys:

    - "trees": the number of members.
    - "error": the expected mean squared error or Brier score on new rows.
    - "bias": the squared bias, together with the noise in y, from which it cannot be told apart.
    - "data_variance": the variance of the prediction of infinitely many members over training sets.
    - "tree_variance": the variance of the prediction over seeds, for one training set.

    Parameters
    ----------
    records : list of dict
        The dicts.
    measure : str
        The name of the error.
    """

    __module__ = "fastbag"

    def __init__(self, records: list[Record], measure: str) -> None:
        super().__init__(records)
        self.measure = measure

    def by_setting(self) -> dict[str, list[Record]]:
        """Return the records of each setting in order of their trees, by the setting's label.

        Returns
        -------
        settings : dict of str to list of dict
            The labels name only the parameters that vary.
        """
        names = [name for name in self[0] if name not in ("trees", "error", *TERMS)]
        varied = [name for name in names if len({repr(record[name]) for record in self}) > 1]
        settings: dict[str, list[Record]] = {}
        for record in self:
            label = describe_params({name: record[name] for name in varied or names})
            settings.setdefault(label or "the only setting", []).append(record)
        return {label: sorted(each, key=lambda r: r["trees"]) for label, each in settings.items()}

    def table_columns(self) -> list[TableColumn]:
        """Return the printed columns, with the fewest and the most trees of the first 12 settings.

        Returns
        -------
        columns : list of TableColumn
            Each has a heading, cells and a meaning.
        """
        labels: list[str] = []
        rows: list[Record] = []
        for label, records in list(self.by_setting().items())[:_MAX_PRINTED_SETTINGS]:
            ends = records[:: max(len(records) - 1, 1)]
            labels, rows = labels + [label] * len(ends), rows + ends
        errors = [row["error"] for row in rows]
        columns = [
            TableColumn("setting", labels),
            TableColumn("trees", format_counts(row["trees"] for row in rows)),
            TableColumn(self.measure, format_numbers(errors), "the sum of the next three"),
        ]
        for name, meaning in TERMS.items():
            cells = format_numbers([row[name] for row in rows], like=errors)
            columns.append(TableColumn(name.replace("_", " "), cells, meaning))
        return columns

    def __repr__(self) -> str:
        lines = text_table(self.table_columns())
        if (n_more := len(self.by_setting()) - _MAX_PRINTED_SETTINGS) > 0:
            lines.append(f"\n{n_more} more settings are not shown.")
        return "\n".join([*lines, "", "These are the errors of models of a third of the rows."])

    def plot(self, figure: Any = None) -> Any:
        """Stack the three terms against the number of trees, with a panel for each setting.

        Of more than 12 settings, the first 12 are shown.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            The empty figure to draw in. By default a new pyplot figure is created.

        Returns
        -------
        axes : list of matplotlib.axes.Axes
            The panels.
        """
        from fastbag.plots.bias_variance import plot_bias_variance

        return plot_bias_variance(figure, self.by_setting(), self.measure)
