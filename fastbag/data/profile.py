"""What the training rows' columns were like, as far as reading and checking new rows needs."""

from dataclasses import dataclass

import numpy as np

from fastbag.data.columns.percentages import are_points
from fastbag.kernels.layout import F64, Array

_SAMPLE_ROWS = 256
FEWEST_REPORTED = 5  # Cells. A few records may well lack a value or bring a new level.


@dataclass(frozen=True, eq=False)
class Profile:
    missing: F64  # By column: the share of new rows that can be expected to count as missing.
    in_points: Array  # By column: whether its plain numbers are such that 45% is 45.

    @classmethod
    def of(cls, matrix: Array) -> "Profile":
        sample = sample_of(matrix)
        return cls(np.isnan(sample).mean(axis=0), are_points(sample))


def sample_of(matrix: Array) -> Array:
    """Return rows from all over a matrix, by a step that no short cycle of rows shares."""
    if len(matrix) <= _SAMPLE_ROWS:
        return matrix
    golden_ratio = (1 + 5**0.5) / 2
    return matrix[(np.arange(_SAMPLE_ROWS) * golden_ratio % 1 * len(matrix)).astype(np.intp)]


def newly_missing(shares: F64, n_rows: int, expected: F64 | None) -> list[int]:
    """Return the columns in which most cells count as missing, beyond the expected share."""
    excess = shares if expected is None else shares - expected
    return np.flatnonzero((excess > 1 / 2) & (shares * n_rows >= FEWEST_REPORTED)).tolist()


def describe_new_levels(name: object, examples: list[str], known: str) -> str:
    some = ", ".join(f'"{level}"' for level in examples)
    return (
        f'Most cells of column "{name}" are new levels, such as {some}, and count as missing. '
        f'At fit it held levels such as "{known}".'
    )


def describe_gaps(name: object, share: float, expected: float) -> str:
    return (
        f'{share:.0%} of the cells of column "{name}" are missing, against {expected:.0%} at fit.'
    )
