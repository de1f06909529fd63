"""Fit the linear term from which a member's boosting starts, by ridge regression.

Trees need many small steps to follow a straight line, and a line costs only one number. All
products use `einsum`, since BLAS would start threads of its own, and round differently with them.
"""

import numpy as np

from fastbag.kernels.layout import F64, I64
from fastbag.model.linear_term import LinearTerm

_MAX_FEATURES = 96  # The time grows with their square. Below 100, LAPACK also stays on one thread.
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # Beside the unit variances of the features.


def fit_ridge(columns: F64, candidates: I64, targets: F64, weights: F64) -> LinearTerm:
    """Return the ridge regression whose penalty is best by generalised cross-validation (GCV).

    `columns` is (n_features, n_rows), `targets` is (n_values, n_rows), and rows of weight zero are
    ignored. Of the features in `candidates`, it uses those that are most correlated with the
    targets. The result is a constant if GCV prefers that (Golub, Heath and Wahba, 1979).
    """
    rows = np.flatnonzero(weights)
    weights, targets = weights[rows] / weights[rows].sum(), targets[:, rows]
    constant = LinearTerm.constant(np.einsum("vr,r->v", targets, weights))
    centred = targets - constant.intercepts[:, None]
    weighted, found = centred * weights, []
    for feature in candidates.tolist():
        if (standardised := _standardise(columns[feature, rows], weights)) is not None:
            statistics, z = standardised
            strength = np.square(np.einsum("vr,r->v", weighted, z)).sum()
            found.append((strength, feature, statistics))
    found = sorted(found, reverse=True)[:_MAX_FEATURES]
    if not found:
        return constant
    features = np.array([feature for _, feature, _ in found])
    lowest, highest, means, deviations = np.array([stats for _, _, stats in found]).T.copy()
    term = constant._replace(
        features=features, lowest=lowest, highest=highest, means=means, deviations=deviations
    )
    z = np.ascontiguousarray(term.standardise(columns[features][:, rows].T).T)
    gram, products = np.einsum("ir,jr->ij", z * weights, z), np.einsum("ir,vr->iv", z, weighted)
    variance, n_rows = (centred * weighted).sum(), 1 / np.square(weights).sum()
    best, lowest_error = constant, _generalised_error(variance, 1, n_rows)
    for penalty in _PENALTIES:
        inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
        coefficients = np.einsum("ij,jv->iv", inverse, products)
        gain = (coefficients * (products + penalty * coefficients)).sum()
        n_parameters = 1 + len(gram) - penalty * inverse.trace()
        if (error := _generalised_error(variance - gain, n_parameters, n_rows)) < lowest_error:
            sizes = (coefficients * products).sum(axis=1).clip(0)  # The measure of Pratt (1987).
            root_gains = np.sqrt(max(gain, 0) / len(targets) * sizes / (sizes.sum() or 1.0))
            best = term._replace(coefficients=coefficients, root_gains=root_gains)
            lowest_error = error
    return best


def _standardise(values: F64, weights: F64) -> tuple[tuple[float, ...], F64] | None:
    """Return a feature's range, mean and deviation, and its z. Return None if it has no use."""
    lowest, highest = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if not 0 < (width := highest - lowest) < np.inf:
        return None
    fractions, is_missing = (values - lowest) / width, np.isnan(values)  # Safe to square.
    fractions[is_missing] = 0
    mean = float((fractions * weights).sum() / weights[~is_missing].sum())
    fractions[is_missing] = mean
    deviation = float(np.sqrt((np.square(fractions - mean) * weights).sum()))
    if not deviation * width > 0:
        return None
    statistics = lowest, highest, lowest + mean * width, deviation * width
    return statistics, (fractions - mean) / deviation


def _generalised_error(error: float, n_parameters: float, n_rows: float) -> float:
    """Return the GCV estimate of the error on new rows, from the error on the training rows."""
    return error / (1 - n_parameters / n_rows) ** 2 if 2 * n_parameters < n_rows else np.inf
