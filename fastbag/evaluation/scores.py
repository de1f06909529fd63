"""A task's usual scores, under the names of scikit-learn's scorers, with their standard errors.

The standard errors come from the delta method. A row's *influence* is its weight times the
derivative of the score with respect to that weight. To first order, the error of a score is the sum
of the influences, so its variance is that of a sum over independent clusters of rows. For a mean
that gives the usual standard error, and for the ROC AUC that of DeLong and others (1988).
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.evaluation.comparisons import clustered_mean
from fastbag.evaluation.metrics import r_squared, squared_losses
from fastbag.evaluation.thresholds import ConfusionCurve, ratio
from fastbag.kernels.layout import F64, I64, Array

_SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # scikit-learn's log loss clips to this.


class Estimate(NamedTuple):
    """A score, which is NaN if it is undefined, and the influence of each row on it."""

    value: float
    influences: F64

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.influences * factor)

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the paired difference from another score on the same rows."""
        return Estimate(self.value - other.value, self.influences - other.influences)

    def standard_error(self, clusters: I64) -> float:
        """Return the cluster-robust standard error, or NaN for fewer than two clusters."""
        if not (math.isfinite(self.value) and np.isfinite(self.influences).all()):
            return math.nan
        sums = np.bincount(clusters, self.influences).astype(float)[np.bincount(clusters) > 0]
        return float(clustered_mean(sums[:, None], np.ones(len(sums)))[1][0]) * len(sums)


def mean_estimate(values: Array, weights: F64) -> Estimate:
    """Return a weighted mean. If no row has weight, it is 0, as an undefined precision is."""
    total = weights.sum() or np.inf
    mean = float((weights * values).sum() / total)
    return Estimate(mean, weights / total * (values - mean))


def usual_scores(
    outputs: Outputs,
    targets: F64,
    means: F64,
    weights: F64,
    *,
    thresholds: F64 | None = None,
    with_multiclass_auc: bool = True,
) -> dict[str, Estimate]:
    """Return the scores of (n_rows, n_values) predictions, for targets that may be -1 if unknown.

    `thresholds` gives each row its own. The AUC of many classes is optional, since it sorts the
    rows once for each class.
    """
    if not outputs.classes:
        with np.errstate(over="ignore", invalid="ignore"):  # Huge targets have an infinite error.
            return _regression_scores(targets, means, weights)
    predicted = outputs.with_integer_labels().predictions(means)
    if thresholds is not None:
        predicted = (means[:, 1] >= thresholds).astype(np.intp)
    truth = outputs.label_encoded(targets)
    is_right = (predicted == truth).reshape(len(targets), -1).all(axis=1)
    scores = {"accuracy": mean_estimate(is_right, weights)}
    brier_score = mean_estimate(-squared_losses(outputs, targets, means), weights)
    if outputs.n_outputs > 1:
        return scores | {"neg_brier_score": brier_score}
    classes = np.where(truth < 0, outputs.n_values, truth)  # Unknown labels form one more class.
    scores["balanced_accuracy"] = _macro_average(is_right, weights, classes)
    if outputs.is_binary:
        is_positive, is_flagged = truth == 1, predicted == 1
        curve = ConfusionCurve.of(is_positive, means[:, 1], weights)
        scores |= {
            "precision": mean_estimate(is_right, weights * is_flagged),
            "recall": mean_estimate(is_right, weights * is_positive),
            "f1": mean_estimate(is_right, weights * is_flagged + weights * is_positive),
            "roc_auc": _roc_auc(curve, is_positive, weights),
            "average_precision": _average_precision(curve, is_positive, weights),
        }
    else:
        scores["f1_macro"] = _macro_average(is_right, weights, classes, predicted)
        if with_multiclass_auc:
            scores["roc_auc_ovr"] = one_vs_rest_auc(truth, means, weights)
    of_truth = (means[np.arange(len(truth)), truth] * (truth >= 0)).clip(_SMALLEST_PROBABILITY)
    log_loss = mean_estimate(np.log(of_truth), weights)
    return scores | {"neg_brier_score": brier_score, "neg_log_loss": log_loss}


def mean_of_estimates(estimates: Iterable[Estimate], n_rows: int) -> Estimate:
    """Return the mean of those scores on the same rows that are defined."""
    total, influences, count = 0.0, np.zeros(n_rows), 0
    for estimate in estimates:
        if not math.isnan(estimate.value):
            total, count = total + estimate.value, count + 1
            influences += estimate.influences
    return Estimate(total / count, influences / count) if count else Estimate(math.nan, influences)


def one_vs_rest_auc(labels: I64, probabilities: F64, weights: F64) -> Estimate:
    """Return the mean ROC AUC of the known classes in `labels`, or NaN if there is only one."""

    def of_class(label: int) -> Estimate:
        curve = ConfusionCurve.of(labels == label, probabilities[:, label], weights)
        return _roc_auc(curve, labels == label, weights)

    return mean_of_estimates(map(of_class, np.unique(labels[labels >= 0])), len(labels))


def _regression_scores(targets: F64, means: F64, weights: F64) -> dict[str, Estimate]:
    """Score each output, and average. Each is scaled by a power of two, to be safe to square."""
    by_output = []
    for y, predictions in zip(targets.T, means.T, strict=True):
        scale = math.ldexp(1, math.frexp(np.abs(y).max())[1])
        scaled, errors = y / scale, (y - predictions) / scale
        squared = mean_estimate(errors**2, weights)
        variance = mean_estimate((scaled - np.average(scaled, weights=weights)) ** 2, weights)
        r2, root = r_squared(y, predictions, weights), math.sqrt(squared.value)
        of_r2 = ratio((1 - r2) * variance.influences - squared.influences, variance.value)
        of_root = ratio(squared.influences, 2 * root)
        by_output.append({
            "r2": Estimate(r2, of_r2),
            "neg_mean_squared_error": squared.times(scale).times(-scale),
            "neg_root_mean_squared_error": Estimate(root, of_root).times(-scale),
            "neg_mean_absolute_error": mean_estimate(np.abs(errors), weights).times(-scale),
        })  # fmt: skip
    return {
        name: mean_of_estimates((scores[name] for scores in by_output), len(targets))
        for name in by_output[0]
    }


def _macro_average(is_right: Array, weights: F64, *memberships: I64) -> Estimate:
    """Return the mean over the classes of the share of a class's members that are predicted right.

    With the true classes as `memberships`, that is the recall. If a row also counts as a member of
    its predicted class, it is F1.
    """
    classes, copies = np.concatenate(memberships), len(memberships)
    is_right, weights = np.tile(is_right, copies), np.tile(weights, copies)
    totals = np.bincount(classes, weights)
    by_class, n_classes = (
        ratio(np.bincount(classes, weights * is_right), totals),
        (totals > 0).sum(),
    )
    influences = ratio(weights * (is_right - by_class[classes]), totals[classes] * n_classes)
    return Estimate(float(by_class.sum() / n_classes), influences.reshape(copies, -1).sum(axis=0))


def _roc_auc(curve: ConfusionCurve, is_positive: Array, weights: F64) -> Estimate:
    """Return the share of pairs in which the positive outranks the negative. A tie counts half."""
    _, steps, true, false = curve
    if not (true[-1] and false[-1]):
        return Estimate(math.nan, np.zeros(len(steps)))
    negatives_below = 1 - (false[steps] + false[steps + 1]) / (2 * false[-1])
    positives_above = (true[steps] + true[steps + 1]) / (2 * true[-1])
    area, of_positives = mean_estimate(negatives_below, weights * is_positive)
    of_negatives = mean_estimate(positives_above, weights * ~is_positive).influences
    return Estimate(area, of_positives + of_negatives)


def _average_precision(curve: ConfusionCurve, is_positive: Array, weights: F64) -> Estimate:
    """Return the mean over the positives of the precision at each one's own probability.

    Besides any term of its own, a row changes the precision at every positive that is not above it.
    """
    _, steps, true, false = curve
    if not true[-1]:
        return Estimate(math.nan, np.zeros(len(steps)))
    flagged = true[1:] + false[1:]
    precisions, rates = ratio(true[1:], flagged), ratio(np.diff(true) / true[-1], flagged)
    gains, losses = (terms[::-1].cumsum()[::-1][steps] for terms in (rates, rates * precisions))
    mean, own_influences = mean_estimate(precisions[steps], weights * is_positive)
    return Estimate(mean, own_influences + weights * (is_positive * gains - losses))
