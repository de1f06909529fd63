"""Parse the options that describe a model, a grid and the splits."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection

from fastbag.data.problem import Problem
from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.seams import Reading, recipe_of
from fastbag.sweep.plan import configure, plan_families

MAX_TREES = 1_000_000
MAX_CANDIDATES = 1_000_000
_WORDS = {"none": None, "true": True, "false": False}
_NOT_TUNABLE = ("n_jobs", "verbose", "warm_start", "oob_score", "quantiles")


def forest_for(problem: Problem, **params: Any) -> Any:
    kind = RandomForestClassifier if problem.task == "classification" else RandomForestRegressor
    return kind(**params)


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
    if not all(type(count) is int and 1 <= count <= MAX_TREES for count in counts):
        raise ValueError(f'--trees takes whole numbers from 1 to {MAX_TREES:,}, not "{text}".')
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


def check_grid(model: Any, grid: dict[str, list[Any]], problem: Problem) -> tuple[int, int]:
    """Raise what a fit would raise of its settings. Return the candidates and the fits a split."""
    candidates = model_selection.ParameterGrid(grid)
    if len(candidates) > MAX_CANDIDATES:
        raise ValueError(
            f"The grid has {len(candidates):,} candidates; the limit is {MAX_CANDIDATES:,}."
        )
    dataset = Reading.of(model).dataset(problem.X, problem.y)
    families = plan_families(model, list(candidates))
    for family in families:
        candidate = configure(family.estimator, family.candidates[0].params)
        recipe_of(candidate, dataset).plan.draws(dataset)
    return len(candidates), len(families)


@dataclass(frozen=True)
class Validation:
    """A parsed `--cv` option."""

    kind: str
    amount: Any = None

    @classmethod
    def parse(cls, text: str) -> "Validation":
        kind, _, argument = text.partition(":")
        kind, amount = (
            ("folds", parse_value(kind)) if kind.isdecimal() else (kind, parse_value(argument))
        )
        if text == "oob":
            return cls("oob")
        if kind == "group" and argument:
            return cls(kind, argument)
        if kind in ("folds", "time") and type(amount) is int and amount >= 2:
            return cls(kind, amount)
        if kind == "holdout" and type(amount) is float and 0 < amount < 1:
            return cls(kind, amount)
        raise ValueError(
            f'--cv takes 2 or more folds, oob, holdout:0.3, time:3 or group:COLUMN, not "{text}".'
        )

    def splits(self, problem: Problem, seed: int, ordered: bool) -> tuple[Any, str]:
        """Return what `SweepCV` takes as `cv`, and words for it."""
        rows, shuffled = np.arange(len(problem.y)), {"shuffle": True, "random_state": seed}
        if ordered and self.kind not in ("time", "holdout"):
            raise ValueError(
                "--order-by needs --cv time:N or holdout:SHARE; the others ignore order."
            )
        if self.kind == "oob":
            return "oob", "out-of-bag rows"
        if self.kind == "holdout":
            train, test = model_selection.train_test_split(
                rows, test_size=self.amount, shuffle=not ordered, random_state=seed
            )
            return [
                (train, test)
            ], f"{'the last' if ordered else 'a random'} {self.amount:.0%} of rows"
        if self.kind == "time":
            splitter, words = model_selection.TimeSeriesSplit(self.amount), "splits in time order"
        elif problem.groups is not None:
            n_groups = len(set(problem.groups))
            if n_groups < 2:
                raise ValueError(
                    f'--cv group needs two or more groups, but "{self.amount}" has one.'
                )
            splitter = model_selection.GroupKFold(min(n_groups, 5), **shuffled)
            words = "folds of whole groups"
        else:
            classes = problem.task == "classification"
            kind = model_selection.StratifiedKFold if classes else model_selection.KFold
            splitter, words = kind(self.amount, **shuffled), "shuffled folds"
        splits = list(splitter.split(rows, problem.y, problem.groups))
        return splits, f"{len(splits)} {words}"
