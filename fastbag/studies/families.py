"""The families of ensembles that a study or a command can name, and the grid that each takes."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import ParameterGrid

from fastbag.data.columns.column import TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import CALENDAR
from fastbag.estimators.bagging import BaggingClassifier, BaggingRegressor
from fastbag.estimators.extra_trees import ExtraTreesClassifier, ExtraTreesRegressor
from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
from fastbag.sweep.wrappers import Params, configure, find_models

BUILT_IN = {
    "bagging": (BaggingRegressor, BaggingClassifier),
    "forest": (RandomForestRegressor, RandomForestClassifier),
    "extra": (ExtraTreesRegressor, ExtraTreesClassifier),
}
_N_TREES = 100  # For all built-in families alike, although bagging's own default is 10.


class Family(NamedTuple):
    """One kind of ensemble, with an estimator for each task that it can do."""

    name: str
    estimators: dict[str, Any]  # By "regression" or "classification".
    has_calendar_features: bool = False  # For tables with dates, as the commands' models have.

    @classmethod
    def built_in(cls, name: str) -> "Family":
        if name not in BUILT_IN:
            raise ValueError(f'There is no family "{name}". Choose from: {", ".join(BUILT_IN)}.')
        family = cls.of(name, [kind(n_estimators=_N_TREES) for kind in BUILT_IN[name]])
        return family._replace(has_calendar_features=True)

    @classmethod
    def of(cls, name: str, estimators: Sequence[Any]) -> "Family":
        by_task = {}
        for estimator in estimators:
            is_model = hasattr(estimator, "fit") and not isinstance(estimator, type)
            if not (is_model and find_models(estimator)):
                raise TypeError(
                    f'The family "{name}" needs a fastbag forest or bagging estimator, or one that '
                    f"wraps it, not {estimator!r}."
                )
            if is_classifier(estimator) or is_regressor(estimator):
                by_task["classification" if is_classifier(estimator) else "regression"] = estimator
        if len(by_task) != len(estimators) or not by_task:
            raise ValueError(f'The family "{name}" takes a regressor, a classifier or one of each.')
        return cls(name, by_task)

    def parameter_names(self) -> set[str]:
        return {name for estimator in self.estimators.values() for name in estimator.get_params()}

    def grid_parts(
        self, estimator: Any, grid: list[dict[str, Any]]
    ) -> list[tuple[dict[str, Any], list[Params]]]:
        """Return the distinct parts of a grid, with only the parameters of one of the estimators.

        Each comes with the combinations of the parameters that only the family's other estimator
        has, such as `class_weight`. Those are settings too, though here they all score the same.
        """
        own, names = estimator.get_params().keys(), self.parameter_names()
        parts = [{name: values for name, values in part.items() if name in names} for part in grid]
        return [
            (
                {name: values for name, values in part.items() if name in own},
                list(ParameterGrid({name: part[name] for name in part.keys() - own})),
            )
            for part in {repr(part): part for part in parts}.values()
        ]

    def estimator(self, dataset: Dataset, seed: int) -> Any:
        """Return a new estimator for a dataset's task.

        A model that has no seed gets this one.
        """
        task = "classification" if dataset.outputs.classes else "regression"
        if task not in self.estimators:
            raise ValueError(f'The family "{self.name}" has no estimator for {task}.')
        has_dates = any(column.kind == TIME for column in dataset.schema.columns.values())
        params: Params = {}
        for prefix, model in find_models(self.estimators[task]).items():
            if model.random_state is None:
                params[prefix + "random_state"] = seed
            if has_dates and self.has_calendar_features:
                params[prefix + "derive"] = CALENDAR
        return configure(self.estimators[task], params)


def read_families(families: Any) -> list[Family]:
    """Return the families that `Study` was given: built-in names, or estimators by name."""
    if isinstance(families, str):
        families = [families]
    if not isinstance(families, Mapping):
        if not all(isinstance(name, str) for name in families):
            raise TypeError("families takes a list of names, or a dict of estimators by name.")
        families = {name: name for name in families}
    if not families:
        raise ValueError("A study needs at least one family.")
    return [
        Family.built_in(given)._replace(name=str(name))
        if isinstance(given, str)
        else Family.of(str(name), given if isinstance(given, list | tuple) else [given])
        for name, given in families.items()
    ]


def read_grid(grid: Any, families: list[Family]) -> list[dict[str, Any]]:
    """Return a grid as a list of dicts. Raise if it has a parameter that no family has."""
    parts = list(ParameterGrid({} if grid is None else grid).param_grid)
    known = sorted(set().union(*(family.parameter_names() for family in families)))
    for name in (name for part in parts for name in part if name not in known):
        close = difflib.get_close_matches(name, known, 1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        raise ValueError(f'No family has the parameter "{name}".{hint}')
    if not parts:
        raise ValueError("The grid has no candidate.")
    return parts
