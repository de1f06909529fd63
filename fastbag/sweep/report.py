"""The methods that turn a finished search into a decision."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastbag.plots.setting import Measure, Setting
from fastbag.sweep.settings import collect_settings, tree_count_name
from fastbag.sweep.summary import Summary


class SweepReportMixin:
    """With several scores, each method takes the `score` to show. By default it is `refit`'s."""

    cv_results_: dict[str, Any]
    estimator: Any
    refit: Any
    scoring: Any
    _replicates: Mapping[str, Any] = MappingProxyType({})  # Older pickles have none.

    def _score_name(self, score: str | None) -> str:
        names = [key[10:] for key in self.cv_results_ if key.startswith("mean_test_")]
        name = score or (self.refit if self.refit in names else names[0])
        if name not in names:
            raise ValueError(f"No score is named {name!r}. There are: {', '.join(names)}.")
        return name

    def _settings(self, score: str | None) -> tuple[list[Setting], Measure]:
        check_is_fitted(self, "cv_results_")
        name = self._score_name(score)
        scoring = self.scoring.get(name) if isinstance(self.scoring, dict) else self.scoring
        if scoring is None:
            scoring = "accuracy" if is_classifier(self.estimator) else "r2"
        measure = Measure(scoring if isinstance(scoring, str) else name)
        return collect_settings(self.cv_results_, name, self._replicates), measure

    def summary(self, score: str | None = None) -> Summary:
        """Return a row for each setting, with the cheapest that is as good. Print it to read it."""
        return Summary(*self._settings(score))

    def plot_curves(self, ax: Any = None, *, score: str | None = None) -> Any:
        """Draw each setting's score against the number of trees, and return the axes."""
        from fastbag.plots.sweeps import plot_curves  # Here, because Matplotlib loads slowly.

        if tree_count_name(self.cv_results_) is None:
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
        """Draw the score over two parameters, with the others as in the best setting.

        By default they are the number of trees and the parameter with the most values.
        """
        from fastbag.plots.heatmap import plot_heatmap

        settings, measure = self._settings(score)
        return plot_heatmap(ax, settings, measure, (x, y), tree_count_name(self.cv_results_))

    def plot_effects(self, ax: Any = None, *, score: str | None = None) -> Any:
        """Draw how far each value of each parameter stays behind the best, with its uncertainty."""
        from fastbag.plots.sweeps import plot_effects

        return plot_effects(ax, *self._settings(score))
