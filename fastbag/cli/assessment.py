"""Evaluate one forest on a dataset's splits, and report how it compares with the baseline.

The baseline predicts a constant: the mean target, or the share of each class.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastbag.cli.printing import Printer
from fastbag.cli.validation import SplitDataset
from fastbag.data.outputs import Outputs
from fastbag.estimators.base import Ensemble, model_of, update_model
from fastbag.estimators.fitting import BaggedEnsemble, fit_settings
from fastbag.estimators.metrics import score_baseline
from fastbag.evaluation import conformal
from fastbag.evaluation.baselines import baseline_predictions, compare_with_baseline
from fastbag.evaluation.metrics import Predictions
from fastbag.evaluation.validation_scores import mean_scores, with_validation_scores
from fastbag.explain.importance import ImportanceSums
from fastbag.explain.importance_result import Importance
from fastbag.plots.setting import Measure
from fastbag.training.folds import held_out_fold, out_of_bag_fold
from fastbag.training.trainer import Trainer

_LOW_RECALL = 0.2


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


def task_metrics(
    data: SplitDataset, predictions: list[Predictions] | None, threshold: float | None = None
) -> dict[str, float]:
    """Return the `headline` scores of some predictions, or else of the baseline."""
    predictions = predictions or baseline_predictions(data.dataset, data.splits)
    outputs = replace(data.dataset.outputs, threshold=threshold)
    return headline(outputs, mean_scores(outputs, data.dataset.targets, predictions))


def headline(outputs: Outputs, scores: dict[str, float]) -> dict[str, float]:
    """Return the few scores that the training commands print, by their printed names."""
    names = {"R²": "r2", "mean squared error": "neg_mean_squared_error"}
    if outputs.classes:
        auc = "roc_auc" if outputs.is_binary else "roc_auc_ovr"
        names = {"Brier score": "neg_brier_score", "AUC": auc, "accuracy": "accuracy"}
    return {shown: Measure(name).shown(scores.get(name, np.nan)) for shown, name in names.items()}


def record_scores(
    estimator: Ensemble, data: SplitDataset, predictions: list[Predictions], threshold: Any = None
) -> None:
    """Store the scores in a fitted estimator, after choosing its threshold if that is a name."""
    model = with_validation_scores(
        replace(model_of(estimator), validation=None), data.dataset, data.splits, predictions,
        threshold=threshold, with_multiclass_auc=True,
    )  # fmt: skip
    if isinstance(threshold, str):
        estimator.set_params(threshold=threshold)
    update_model(estimator, outputs=model.outputs, validation=model.validation)


def report_baseline_test(
    printer: Printer, data: SplitDataset, predictions: list[Predictions]
) -> bool:
    """Return whether predictions beat the baseline in loss or in AUC. Say so if not in loss."""
    comparison = compare_with_baseline(data.dataset, data.splits, predictions)
    if warning := comparison.warning():
        printer.line(warning)
    return any(comparison)


def report_threshold(printer: Printer, estimator: Ensemble) -> None:
    """Print how a model of two classes labels rows, if it has a threshold or may need one."""
    model = model_of(estimator)
    scores, threshold = model.validation.scores if model.validation else {}, model.outputs.threshold
    if "recall" not in scores:
        return
    label = model.outputs.classes[0][1]
    figures = ", ".join(f"{name} {scores[name]:.3f}" for name in ("precision", "recall", "f1"))
    if threshold is not None:
        how = f", which is best by {name}" if isinstance(name := estimator.threshold, str) else ""
        printer.line(
            f'It predicts "{label}" from a probability of {threshold:.4g}{how}: {figures}.'
        )
    elif scores["recall"] < _LOW_RECALL:
        printer.line(f'It seldom predicts "{label}": {figures}. See --threshold.')
