"""The points of the usual diagnostic plots, and the table of thresholds, as plain values."""

from typing import Any

import numpy as np

from fastbag.evaluation.scores import mean_estimate
from fastbag.evaluation.thresholds import ConfusionCurve, ratio
from fastbag.kernels.layout import F64, I64, Array

Points = dict[str, Any]

_N_BINS, _MIN_ROWS_PER_BIN = 10, 20
_MAX_POINTS, _MAX_RESIDUALS = 400, 4000
_ROUND_THRESHOLDS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *np.arange(1, 10) / 10])
_LOWEST_THRESHOLD = 0.2  # As a fraction of the share of positives.


def residual_points(y: F64, predictions: F64, weights: F64, clusters: I64) -> Points:
    """Return a sample of the residuals, and the mean of all in each tenth of the predictions."""
    order = np.random.default_rng(0).permutation(len(y))[:_MAX_RESIDUALS]
    _, steps, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    bins = _bins(counts / len(y), len(y))[steps]
    means = _binned_means(bins, predictions, y - predictions, weights, clusters)
    return {"predicted": predictions[order], "residuals": (y - predictions)[order], "bins": means}


def class_points(is_positive: Array, probabilities: F64, weights: F64, clusters: I64) -> Points:
    """Return one class's calibration curve, and its precision, recall and F1 at many thresholds.

    With equal numbers of rows, all the bins of a rare class would lie near zero. So the bins divide
    the rows and the expected positives in equal parts together.
    """
    curve = ConfusionCurve.of(is_positive, probabilities, weights)
    totals = np.diff(curve.true_positives + curve.false_positives)
    expected = totals * curve.probabilities
    bins = _bins(totals / totals.sum() + ratio(expected, expected.sum()), len(weights))[curve.steps]
    by_recall = np.linspace(0, curve.true_positives[-1], _MAX_POINTS)
    by_threshold = curve.index_of(np.linspace(0, curve.probabilities[0], _MAX_POINTS))
    kept = np.union1d(np.searchsorted(curve.true_positives, by_recall), by_threshold)
    kept = kept[kept > 0]
    return {
        "share": float(curve.true_positives[-1] / totals.sum()),
        "bins": _binned_means(bins, probabilities, is_positive, weights, clusters),
        "thresholds": curve.probabilities[kept - 1],
        **{name: curve.scores(name)[kept] for name in ("precision", "recall", "f1")},
    }


def threshold_table(
    is_positive: Array, probabilities: F64, weights: F64, own: float | None
) -> list[dict[str, float]]:
    """Return a record for the model's `own` threshold, and for round ones that flag some row."""
    curve, share = ConfusionCurve.of(is_positive, probabilities, weights), is_positive.mean()
    lowest, highest = _LOWEST_THRESHOLD * share, probabilities.max()
    is_useful = (lowest <= _ROUND_THRESHOLDS) & (highest >= _ROUND_THRESHOLDS)
    thresholds = np.union1d(_ROUND_THRESHOLDS[is_useful], [] if own is None else [own])
    true, false, at = curve.true_positives, curve.false_positives, curve.index_of(thresholds)
    columns = {
        "threshold": thresholds,
        "flagged": (true + false)[at] / weights.sum(),
        **{name: curve.scores(name)[at] for name in ("precision", "recall", "f1")},
        "false_positive_rate": ratio(false, false[-1])[at],
    }
    return [
        dict(zip(columns, row, strict=True)) for row in np.array([*columns.values()]).T.tolist()
    ]


def _bins(sizes: F64, n_rows: int) -> I64:
    """Divide consecutive items into bins of about equal total size."""
    n_bins = np.clip(n_rows // _MIN_ROWS_PER_BIN, 1, _N_BINS)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.asarray((middles * n_bins).astype(np.int64))


def _binned_means(bins: I64, x: F64, y: Array, weights: F64, clusters: I64) -> F64:
    """Return three rows: the mean x of each bin, its mean y, and the standard error of that."""
    points = []
    for rows in (np.flatnonzero(bins == number) for number in np.unique(bins)):
        of_x, of_y = (mean_estimate(values[rows], weights[rows]) for values in (x, y))
        points.append((of_x.value, of_y.value, of_y.standard_error(clusters[rows])))
    return np.array(sorted(points)).T
