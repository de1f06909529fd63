"""`fastbag fit`, and saving a model for it and the other commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import clone

from fastbag.cli.printing import Printer
from fastbag.cli.settings import check_grid, forest_for, parse_assignments, parse_value
from fastbag.cli.splits import Validation
from fastbag.data.problem import Problem, Roles, read_problem
from fastbag.data.tables.source import Source
from fastbag.estimators.seams import model_of, with_schema
from fastbag.explain.importance import COLUMNS_SHOWN
from fastbag.files import check_destination
from fastbag.plots.drawing import drawing
from fastbag.plots.importance import importance_size
from fastbag.sweep.held_out import held_out_answers, score_classes
from fastbag.sweep.wrappers import configure
from fastbag.text import counted, number


def check_saving(
    path: Path | None, source: Source | None, problem: Problem, intervals: bool
) -> None:
    """Raise now what would otherwise be raised after the fit."""
    if intervals and problem.task != "regression":
        raise ValueError("--intervals is for regression. For classes, predict with --proba.")
    if intervals and path is None:
        raise ValueError("--intervals needs --save.")
    if path is not None:
        check_destination(path, inputs=[source.path] if source else [])


def run(
    source: Source,
    roles: Roles,
    path: Path,
    intervals: bool,
    trees: int,
    depth: str,
    assignments: Sequence[str],
    seed: int,
    jobs: int | None,
) -> None:
    printer, problem = Printer(), read_problem(source, roles)
    check_saving(path, source, problem, intervals)
    model = forest_for(
        problem, n_estimators=trees, max_depth=parse_value(depth), random_state=seed, n_jobs=jobs
    )
    settings = parse_assignments(assignments, model, "--set")
    if check_grid(model, settings, problem)[0] > 1:
        raise ValueError("--set takes one value. To compare several, use fastbag sweep --grid.")
    model.set_params(**{name: values[0] for name, values in settings.items()})
    check_intervals(intervals, [model.bootstrap])
    printer.describe(problem)
    model.set_params(
        oob_score=model.bootstrap, verbose=1, **{"quantiles": True} if intervals else {}
    )
    model.fit(problem.X, problem.y, groups=problem.groups)
    save(model.set_params(verbose=0, n_jobs=None), problem, path)
    printer.say(f"Saved {counted(len(model), 'tree')} to {path}")
    model.set_params(n_jobs=jobs)
    if model.bootstrap and np.isnan(model.oob_score_):
        _cross_validate(printer, model, problem, seed)
    elif model.bootstrap:
        printer.say(f"Out of bag: {_scores(model, problem)}.")
        _score_without_copies(printer, model, problem, seed)
        show_importance(printer, model, problem, path)


def save(estimator: Any, problem: Problem, path: Path) -> None:
    """Save a model that was fitted on a problem, with the conventions of the problem's file."""
    with_schema(estimator, problem.spelled(model_of(estimator).schema)).save(path)


def check_intervals(intervals: bool, bootstraps: Sequence[bool]) -> None:
    if intervals and not all(bootstraps):
        raise ValueError("--intervals are calibrated out of bag, so they need bootstrap=true.")


def _cross_validate(printer: Printer, model: Any, problem: Problem, seed: int) -> None:
    """Score a model whose out-of-bag rows cannot stand for all rows."""
    printer.say(
        "Too few rows were out of bag for a score or importances, so it is cross-validated."
    )
    try:
        splits = Validation("auto" if problem.groups is None else "group").split(
            problem, seed, False
        )
    except ValueError as error:
        printer.say(f"That failed too: {error}")
        return
    plain = configure(model, {"oob_score": False})
    answers = held_out_answers(plain, problem, splits.cv, problem.groups, whole_groups=True)
    if problem.task == "regression":
        squared = np.mean([np.mean((found - problem.y[rows]) ** 2) for rows, found in answers])
        printer.say(f"On {splits.words}: mean squared error {number(squared)}.")
        return
    brier, accuracy, auc, _ = score_classes(problem.y, answers)
    figures = f"accuracy {number(accuracy)}, error rate {number(1 - accuracy)}, AUC {number(auc)}"
    printer.say(f"On {splits.words}: {figures}, Brier score {number(brier)}.")


def _score_without_copies(printer: Printer, model: Any, problem: Problem, seed: int) -> None:
    """A tree that drew a row's copy knows its answer, so new rows will score lower."""
    copies = (
        Validation("oob").split(problem, seed, False).groups if problem.groups is None else None
    )
    if copies is not None:
        scores = _scores(clone(model).fit(problem.X, problem.y, groups=copies), problem)
        copied = counted(len(copies) - len(np.unique(copies)), "copied row")
        printer.say(f"Keeping {copied} with the originals, as a guide to new rows: {scores}.")


def _scores(model: Any, problem: Problem) -> str:
    regression = problem.task == "regression"
    score, error = ("R²", "mean squared error") if regression else ("accuracy", "error rate")
    return f"{score} {number(model.oob_score_)}, {error} {number(model.oob_error_curve_[-1])}"


def show_importance(printer: Printer, model: Any, problem: Problem, path: Path) -> None:
    """Print it, and plot it beside the model's file."""
    found = model.oob_permutation_importance(problem.X, problem.y)
    names, means, errors = found.top(COLUMNS_SHOWN)
    some = f", top {len(names)} of {len(found.mean)}" * (len(names) < len(found.mean))
    printer.say()
    printer.say(f"Importance ({found.meaning}){some}:")
    rows = zip(names, map(number, means), map(number, errors), strict=True)
    printer.table(["column", "importance", "standard error"], rows)
    picture = path.with_suffix(".importance.png")
    with drawing(picture, importance_size(len(names)), f"What predicts {problem.target}") as axes:
        found.plot(axes)
    printer.say(f"Plot: {picture}")
