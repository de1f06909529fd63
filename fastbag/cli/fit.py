"""`fastbag fit`: fit one random forest, save it, and report its scores and importances."""

import numpy as np

from fastbag.cli import assessment
from fastbag.cli.hyperparameters import (
    check_grid,
    new_forest,
    parse_assignments,
    parse_value,
    set_threshold,
)
from fastbag.cli.importances import report_importance
from fastbag.cli.options import FitOptions
from fastbag.cli.printing import Printer
from fastbag.cli.saving import check_intervals, check_saving, save_model
from fastbag.cli.validation import SplitDataset, Validation
from fastbag.data.problem import Problem, read_problem
from fastbag.estimators.base import model_of
from fastbag.estimators.explaining import importance_on_training_set
from fastbag.estimators.fitting import fit_training_set
from fastbag.estimators.forests import ForestEnsemble
from fastbag.evaluation.metrics import Predictions
from fastbag.sweep.wrappers import configure
from fastbag.text import counted, format_number


def run(options: FitOptions) -> None:
    printer = Printer()
    roles = options.column_roles(options.group)
    validation = Validation.parse(options.cv, roles, options.split_copies)
    problem = read_problem(options.table_source(options.file), validation.with_group(roles))
    check_saving(options, problem)
    data = validation.split(problem, options.seed, otherwise="oob")
    forest = _build_forest(options, problem)
    threshold = getattr(forest, "threshold", None)
    if isinstance(threshold, str):  # It is chosen below, on whichever rows score the forest.
        forest.set_params(threshold=None)

    printer.describe(problem)
    fit_training_set(forest, data.training_set())
    forest.set_params(verbose=0)

    if data.splits.out_of_bag and not _has_oob_score(forest):
        printer.line("Too few rows were out of bag for a score, so it is cross-validated.")
        try:
            folds = Validation(split_duplicates=options.split_copies)
            data = folds.split(problem, options.seed, otherwise="folds")
        except ValueError as error:
            if isinstance(threshold, str):
                raise ValueError(f"There are no rows to choose the threshold on: {error}") from None
            printer.line(f"That failed too: {error}")
            _save(printer, forest, options)
            return
    predictions, _, importance = _assess(forest, data, options.intervals)
    assessment.record_scores(forest, data, predictions, threshold)
    _save(printer, forest, options)

    _print_scores(printer, forest, data)
    assessment.report_threshold(printer, forest)
    if not assessment.report_baseline_test(printer, data, predictions):
        importance = None
    elif data.splits.out_of_bag:
        importance = importance_on_training_set(forest.set_params(verbose=1), data.dataset)
    report_importance(printer, importance, problem.target, options.save)


def _build_forest(options: FitOptions, problem: Problem) -> ForestEnsemble:
    """Return the unfitted forest that the options describe, after checking its parameters."""
    forest = new_forest(problem, options.seed).set_params(n_jobs=options.jobs, verbose=1)
    forest.set_params(n_estimators=options.trees, max_depth=parse_value(options.depth))
    grid = parse_assignments(options.assignments or (), [forest], "--set")
    n_candidates, _ = check_grid(forest, grid, problem.dataset)
    if n_candidates > 1:
        raise ValueError("--set takes one value. To compare several, use fastbag sweep --grid.")
    forest.set_params(**{name: values[0] for name, values in grid.items()})
    if options.threshold is not None and "threshold" in grid:
        raise ValueError("threshold is set twice: by --set and by its own option.")
    set_threshold(forest, options.threshold, problem)
    check_intervals(options.intervals, [forest.bootstrap])
    if options.intervals:
        forest.set_params(quantiles=True)
    return forest.set_params(oob_score=forest.bootstrap)


def _assess(forest: ForestEnsemble, data: SplitDataset, intervals: bool) -> assessment.Assessment:
    """Return the predictions that score a fitted forest.

    If they come from cross-validation, so do the importances, and the forest's intervals are
    recalibrated on the same test rows.
    """
    if data.splits.out_of_bag:
        return assessment.Assessment(_oob_predictions(forest), [], importance=None)
    unfitted = configure(forest, {"oob_score": False})
    held_out = assessment.cross_validate(unfitted, data, intervals=intervals, importance=True)
    if intervals:
        assessment.calibrate_intervals(forest, held_out)
    return held_out


def _save(printer: Printer, forest: ForestEnsemble, options: FitOptions) -> None:
    save_model(forest, options.save)
    printer.line(f"Saved {counted(len(forest), 'tree')} to {options.save}")


def _print_scores(printer: Printer, forest: ForestEnsemble, data: SplitDataset) -> None:
    def print_metrics(label: str, metrics: dict[str, float]) -> None:
        texts = [f"{name} {format_number(value)}" for name, value in metrics.items()]
        printer.line(f"{label}: {', '.join(texts)}.")

    model, baseline = model_of(forest), assessment.task_metrics(data, None)
    scores = model.validation.scores if model.validation else {}
    print_metrics(f"On {data.splits.description}", assessment.headline(model.outputs, scores))
    baseline.pop("R²", None)  # R² is itself a comparison with the baseline.
    print_metrics(f"Baseline, always predicting {assessment.baseline_name(data)}", baseline)
    if data.splits.in_time and _has_oob_score(forest):
        metrics = assessment.task_metrics(data, _oob_predictions(forest), model.outputs.threshold)
        print_metrics("Out of bag (too optimistic for future rows)", metrics)


def _has_oob_score(forest: ForestEnsemble) -> bool:
    return forest.bootstrap and bool(np.isfinite(forest.oob_score_))


def _oob_predictions(forest: ForestEnsemble) -> list[Predictions]:
    is_classifier = model_of(forest).outputs.classes
    means = forest.oob_decision_function_ if is_classifier else forest.oob_prediction_[:, None]
    return [Predictions.of(np.arange(len(means)), means)]
