"""The methods of `Study` that report and plot its results.

The plotting module is imported only when it is used, because Matplotlib loads slowly.
"""

from functools import cached_property
from typing import Any

from sklearn.exceptions import NotFittedError

from fastbag.studies.comparison import Comparison, TableResults
from fastbag.sweep.records import Record
from fastbag.text import printable, text_table


class StudyReportMixin:
    """Adds the results and the plots to a study."""

    failures_: dict[str, str]
    # As plain tuples, so that a pickled study does not depend on where their class is defined.
    _tables: dict[str, tuple[Any, ...]]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_comparison"}

    @cached_property
    def _comparison(self) -> Comparison:
        if "_tables" not in vars(self):
            raise NotFittedError("The study has no results yet. Call run(tables) first.")
        return Comparison({name: TableResults(*table) for name, table in self._tables.items()})

    def results(self) -> list[Record]:
        """Return a tidy record for each table, family, candidate, split, seed and metric.

        Returns
        -------
        records : list of dict
            The keys are "table", "family" and those of `SweepCV.results`: the grid's parameters,
            "trees", "split", "seed", "metric", "value", "fit_time" and "score_time". A parameter
            that a family lacks is None.
        """
        return [dict(r) for table in self._comparison.tables.values() for r in table.records]

    def errors(self) -> list[Record]:
        """Return each setting's error on each table, at the setting's largest number of trees.

        The error is the table's first metric, averaged over the splits and the seeds. A loss such
        as `neg_log_loss` loses its sign, and any other score is subtracted from 1.

        Returns
        -------
        records : list of dict
            The keys are "table", "family", the parameters, "trees", "metric", "error", "rank",
            "relative_to_baseline" and "relative_to_best". The baseline predicts the mean, or the
            share of each class.
        """
        return self._comparison.error_records()

    def ranks(self) -> list[Record]:
        """Return a record for each family and setting, in order of mean rank over the tables.

        Returns
        -------
        records : list of dict
            The keys are "family", the parameters, "trees", "mean_rank" and "wins". The errors of
            `errors` have their geometric means under "relative_to_baseline" and "relative_to_best",
            and the highest of the latter is "worst_relative_to_best".
        """
        return self._comparison.rank_records()

    def best_default(self) -> Record:
        """Return the setting of the best mean rank, which is the one to use without tuning.

        Returns
        -------
        record : dict
            The first of `ranks`. Its figures are optimistic, since the same tables chose it. So it
            also has "relative_to_best_on_new_table", for which each table is left out of the choice
            in turn.
        """
        ratio = self._comparison.ratio_on_new_table
        return self.ranks()[0] | {"relative_to_best_on_new_table": ratio}

    def friedman_test(self) -> dict[str, float]:
        """Test whether the settings' mean ranks differ by more than chance.

        Returns
        -------
        test : dict
            "statistic" and "p_value" are those of the Friedman test. If that is significant, two
            settings differ if their mean ranks are over "critical_difference" apart, by Nemenyi's
            test at the 5% level. All are NaN without two tables and two settings.
        """
        return self._comparison.test._asdict()

    def __repr__(self) -> str:
        if "_tables" not in vars(self):
            return f"Study({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
        lines = [f'The table "{name}" failed: {cause}' for name, cause in self.failures_.items()]
        lines = [printable(line) for line in [*self._comparison.conclusions(), *lines]]
        return "\n".join([*text_table(self._comparison.table_columns()), "", *lines])

    def plot_ranks(self, ax: Any = None) -> Any:
        """Draw the critical difference diagram of the best 20 settings (Demšar, 2006).

        A bar joins the settings whose mean ranks do not differ significantly.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.

        Returns
        -------
        ax : matplotlib.axes.Axes
        """
        from fastbag.plots.studies import plot_ranks

        found = self._comparison
        labels = [found.labels[index] for index in found.order]
        return plot_ranks(ax, labels, found.ranks.mean(axis=0)[found.order], found.test)

    def plot_errors(self, ax: Any = None) -> Any:
        """Draw a heat map of the best 20 settings' errors, relative to each table's lowest.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.

        Returns
        -------
        ax : matplotlib.axes.Axes
        """
        from fastbag.plots.studies import plot_errors

        found = self._comparison
        labels = [found.labels[index] for index in found.order]
        return plot_errors(ax, labels, list(found.tables), found.over_best[:, found.order].T)

    def plot_curves(self, ax: Any = None) -> Any:
        """Plot the best eight settings' relative errors against the number of trees.

        Each error is divided by its table's lowest, and the tables are averaged geometrically.
        With several seeds, a band shows their range.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.

        Returns
        -------
        ax : matplotlib.axes.Axes
        """
        from fastbag.plots.studies import MAX_CURVES, plot_curves

        found = self._comparison
        best = found.order[:MAX_CURVES]
        curves = [(found.labels[k], found.settings[k].trees, found.curve(k)) for k in best]
        return plot_curves(ax, curves)


def set_results(study: StudyReportMixin, tables: dict[str, TableResults]) -> None:
    """Give a study the results of a run, in place of any earlier ones."""
    vars(study).pop("_comparison", None)
    study._tables = {name: tuple(table) for name, table in tables.items()}


def comparison_of(study: StudyReportMixin) -> Comparison:
    return study._comparison
