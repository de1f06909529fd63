"""Predict new rows, gather their figures into a `Report`, and put the conclusions into words."""

import math
from dataclasses import replace

import numpy as np

from fastbag.data.arrays import slices
from fastbag.data.features import take_encoded_rows
from fastbag.data.outputs import Outputs
from fastbag.data.schema import NewLevels
from fastbag.evaluation import diagnostics
from fastbag.evaluation.baselines import judge_against_baseline
from fastbag.evaluation.claims import check_claims, is_coverage_short
from fastbag.evaluation.comparisons import Difference
from fastbag.evaluation.drift import find_drift
from fastbag.evaluation.metrics import Predictions, confusion_matrix
from fastbag.evaluation.new_rows import TRAINING_ROWS, NewRows
from fastbag.evaluation.scores import Estimate, mean_estimate, usual_scores
from fastbag.kernels.layout import F64
from fastbag.model.fitted import FittedModel
from fastbag.model.intervals import check_coverage
from fastbag.parallel.progress import Progress
from fastbag.reports.report import Report
from fastbag.reports.tables import describe_score
from fastbag.text import counted, format_share, quoted

COVERAGE = 0.9
_ROWS_PER_BATCH = 1 << 16
_MAX_CLASSES_IN_MATRIX, _MAX_CLASSES_PLOTTED, _MAX_OUTPUTS_PLOTTED = 100, 8, 4
_FEW_ROWS = 20  # With fewer rows of a class, the delta method understates a standard error.


def evaluate(
    model: FittedModel,
    rows: NewRows,
    new_levels: dict[int, NewLevels],
    n_jobs: int | None,
    progress: Progress,
    *,
    sample_weights: F64 | None = None,
    coverage: float = COVERAGE,
) -> Report:
    """Return the report on some rows, whose weights must be positive."""
    outputs, targets, clusters = model.outputs, rows.targets, rows.clusters
    weights = np.ones(len(targets)) if sample_weights is None else sample_weights
    no_intervals = _why_no_intervals(model, rows, coverage)
    has_intervals = model.quantiles is not None and not no_intervals
    means, bounds = _predict(model, rows, coverage if has_intervals else None, n_jobs, progress)
    scores = usual_scores(outputs, targets, means, weights)
    baseline = _baseline_scores(model, targets, weights)
    loss = "neg_brier_score" if outputs.classes else "neg_mean_squared_error"
    gain = scores[loss].minus(baseline[loss])
    area = scores.get("roc_auc", scores.get("roc_auc_ovr"))
    comparison = judge_against_baseline(
        Difference(gain.value, gain.standard_error(clusters)),
        area.value if area else math.nan, targets[:, 0], clusters,
    )  # fmt: skip
    drift = find_drift(model, rows.X, new_levels)
    report = Report(
        n_rows=len(targets),
        metrics={name: score.value for name, score in scores.items()},
        standard_errors={name: score.standard_error(clusters) for name, score in scores.items()},
        baseline={name: score.value for name, score in baseline.items()},
        baseline_of="the training rows" if model.summary else "these rows",
        better_than_baseline=any(comparison),
        claimed=dict(model.validation.scores) if model.validation else {},
        claimed_on=model.validation.method if model.validation else None,
        new_levels=drift.new_levels,
        out_of_range=drift.out_of_range,
        threshold=outputs.threshold,
    )
    _judge_claims(report, model, rows, is_weighted=sample_weights is not None)
    report.notes += filter(None, [comparison.warning(), no_intervals])
    if bounds is not None:
        _add_interval(report, model, rows, weights, bounds, coverage)
    if not outputs.classes:
        names = list(outputs.explained().values())[:_MAX_OUTPUTS_PLOTTED]
        for name, y, predictions in zip(names, targets.T, means.T, strict=False):
            points = diagnostics.residual_points(y, predictions, weights, clusters)
            report.curves[outputs.describe_value(name)] = points
    else:
        _add_classes(report, outputs, rows, means, weights)
    report.notes += drift.notes
    if rows.in_time:
        report.notes.append("The rows are in time order, so the standard errors compare periods.")
    return report


def _why_no_intervals(model: FittedModel, rows: NewRows, coverage: float) -> str:
    """Return a note if the model's intervals had too few rows to calibrate this coverage."""
    check_coverage(coverage)
    try:
        if model.quantiles is not None:
            model.predict_interval(take_encoded_rows(rows.X, np.arange(1)), coverage, 1)
    except ValueError as error:
        return f"The intervals are not checked. {error}"
    return ""


def _predict(
    model: FittedModel,
    rows: NewRows,
    coverage: float | None,
    n_jobs: int | None,
    progress: Progress,
) -> tuple[F64, F64 | None]:
    """Return the predictions, and the (2, n_rows, n_outputs) bounds for any `coverage`."""
    n_rows = len(rows.targets)
    means = np.empty((n_rows, model.outputs.n_values))
    bounds = None if coverage is None else np.empty((2, *means.shape))
    for batch in slices(n_rows, _ROWS_PER_BATCH):
        X = take_encoded_rows(rows.X, np.arange(batch.start, batch.stop))
        means[batch] = model.means(X, n_jobs)
        if bounds is not None and coverage is not None:
            interval = model.predict_interval(X, coverage, n_jobs)
            bounds[:, batch] = np.reshape(interval, (2, X.shape[0], -1))
        progress(X.shape[0])
    return means, bounds


def _baseline_scores(model: FittedModel, targets: F64, weights: F64) -> dict[str, Estimate]:
    """Score the training rows' mean. A model of an earlier release lacks it, so take the rows'."""
    outputs = replace(model.outputs, threshold=None)
    constant = model.summary.target_means if model.summary else outputs.mean_of(targets)
    means = np.broadcast_to(constant, (len(targets), len(constant)))
    return usual_scores(outputs, targets, means, weights)


def _judge_claims(report: Report, model: FittedModel, rows: NewRows, is_weighted: bool) -> None:
    if rows.are_training_rows:
        report.notes.append(f"{TRAINING_ROWS}, so the scores say little about new rows.")
        return
    if not (model.validation and model.validation.scores):
        report.notes.append(
            "The fit estimated no scores to compare with. oob_score=True does that."
        )
        return
    if is_weighted:
        report.notes.append("The claimed scores have no weights, so they are not put to the test.")
        return
    if not np.ptp(rows.clusters):
        report.notes.append(
            "One row or group has no standard errors, so it cannot test the claims."
        )
        return
    size_ratio = len(rows.targets) / len(model.weighted_rows())
    check = check_claims(model.validation, report.metrics, report.standard_errors, size_ratio)
    gaps = " and ".join(
        describe_score(name, report.metrics[name], report.claimed[name])
        for name in check.worse or check.far_better
    )
    report.worse_than_claimed = bool(check.worse)
    if check.worse:
        report.notes.append(
            f"These rows score clearly worse than the model claimed at fit: {gaps}."
        )
    elif check.far_better:
        cause = "It may have been fitted on some of them"
        if rows.in_time:
            cause = "This period may be easier"
        report.notes.append(
            f"These rows score far better than the model claimed at fit: {gaps}. {cause}."
        )
    else:
        report.notes.append("These rows bear out what the model claimed at fit, within chance.")


def _add_interval(
    report: Report, model: FittedModel, rows: NewRows, weights: F64, bounds: F64, nominal: float
) -> None:
    lower, upper = bounds
    covered = mean_estimate(((lower <= rows.targets) & (rows.targets <= upper)).mean(1), weights)
    error = covered.standard_error(rows.clusters)
    width = mean_estimate((upper - lower).mean(axis=1), weights).value
    figures = float(nominal), covered.value, error, width
    report.interval = dict(
        zip(("nominal", "coverage", "standard_error", "width"), figures, strict=True)
    )
    sizes = len(weights), model.n_sampling_units
    if is_coverage_short(nominal, covered.value, error, sizes):
        report.notes.append(
            f"The {100 * nominal:g}% intervals cover clearly too few of these rows: "
            f"{format_share(covered.value)}."
        )


def _add_classes(report: Report, outputs: Outputs, rows: NewRows, means: F64, weights: F64) -> None:
    targets, explained = rows.targets, outputs.explained()
    counts = np.bincount(targets[targets >= 0].astype(np.intp), minlength=outputs.n_values)
    commonest = sorted(explained, key=lambda value: -counts[value])[:_MAX_CLASSES_PLOTTED]
    for value in sorted(commonest):
        is_positive = (targets == value).any(axis=1)
        points = diagnostics.class_points(is_positive, means[:, value], weights, rows.clusters)
        report.curves[explained[value]] = points
    if rows.unknown_labels:
        n_unknown = counted(int((targets < 0).any(axis=1).sum()), "row")
        report.notes.append(
            f"The model does not know the label of {n_unknown}, such as "
            f"{quoted(rows.unknown_labels)}. Those count as errors."
        )
    if outputs.n_outputs > 1:
        return
    report.classes = outputs.class_labels()
    if outputs.n_values <= _MAX_CLASSES_IN_MATRIX:
        predictions = [Predictions(np.arange(len(targets)), means)]
        report.confusion_matrix = confusion_matrix(outputs, targets, predictions).tolist()
    if outputs.is_binary:
        is_positive = targets[:, 0] == 1
        own = outputs.threshold
        report.thresholds = diagnostics.threshold_table(is_positive, means[:, 1], weights, own)
        if counts[1] and not report.metrics["recall"]:
            report.notes.append(
                f'The model finds no row of the class "{report.classes[1]}". Give it a lower '
                "threshold."
            )
    if counts.min() < _FEW_ROWS:
        label, n_rarest = report.classes[counts.argmin()], counted(int(counts.min()), "row")
        report.notes.append(
            f'The class "{label}" has {n_rarest} here, so the scores that depend on it are less '
            "certain than their standard errors say."
        )
