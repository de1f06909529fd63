"""Choose the pairs of correlated columns whose differences become features.

Where two columns are correlated, the rows lie along a diagonal. What sets the rows apart is often
their distance from it, which splits on single columns can only approximate by many steps. The
targets play no part in the choice, so it leaks nothing into out-of-bag scores.
"""

from collections.abc import Collection

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from fastbag.data.arrays import as_matrix
from fastbag.data.columns.column import NUMBER
from fastbag.data.derived import ColumnDifference
from fastbag.data.features import take_encoded_rows
from fastbag.kernels.layout import F64
from fastbag.training.training_set import TrainingSet

# These were chosen on benchmarks/tuning.py.
MAX_COLUMNS = 256  # Later columns are not compared.
_MAX_ROWS, _MAX_PAIRS = 2048, 64
_MIN_DISTINCT_VALUES = 11
_MIN_CORRELATION, _MAX_CORRELATION = 0.3, 1 - 1e-9  # The difference of copies is only rounding.
_TAIL = 0.01  # This share of a column's values is winsorised at each end.


def choose_differences(rows: TrainingSet, constrained: Collection[int]) -> list[ColumnDifference]:
    """Return at most as many differences as there are numeric columns.

    The pairs of a maximum spanning tree of the absolute correlations come first, so that each
    column meets its closest partner. The strongest other pairs follow. Both columns of a pair are
    brought to the same standard deviation.
    """
    schema, weighted = rows.dataset.schema, rows.weighted_rows
    positions = range(min(schema.n_columns, MAX_COLUMNS))
    excluded = {*constrained, *schema.categorical}
    numeric = [at for at in positions if schema.column(at).kind == NUMBER and at not in excluded]
    sample = take_encoded_rows(rows.dataset.X, weighted[:: len(weighted) // _MAX_ROWS + 1])
    cells = as_matrix(sample[:, : len(positions)])
    standardised = {at: found for at in numeric if (found := _standardise(cells[:, at]))}
    if len(standardised) < 2:
        return []
    columns, z = list(standardised), np.array([z for z, _ in standardised.values()])
    deviations = [deviation for _, deviation in standardised.values()]
    correlations = np.triu(np.einsum("ir,jr->ij", z, z) / z.shape[1], 1)
    strengths = np.abs(correlations)
    strengths[(strengths < _MIN_CORRELATION) | (strengths > _MAX_CORRELATION)] = 0
    priorities = strengths + (minimum_spanning_tree(-strengths).toarray() != 0)
    n_pairs = min(len(columns), np.count_nonzero(strengths), _MAX_PAIRS)
    differences = []
    for index in np.sort(np.argsort(-priorities, axis=None, kind="stable")[:n_pairs]).tolist():
        i, j = divmod(index, len(columns))
        # Three digits are enough, and let the feature's name state it exactly.
        factor = float(f"{np.sign(correlations[i, j]).item() * deviations[i] / deviations[j]:.3g}")
        if 0 < abs(factor) < np.inf:
            differences.append(ColumnDifference(columns[i], columns[j], factor))
    return differences


def _standardise(column: F64) -> tuple[F64, float] | None:
    """Return a winsorised column's z-scores and its deviation, or None if it has few values.

    A missing value gets a score of 0.
    """
    present = np.sort(column[np.isfinite(column)]).astype(np.float64)
    if np.count_nonzero(present[1:] > present[:-1]) + 1 < _MIN_DISTINCT_VALUES:
        return None
    n_clipped = int(_TAIL * len(present))
    lowest, highest = float(present[n_clipped]), float(present[-1 - n_clipped])
    if not 0 < (width := highest - lowest) < np.inf:
        return None
    fractions = (np.clip(column.astype(np.float64), lowest, highest) - lowest) / width
    is_present = ~np.isnan(fractions)
    mean, deviation = fractions[is_present].mean(), float(fractions[is_present].std())
    z = np.where(is_present, fractions - mean, 0) / deviation
    return (z, deviation * width) if deviation * width > 0 else None
