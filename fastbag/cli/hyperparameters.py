"""Parse and check the options that give a forest's hyperparameters, a grid of them or a scorer."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sklearn.metrics import get_scorer_names

from fastbag.data.arrays import MAX_MEMBERS
from fastbag.data.columns.column import TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import CALENDAR
from fastbag.data.problem import Problem
from fastbag.estimators.fitting import fit_settings
from fastbag.estimators.forests import ForestEnsemble, RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.metrics import default_scoring
from fastbag.plots.setting import Measure
from fastbag.sweep.grid import group_candidates, list_candidates
from fastbag.sweep.wrappers import configure
from fastbag.training.constraints import check_constraints
from fastbag.training.sampling import plan_sampling
from fastbag.training.training_set import TrainingSet

_KEYWORDS = {"none": None, "true": True, "false": False}
# The commands set these parameters themselves.
_RESERVED = ("n_jobs", "verbose", "warm_start", "oob_score", "quantiles")


def new_forest(problem: Problem, seed: int) -> ForestEnsemble:
    """Return a default random forest for the task, with calendar features if there are dates."""
    forest_class = RandomForestRegressor if problem.task == "regression" else RandomForestClassifier
    # Without dates `derive` stays None, so that existing checkpoints of such tables still match.
    has_dates = any(column.kind == TIME for column in problem.dataset.schema.columns.values())
    return forest_class(derive=CALENDAR if has_dates else None, random_state=seed)


def parse_scoring(scoring: str | None, problem: Problem) -> Measure:
    """Return the scorer that `--scoring` names, or else the default for the task."""
    if scoring and scoring not in get_scorer_names():
        raise ValueError(
            f"--scoring takes the name of a scikit-learn scorer, such as r2, accuracy, roc_auc or "
            f'neg_mean_absolute_error, not "{scoring}".'
        )
    return Measure(scoring or default_scoring(problem.task == "classification"))


def parse_value(text: str) -> Any:
    """Return text as an int, a float, None or a bool if it reads as one, and else as text."""
    text = text.strip()
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return _KEYWORDS.get(text.lower(), text)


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


def parse_assignments(
    assignments: Sequence[str], forest: ForestEnsemble, flag: str
) -> dict[str, list[Any]]:
    """Parse texts of the form `NAME=V1,V2` into a grid. Errors name the option `flag`."""
    known = [name for name in forest.get_params() if name not in _RESERVED]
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
        grid[name] = parse_values(values)
    return grid


def check_grid(forest: ForestEnsemble, grid: dict[str, Any], dataset: Dataset) -> tuple[int, int]:
    """Raise if a fit would reject the grid's parameters, without growing any trees.

    Return the number of candidates, and the number of fits that they need for each split.
    """
    candidates = list_candidates(grid)
    candidate_groups = group_candidates(forest, candidates)
    for group in candidate_groups:
        settings = fit_settings(configure(group.estimator, group.candidates[0].params))
        check_constraints(settings.learner.monotonic_cst, dataset.schema, settings.quantiles)
        plan_sampling(TrainingSet(dataset), settings.sampling)
    return len(candidates), len(candidate_groups)
