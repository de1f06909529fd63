"""Parse the options that describe a model, a grid and the splits."""

import difflib
from collections.abc import Sequence
from typing import Any

from sklearn.metrics import get_scorer_names

from fastbag.data.arrays import MAX_MEMBERS
from fastbag.data.columns.column import TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import CALENDAR
from fastbag.data.problem import Problem
from fastbag.estimators.fitting import fit_settings
from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.metrics import default_scoring
from fastbag.plots.setting import Measure
from fastbag.sweep.plan import list_candidates, plan_families
from fastbag.sweep.wrappers import configure
from fastbag.training.constraints import check_constraints
from fastbag.training.sampling import plan_sampling
from fastbag.training.training_set import TrainingSet

_WORDS = {"none": None, "true": True, "false": False}
_NOT_TUNABLE = ("n_jobs", "verbose", "warm_start", "oob_score", "quantiles")


def forest_for(problem: Problem, **params: Any) -> Any:
    kind = RandomForestClassifier if problem.task == "classification" else RandomForestRegressor
    # Left unset where it adds nothing, so that earlier sweeps of such tables still resume.
    has_times = any(column.kind == TIME for column in problem.dataset.schema.columns.values())
    return kind(derive=CALENDAR if has_times else None, **params)


def measure_for(problem: Problem, scoring: str | None) -> Measure:
    if scoring and scoring not in get_scorer_names():
        raise ValueError(
            f"--scoring takes the name of a scikit-learn scorer, such as r2, accuracy, roc_auc or "
            f'neg_mean_absolute_error, not "{scoring}".'
        )
    return Measure(scoring or default_scoring(problem.task == "classification"))


def parse_value(text: str) -> Any:
    text = text.strip()
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            pass
    return _WORDS.get(text.lower(), text)


def parse_values(text: str) -> list[Any]:
    """Return the distinct values of a comma-separated list. 1 and 1.0 mean different things."""
    return list({repr(value): value for value in map(parse_value, text.split(","))}.values())


def parse_trees(text: str) -> list[int]:
    """Return the counts listed, or every count up to a single one."""
    counts = parse_values(text)
    if not all(type(count) is int and 1 <= count <= MAX_MEMBERS for count in counts):
        raise ValueError(f'--trees takes whole numbers from 1 to {MAX_MEMBERS:,}, not "{text}".')
    return sorted(counts) if len(counts) > 1 else list(range(1, counts[0] + 1))


def parse_assignments(options: Sequence[str], model: Any, flag: str) -> dict[str, list[Any]]:
    known = [name for name in model.get_params() if name not in _NOT_TUNABLE]
    grid: dict[str, list[Any]] = {}
    for option in options:
        name, equals, values = (part.strip() for part in option.partition("="))
        if not equals or not values:
            raise ValueError(f'{flag} takes NAME=VALUE, not "{option}".')
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f'Did you mean "{close[0]}"?' if close else f"Choose from: {', '.join(known)}."
            raise ValueError(f'{flag} cannot set "{name}". {hint}')
        if name in grid:
            raise ValueError(f'{flag} sets "{name}" twice.')
        grid[name] = parse_values(values)
    return grid


def check_grid(model: Any, grid: dict[str, list[Any]], dataset: Dataset) -> tuple[int, int]:
    """Raise what a fit would raise of its settings. Return the candidates and the fits a split."""
    candidates = list_candidates(grid)
    families = plan_families(model, candidates)
    for family in families:
        candidate = configure(family.estimator, family.candidates[0].params)
        settings, rows = fit_settings(candidate), TrainingSet(dataset)
        check_constraints(settings.learner.monotonic_cst, dataset.schema, settings.quantiles)
        plan_sampling(rows, settings.sampling)
    return len(candidates), len(families)
