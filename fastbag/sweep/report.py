"""The methods of `SweepCV` that summarise and plot its results.

The plotting modules are imported only when they are used, because Matplotlib loads slowly.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastbag.plots.setting import Measure, Setting
from fastbag.sweep import keys
from fastbag.sweep.records import FitTables, Record, tables_from_results, tidy_records
from fastbag.sweep.settings import collect_settings, trees_param_name
from fastbag.sweep.summary import Summary
from fastbag.sweep.wrappers import Params


class SweepReportMixin:
    """Adds `results`, `summary` and the three plots to a fitted search."""

    cv_results_: dict[str, Any]
    estimator: Any
    refit: Any
    scoring: Any
    # Older pickles have neither of these.
    _replicates: Mapping[str, Any] = MappingProxyType({})
    _fit_tables: FitTables | None = None

    def _score_names(self) -> list[str]:
        check_is_fitted(self, "cv_results_")
        prefix = "mean_test_"
        return [key.removeprefix(prefix) for key in self.cv_results_ if key.startswith(prefix)]

    def _scorer_name(self, name: str) -> str:
        """Return scikit-learn's name for the scorer of a score, or else the score's own name."""
        scoring = self.scoring.get(name) if isinstance(self.scoring, dict) else self.scoring
        if scoring is None:
            return "accuracy" if is_classifier(self.estimator) else "r2"
        return scoring if isinstance(scoring, str) else name

    def _settings(self, score: str | None) -> tuple[list[Setting], Measure]:
        """Return the settings, best first by one of the scores, and how to display that score."""
        names = self._score_names()
        name = score or (self.refit if self.refit in names else names[0])
        if name not in names:
            raise ValueError(f"No score is named {name!r}. There are: {', '.join(names)}.")
        settings = collect_settings(self.cv_results_, name, self._replicates)
        return settings, Measure(self._scorer_name(name))

    def _records(self, grid: Sequence[Params], tables: FitTables) -> list[Record]:
        metrics = {}
        for key in tables["scores"]:
            name = key.removeprefix(keys.TRAIN)
            metric = name if isinstance(self.scoring, dict) else self._scorer_name(name)
            metrics[key] = metric if key == name else f"train_{metric}"
        return tidy_records(grid, tables, metrics, trees_param_name(grid))

    def results(self) -> list[Record]:
        """Return a tidy record for each candidate, split, seed and metric.

        Returns
        -------
        records : list of dict
            A data frame takes them as they are. The keys are the grid's parameters, and:

            - "trees": the number of trees, in place of `n_estimators`.
            - "split", "seed": the number of the split, and the model's `random_state`. The seeds of
              an unseeded model are numbered from 0.
            - "metric", "value": the name of the scorer, and the score. Higher is better. The name
              of a score on the training rows begins with "train_".
            - "fit_time", "score_time": the seconds of the fit that the candidate shares.
        """
        names, results = self._score_names(), self.cv_results_
        n_trees = getattr(self.estimator, "n_estimators", None)
        tables = self._fit_tables or tables_from_results(results, names, n_trees)
        return self._records(results["params"], tables)

    def summary(self, score: str | None = None) -> Summary:
        """Compare each setting with the best one, with standard errors.

        A setting is a combination of all the grid's parameters except `n_estimators` and
        `random_state`. Each is taken at its largest number of trees, and averaged over the seeds.

        Parameters
        ----------
        score : str, optional
            Which score to use, if the sweep has several. By default it is the one that `refit`
            names, or else the first.

        Returns
        -------
        summary : Summary
            A list with one dict for each setting, best first, which prints as a table. The keys
            are "params", "trees", "score", "difference", "standard_error", "nodes" and "as_good".
            `summary.cheapest` is the smallest model within one standard error of the best, and
            `summary.edges` names the parameters whose best value is at an end of the grid.
        """
        return Summary(*self._settings(score))

    def plot_curves(self, ax: Any = None, *, score: str | None = None) -> Any:
        """Plot each setting's score against the number of trees.

        The best eight settings are labelled, and a triangle marks each one's error floor where
        that is known. With several seeds, a band shows their range. If the ends of their curves are
        hard to tell apart, the lower half of the plot shows a close-up. The grid must
        include `n_estimators`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.
        score : str, optional
            Which score to use, if the sweep has several. By default it is the one that `refit`
            names, or else the first.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that hold the whole curves.
        """
        from fastbag.plots.sweeps import plot_curves

        if trees_param_name(self.cv_results_["params"]) is None:
            raise ValueError("Curves need n_estimators in the grid.")
        return plot_curves(ax, *self._settings(score))

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        ax: Any = None,
        *,
        score: str | None = None,
    ) -> Any:
        """Plot the score over two parameters, with the others fixed as in the best setting.

        Parameters
        ----------
        x, y : str, optional
            The grid's names for the parameters on the horizontal and vertical axes. By default
            they are the number of trees, and then the parameters with the most values. At most 10
            values of `x` and 20 of `y` are shown.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.
        score : str, optional
            Which score to use, if the sweep has several. By default it is the one that `refit`
            names, or else the first.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that hold the heat map.
        """
        from fastbag.plots.heatmap import plot_heatmap

        return plot_heatmap(
            ax, *self._settings(score), x, y, trees_param_name(self.cv_results_["params"])
        )

    def plot_effects(self, ax: Any = None, *, score: str | None = None) -> Any:
        """Plot how much worse than the best setting each value of each parameter is.

        Each value is represented by the best setting that has it, with error bars of two standard
        errors. If there is only one setting, the plot compares its numbers of trees.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new pyplot figure is created.
        score : str, optional
            Which score to use, if the sweep has several. By default it is the one that `refit`
            names, or else the first.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that hold the plot.
        """
        from fastbag.plots.sweeps import plot_effects

        return plot_effects(ax, *self._settings(score))
