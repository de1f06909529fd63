"""`fastbag fit`, and the checks before any command saves a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli import assessment
from fastbag.cli.printing import Printer
from fastbag.cli.settings import check_grid, forest_for, parse_assignments, parse_value
from fastbag.cli.validation import SplitTable, Validation
from fastbag.data.problem import ColumnRoles, Problem, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.estimators.base import model_of
from fastbag.estimators.explaining import importance_on_training_set
from fastbag.estimators.fitting import fit_training_set
from fastbag.evaluation.baselines import compare_with_baseline
from fastbag.evaluation.metrics import Predictions
from fastbag.files import check_destination
from fastbag.sweep.wrappers import configure
from fastbag.text import counted, number
from fastbag.training.training_set import TrainingSet


@dataclass(frozen=True)
class FitOptions:
    path: Path
    intervals: bool
    trees: int
    depth: str
    assignments: Sequence[str]
    cv: str | None
    split_copies: bool
    seed: int
    jobs: int | None


def check_saving(
    path: Path | None, source: TableSource | None, problem: Problem, intervals: bool
) -> None:
    """Raise now what would otherwise be raised after the fit."""
    if intervals and problem.task != "regression":
        raise ValueError("--intervals is for regression. For classes, predict with --proba.")
    if intervals and path is None:
        raise ValueError("--intervals needs --save.")
    if path is not None:
        check_destination(path, inputs=[source.path] if source else [])


def check_intervals(intervals: bool, bootstraps: Sequence[bool]) -> None:
    if intervals and not all(bootstraps):
        raise ValueError("--intervals are calibrated out of bag, so they need bootstrap=true.")


def run(source: TableSource, roles: ColumnRoles, request: FitOptions) -> None:
    printer, validation = Printer(), Validation.parse(request.cv, roles, request.split_copies)
    problem = read_problem(source, validation.with_group(roles))
    check_saving(request.path, source, problem, request.intervals)
    table = validation.split(problem, request.seed, otherwise="oob")
    model = _configured(problem, table, request)
    printer.describe(problem)
    fit_training_set(model, TrainingSet(problem.dataset, groups=table.splits.groups))
    model.set_params(verbose=0)

    if table.splits.out_of_bag and not (model.bootstrap and np.isfinite(model.oob_score_)):
        printer.say("Too few rows were out of bag for a score, so it is cross-validated.")
        try:
            folds = Validation(split_duplicates=request.split_copies)
            table = folds.split(problem, request.seed, otherwise="folds")
        except ValueError as error:
            printer.say(f"That failed too: {error}")
            _save(printer, model, request)
            return
    if table.splits.out_of_bag:
        predictions, importance = _out_of_bag_predictions(model), None
    else:
        unfitted = configure(model, {"oob_score": False})
        held_out = assessment.assess(unfitted, table, True, request.intervals, importance=True)
        predictions, importance = held_out.predictions, held_out.importance
        if request.intervals:
            assessment.calibrate_intervals(model, held_out)
    _save(printer, model, request)

    printer.say(f"On {table.splits.description}: {_listed(table, predictions)}.")
    guess = assessment.baseline_name(table)
    printer.say(f"Baseline, always predicting {guess}: {_listed(table)}.")
    if table.splits.in_time and model.bootstrap and np.isfinite(model.oob_score_):
        between = _listed(table, _out_of_bag_predictions(model))
        printer.say(f"Out of bag, which holds only for rows between the training rows: {between}.")
    verdict = compare_with_baseline(table.dataset, table.splits, predictions)
    assessment.say_verdict(printer, verdict)
    if not any(verdict):
        importance = None
    elif table.splits.out_of_bag:
        importance = importance_on_training_set(model, problem.dataset)
    assessment.show_importance(printer, importance, problem, request.path)


def _configured(problem: Problem, table: SplitTable, request: FitOptions) -> Any:
    model = forest_for(
        problem, n_estimators=request.trees, max_depth=parse_value(request.depth),
        random_state=request.seed, n_jobs=request.jobs,
    )  # fmt: skip
    settings = parse_assignments(request.assignments, model, "--set")
    if check_grid(model, settings, table.dataset)[0] > 1:
        raise ValueError("--set takes one value. To compare several, use fastbag sweep --grid.")
    model.set_params(**{name: values[0] for name, values in settings.items()})
    check_intervals(request.intervals, [model.bootstrap])
    quantiles = {"quantiles": True} if request.intervals else {}
    return model.set_params(oob_score=model.bootstrap, verbose=1, **quantiles)


def _save(printer: Printer, model: Any, request: FitOptions) -> None:
    model.set_params(n_jobs=None).save(request.path)
    model.set_params(n_jobs=request.jobs)
    printer.say(f"Saved {counted(len(model), 'tree')} to {request.path}")


def _out_of_bag_predictions(model: Any) -> list[Predictions]:
    classifies = model_of(model).outputs.classes
    means = model.oob_decision_function_ if classifies else model.oob_prediction_[:, None]
    return [Predictions.of(np.arange(len(means)), means)]


def _listed(table: SplitTable, predictions: list[Predictions] | None = None) -> str:
    """List the metrics of some predictions, or of the baseline."""
    metrics = assessment.metrics_of(table, predictions)
    if predictions is None:
        metrics.pop("R²", None)  # It is itself a comparison with a constant.
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())
