"""Evaluate one forest on a dataset's splits, and report how it compares with the baseline.

The baseline predicts a constant: the mean target, or the share of each class.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastbag.cli.printing import Printer
from fastbag.cli.validation import SplitDataset
from fastbag.estimators.base import Ensemble, model_of, update_model
from fastbag.estimators.fitting import BaggedEnsemble, fit_settings
from fastbag.estimators.metrics import score_baseline
from fastbag.evaluation import conformal
from fastbag.evaluation.baselines import baseline_predictions, compare_with_baseline
from fastbag.evaluation.metrics import Predictions, default_metrics
from fastbag.explain.importance import COLUMNS_SHOWN, Importance, ImportanceSums
from fastbag.plots.drawing import saved_figure
from fastbag.plots.importance import importance_size
from fastbag.text import TableColumn, format_numbers
from fastbag.training.folds import held_out_fold, out_of_bag_fold
from fastbag.training.trainer import Trainer


class Assessment(NamedTuple):
    """The results of cross-validating one forest. The lists have an entry for each split."""

    predictions: list[Predictions]
    conformity_scores: list[list[conformal.ConformityScores]]  # Empty without `intervals`.
    importance: Importance | None


def cross_validate(
    estimator: BaggedEnsemble,
    data: SplitDataset,
    *,
    draw_groups: bool = True,
    intervals: bool = False,
    importance: bool = False,
) -> Assessment:
    """Fit a forest on each split and predict its test rows, with one forest in memory at a time.

    `intervals` also computes the test rows' conformity scores, and `importance` the permutation
    importances. The estimator only supplies the hyperparameters, and is not fitted.
    """
    dataset, splits, n_jobs = data.dataset, data.splits, estimator.n_jobs
    training_set = data.training_set(draw_groups)
    train_rows = [train for train, _ in splits.pairs] or [np.arange(dataset.n_rows)]
    test_rows = splits.test_rows(dataset.n_rows)
    ends = np.cumsum([len(rows) for rows in test_rows])
    clusters_by_split = np.split(splits.clusters(test_rows), ends[:-1])
    predictions, conformity_scores, sums = [], [], None
    for train, test, clusters in zip(train_rows, test_rows, clusters_by_split, strict=True):
        trainer = Trainer(training_set.take(train), fit_settings(estimator))
        model = trainer.fit_model()
        if splits.out_of_bag:
            fold = out_of_bag_fold(model, trainer.dataset)
        else:
            fold = held_out_fold(model, dataset, test)
        predictions.append(Predictions.of(test, fold.means(n_jobs)))
        if intervals:
            index = trainer.quantile_index(model)
            conformity_scores.append(conformal.conformity_scores(fold, index, len(ends), n_jobs))
        if importance:
            sums = sums or ImportanceSums(model)
            sums.add(fold, clusters, n_jobs)
    return Assessment(predictions, conformity_scores, sums.importance() if sums else None)


def calibrate_intervals(estimator: Ensemble, assessment: Assessment) -> None:
    """Recalibrate a fitted estimator's intervals with the conformity scores of the test rows."""
    index = model_of(estimator).quantile_index()
    index = conformal.calibrate_intervals(index, assessment.conformity_scores, len(estimator))
    update_model(estimator, quantiles=index)


def baseline_score(estimator: Ensemble, data: SplitDataset, scoring: str) -> float:
    """Score the baseline. This needs no fit, so it finds an unsuitable scorer early."""
    try:
        return score_baseline(estimator, data.dataset, data.splits, scoring)
    except (ValueError, AttributeError, TypeError) as error:
        task = "classification" if data.dataset.outputs.classes else "regression"
        cause = "it needs probabilities" if isinstance(error, AttributeError) else error
        raise ValueError(f"--scoring {scoring} does not suit this {task}: {cause}") from None


def baseline_name(data: SplitDataset) -> str:
    return "the class shares" if data.dataset.outputs.classes else "the mean"


def task_metrics(data: SplitDataset, predictions: list[Predictions] | None) -> dict[str, float]:
    """Return the task's usual metrics by name, for some predictions or else for the baseline."""
    predictions = predictions or baseline_predictions(data.dataset, data.splits)
    return default_metrics(data.dataset.outputs, data.dataset.targets, predictions)


def report_baseline_test(
    printer: Printer, data: SplitDataset, predictions: list[Predictions]
) -> bool:
    """Return whether predictions beat the baseline in loss or in AUC. Say so if not in loss."""
    comparison = compare_with_baseline(data.dataset, data.splits, predictions)
    if not any(comparison):
        printer.line("The model is no better than the baseline, allowing for chance.")
    elif not comparison.has_lower_loss:
        printer.line(
            "The model ranks the rows better than chance, but its probabilities do not clearly "
            "beat the baseline's."
        )
    return any(comparison)


def report_importance(
    printer: Printer, importance: Importance | None, target: str, model_path: Path
) -> None:
    """Print the importances, if there are any, and plot them beside the model's file."""
    path = model_path.with_suffix(".importance.png")
    if importance is None:
        path.unlink(missing_ok=True)  # It would describe the model that was just replaced.
        return
    names, means, errors = importance.top(COLUMNS_SHOWN)
    title = "Permutation importance"
    if len(names) < len(importance.mean):
        title += f", for the top {len(names)} of {len(importance.mean):,} columns"
    error_cells = format_numbers(errors, like=means)
    columns = [
        TableColumn("column", names),
        TableColumn("importance", format_numbers(means), importance.meaning),
        TableColumn("standard error", error_cells, "an importance below twice this may be chance"),
    ]
    printer.table(title, columns)
    with saved_figure(path, importance_size(len(names)), f"What predicts {target}") as axes:
        importance.plot(axes)
    printer.line()
    printer.line(f"Plot: {path}")
