"""Parse and check the options that give a forest's hyperparameters, a grid of them or a scorer."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sklearn.metrics import get_scorer_names

from fastbag.cli.options import GridOptions
from fastbag.data.arrays import MAX_MEMBERS
from fastbag.data.categorical import FROM_DTYPE
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import check_threshold
from fastbag.data.problem import Problem
from fastbag.estimators.fitting import BaggedEnsemble, fit_settings
from fastbag.estimators.metrics import default_scoring
from fastbag.estimators.parameters import SHARED, check_parameter
from fastbag.plots.setting import Measure
from fastbag.studies.families import Family
from fastbag.sweep.grid import group_candidates, list_candidates
from fastbag.sweep.wrappers import configure
from fastbag.training.categorical import categorical_columns
from fastbag.training.constraints import check_constraints
from fastbag.training.sampling import plan_sampling
from fastbag.training.training_set import TrainingSet

_KEYWORDS = {"none": None, "true": True, "false": False}
# The commands set these parameters themselves.
_RESERVED = {"estimator", "n_jobs", "verbose", "warm_start", "oob_score", "quantiles"}


def new_forest(problem: Problem, seed: int, family: str = "forest") -> Any:
    """Return a family's default ensemble for the task, with calendar features for any dates."""
    return Family.built_in(family).estimator(problem.dataset, seed)


def check_scorer_name(name: str) -> None:
    if name not in get_scorer_names():
        raise ValueError(
            f"--scoring takes the name of a scikit-learn scorer, such as r2, accuracy, roc_auc or "
            f'neg_mean_absolute_error, not "{name}".'
        )


def parse_scoring(scoring: str | None, problem: Problem) -> Measure:
    """Return the scorer that `--scoring` names, or else the default for the task."""
    scoring = scoring or default_scoring(problem.task == "classification")
    check_scorer_name(scoring)
    return Measure(scoring)


def parse_value(text: str) -> Any:
    """Return text as an int, a float, None or a bool if it reads as one, and else as text."""
    text = text.strip()
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return _KEYWORDS.get(text.lower(), text)


def set_threshold(estimator: Any, text: str | None, problem: Problem) -> None:
    """Give an estimator the number or the scorer's name of `--threshold`, if there is one."""
    if text is not None and (threshold := parse_value(text)) is not None:
        check_parameter("a classifier", "threshold", threshold, SHARED["threshold"])
        check_threshold(threshold, problem.dataset.outputs)
        estimator.set_params(threshold=threshold)


def parse_values(text: str) -> list[Any]:
    """Return the distinct values of a comma-separated list.

    1 and 1.0 are distinct, because `max_features` takes one as a count and one as a fraction.
    """
    return list({repr(value): value for value in map(parse_value, text.split(","))}.values())


def parse_trees(text: str) -> list[int]:
    """Parse `--trees`: a list of numbers of trees, or one number N that stands for 1 to N."""
    counts = parse_values(text)
    if not all(type(count) is int and 1 <= count <= MAX_MEMBERS for count in counts):
        raise ValueError(f'--trees takes whole numbers from 1 to {MAX_MEMBERS:,}, not "{text}".')
    return sorted(counts) if len(counts) > 1 else list(range(1, counts[0] + 1))


def _parse_columns(text: str) -> Any:
    """Parse a value of `categorical_features`: none, from_dtype, or names that are joined by +."""
    if (keyword := parse_value(text)) in (None, FROM_DTYPE):
        return keyword
    return tuple(name.strip() for name in text.split("+"))


def parse_assignments(
    assignments: Sequence[str], models: Sequence[BaggedEnsemble], flag: str
) -> dict[str, list[Any]]:
    """Parse texts of the form `NAME=V1,V2` into a grid. Errors name the option `flag`."""
    known = sorted({name for model in models for name in model.get_params()} - _RESERVED)
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, equals, values = (part.strip() for part in assignment.partition("="))
        if not equals or not values:
            raise ValueError(f'{flag} takes NAME=VALUE, not "{assignment}".')
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f'Did you mean "{close[0]}"?' if close else f"Choose from: {', '.join(known)}."
            raise ValueError(f'{flag} cannot set "{name}". {hint}')
        if name in grid:
            raise ValueError(f'{flag} sets "{name}" twice.')
        if name == "categorical_features":
            lists = [values.replace(",", "+")] if flag == "--set" else values.split(",")
            grid[name] = list(dict.fromkeys(map(_parse_columns, lists)))
        else:
            grid[name] = parse_values(values)
    return grid


def parse_grid(
    options: GridOptions, models: Sequence[BaggedEnsemble], default_trees: str, default_depths: str
) -> dict[str, list[Any]]:
    """Return the grid of `--depths`, `--trees` and `--grid`, for parameters of these models."""
    extra = parse_assignments(options.grid or (), models, "--grid")
    for name, option in (("max_depth", options.depths), ("n_estimators", options.trees)):
        if option and name in extra:
            raise ValueError(f"{name} is set twice: by --grid and by its own option.")
    grid = {
        "max_depth": parse_values(options.depths or default_depths),
        "n_estimators": parse_trees(options.trees or default_trees),
        **extra,
    }
    if all(isinstance(count, int) for count in grid["n_estimators"]):
        grid["n_estimators"].sort()
    return grid


def check_values(grid: dict[str, list[Any]]) -> None:
    """Raise if a grid has a value that no model accepts, whatever its data."""
    for name in grid.keys() & SHARED.keys():
        for value in grid[name]:
            check_parameter("an ensemble", name, value, SHARED[name])


def check_grid(forest: BaggedEnsemble, grid: dict[str, Any], dataset: Dataset) -> tuple[int, int]:
    """Raise if a fit would reject the grid's parameters, without growing any trees.

    Return the number of candidates, and the number of fits that they need for each split.
    """
    candidates = list_candidates(grid)
    candidate_groups = group_candidates(forest, candidates)
    for group in candidate_groups:
        settings = fit_settings(configure(group.estimator, group.candidates[0].params))
        categorical_columns(settings.categorical_features, dataset.schema)
        check_constraints(settings.learner.monotonic_cst, dataset.schema, settings.quantiles)
        check_threshold(settings.threshold, dataset.outputs)
        plan_sampling(TrainingSet(dataset), settings.sampling)
    return len(candidates), len(candidate_groups)
