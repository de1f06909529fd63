"""Judge one forest on a table's splits, and say how it compares with the baseline."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbag.cli.printing import Printer
from fastbag.cli.validation import SplitTable
from fastbag.data.problem import Problem
from fastbag.estimators.base import model_of, update_model
from fastbag.estimators.fitting import fit_settings
from fastbag.estimators.metrics import as_metric, default_scoring
from fastbag.evaluation import conformal
from fastbag.evaluation.baselines import BaselineComparison, baseline_predictions
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Predictions, mean_of_defined, squared_losses, usual_metrics
from fastbag.explain.importance import COLUMNS_SHOWN, Importance, ImportanceSums
from fastbag.plots.drawing import drawing
from fastbag.plots.importance import importance_size
from fastbag.plots.setting import Measure
from fastbag.text import number
from fastbag.training.folds import held_out_fold, out_of_bag_fold
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet


class Assessment(NamedTuple):
    predictions: list[Predictions]
    conformity: list[list[conformal.ConformityScores]]  # By split, if it was asked for.
    importance: Importance | None


def assess(
    estimator: Any,
    table: SplitTable,
    draws_groups: bool,
    intervals: bool = False,
    importance: bool = False,
) -> Assessment:
    """Fit an estimator's forest on each split, and hold only one of those at a time."""
    splits, n_jobs, sums = table.splits, estimator.n_jobs, None
    tested = splits.tested(table.dataset.n_rows)
    clusters = np.split(splits.clusters(tested), np.cumsum([*map(len, tested)]))
    predictions, conformity = [], []
    folds = _folds(estimator, table, draws_groups, intervals)
    for fold, rows, own_clusters in zip(folds, tested, clusters, strict=False):
        predictions.append(Predictions.of(rows, fold.means(n_jobs)))
        if intervals:
            index = fold.model.quantile_index()
            conformity.append(conformal.conformity_scores(fold, index, len(tested), n_jobs))
        if importance:
            sums = sums or ImportanceSums(fold.model)
            sums.add(fold, own_clusters, n_jobs)
    return Assessment(predictions, conformity, sums.importance() if sums else None)


def _folds(estimator: Any, table: SplitTable, draws_groups: bool, indexed: bool) -> Iterator[Fold]:
    every = np.arange(table.dataset.n_rows)
    rows = TrainingSet(table.dataset, groups=table.splits.groups if draws_groups else None)
    for train, test in table.splits.pairs or [(every, every)]:
        trainer = Trainer(rows.take(train), fit_settings(estimator))
        model = trainer.fit_model()
        if indexed:
            model = replace(model, quantiles=trainer.quantile_index(model))
        if table.splits.out_of_bag:
            yield out_of_bag_fold(model, trainer.dataset)
        else:
            yield held_out_fold(model, table.dataset, test)


def calibrate_intervals(estimator: Any, assessment: Assessment) -> None:
    """Calibrate a fitted estimator's intervals on the rows that scored it."""
    index = model_of(estimator).quantile_index()
    update_model(
        estimator, quantiles=conformal.calibrated(index, assessment.conformity, len(estimator))
    )


def score(estimator: Any, table: SplitTable, measure: Measure, found: list[Predictions]) -> float:
    """Return the mean over the splits of a scorer's score."""
    dataset, outputs = table.dataset, table.dataset.outputs
    found = [split for split in found if len(split.rows)]  # One tree may leave out no group.
    if measure.scoring == default_scoring(bool(outputs.classes)):
        losses = (squared_losses(outputs, dataset.targets[rows], means) for rows, means in found)
        return -mean_of_defined(own.mean() for own in losses)
    metric = as_metric(measure.scoring, estimator, outputs)
    return mean_of_defined(metric(dataset.y[rows, 0], means) for rows, means in found)


def score_baseline(estimator: Any, table: SplitTable, measure: Measure) -> float:
    """Score a constant guess, which also shows at once whether the scorer suits the task."""
    try:
        return score(estimator, table, measure, baseline_predictions(table.dataset, table.splits))
    except (ValueError, AttributeError, TypeError) as error:
        task = "classification" if table.dataset.outputs.classes else "regression"
        cause = "it needs probabilities" if isinstance(error, AttributeError) else error
        raise ValueError(
            f"--scoring {measure.scoring} does not suit this {task}: {cause}"
        ) from None


def baseline_name(table: SplitTable) -> str:
    return "the class shares" if table.dataset.outputs.classes else "the mean"


def metrics_of(table: SplitTable, found: list[Predictions] | None = None) -> dict[str, float]:
    """Return the task's usual metrics, of some predictions or else of the baseline."""
    found = found or baseline_predictions(table.dataset, table.splits)
    return usual_metrics(table.dataset.outputs, table.dataset.targets, found)


def say_verdict(printer: Printer, verdict: BaselineComparison) -> None:
    if verdict.has_lower_loss:
        return
    if verdict.ranks_classes:
        printer.say(
            "The model ranks the rows better than chance, but its probabilities do not clearly "
            "beat the baseline's."
        )
    else:
        printer.say("The model is no better than the baseline, allowing for chance.")


def show_importance(
    printer: Printer, found: Importance | None, problem: Problem, path: Path
) -> None:
    """Print it, and plot it beside the model's file."""
    picture = path.with_suffix(".importance.png")
    if found is None:
        picture.unlink(missing_ok=True)  # It would describe the model that was just replaced.
        return
    names, means, errors = found.top(COLUMNS_SHOWN)
    some = f", top {len(names)} of {len(found.mean)}" * (len(names) < len(found.mean))
    printer.say()
    printer.say(f"Importance ({found.meaning}){some}:")
    rows = zip(names, map(number, means), map(number, errors), strict=True)
    printer.table(["column", "importance", "standard error"], rows)
    with drawing(picture, importance_size(len(names)), f"What predicts {problem.target}") as axes:
        found.plot(axes)
    printer.say(f"Plot: {picture}")
