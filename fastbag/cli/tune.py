"""`fastbag tune`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli.fit import check_saving, save, show_importance
from fastbag.cli.printing import Printer
from fastbag.cli.settings import measure_for, unsuitable_scoring
from fastbag.cli.splits import Validation
from fastbag.data.problem import Problem, Roles, read_problem
from fastbag.data.tables.source import Source
from fastbag.estimators.auto import AutoForestClassifier, AutoForestRegressor
from fastbag.estimators.seams import tuned_by, tuner_of
from fastbag.plots.setting import Measure
from fastbag.text import counted, number


@dataclass(frozen=True)
class Request:
    path: Path
    intervals: bool
    trees: int
    cv: str | None
    scoring: str | None
    seed: int
    jobs: int | None


def run(source: Source, roles: Roles, request: Request) -> None:
    printer, validation = Printer(), Validation.parse(request.cv)
    if validation.kind == "group":
        roles = replace(roles, group=validation.amount)
    problem = read_problem(source, roles)
    check_saving(request.path, source, problem, request.intervals)
    measure = measure_for(problem, request.scoring)
    validation = validation.or_out_of_bag(problem, bool(roles.order_by))
    # The tuner has its own rule for copies.
    splits = validation.split(problem, request.seed, bool(roles.order_by), join_copies=False)
    kind = AutoForestRegressor if problem.task == "regression" else AutoForestClassifier
    model = kind(
        request.trees, scoring=measure.scoring, cv=splits.cv, n_jobs=request.jobs,
        random_state=request.seed, verbose=1,
    ).set_params(**{"quantiles": True} if request.intervals else {})  # fmt: skip
    tuner = tuner_of(model, problem.X, problem.y, problem.groups)
    with unsuitable_scoring(problem, measure):
        baseline = tuner.score_guess()
    printer.describe(problem)
    if tuner.copies is not None:
        repeats = len(tuner.copies) - int(tuner.copies.max()) - 1
        printer.say(f"Keeping {counted(repeats, 'copied row')} with the originals.")
    save(tuned_by(model, tuner).set_params(verbose=0, n_jobs=None), problem, request.path)
    if np.isnan(model.best_score_):
        printer.say("There are too few rows or groups to tune on, so it has the default settings.")
    else:
        _say_choice(printer, model, problem)
        scores = [model.best_score_, tuner.score_default(), baseline]
        _compare(printer, scores, measure, splits.words, problem)
    printer.say(f"Saved {counted(len(model), 'tree')} to {request.path}")
    # Rows out of bag lie between the rows of the bag, so they say nothing of the future.
    if splits.cv == "oob" and np.isfinite(model.best_score_ + model.oob_score_):
        show_importance(printer, model.set_params(n_jobs=request.jobs), problem, request.path)


def _say_choice(printer: Printer, model: Any, problem: Problem) -> None:
    best, names = model.best_params_, model.encoded_names_
    tried = model.estimators_[0].max_features_
    printer.say()
    printer.say(f"Raced {counted(len(model.search_results_['params']), 'candidate')}, and chose:")
    printer.say(f"  {best['splitter']} splits, trying {tried} of {counted(len(names), 'column')}")
    printer.say(f"  shrinkage {best['shrinkage']:g}")
    if added := len(names) - problem.X.width:
        kinds = " and ".join(name.replace("_", " ") for name in best["derive"])
        printer.say(f"  {counted(added, 'derived column')}: {kinds}")


def _compare(
    printer: Printer, scores: list[float], measure: Measure, rows: str, problem: Problem
) -> None:
    guess = "the mean" if problem.task == "regression" else "the class shares"
    names = ["tuned forest *", "default forest", f"baseline: {guess}"]
    printer.say()
    printer.say(f"On {rows}:")
    figures = (number(measure.shown(score)) for score in scores)
    printer.table(["model", measure.name], zip(names, figures, strict=True))
    printer.say("* Optimistic: it was picked and calibrated on the rows that scored it.")
