"""Compare a model's scores on new rows with those that it estimated at fit."""

import math
from typing import NamedTuple

from fastbag.model.fit_records import ValidationScores

_STANDARD_ERRORS = 3  # Two scores are tested, and their errors are skewed, so 2 would be too few.
# A few outliers can hide a rise in the squared error, and a rarer class one in the Brier score.
_TESTED = (
    "neg_mean_squared_error", "neg_mean_absolute_error", "neg_brier_score", "roc_auc", "roc_auc_ovr"
)  # fmt: skip
_FAR_LOWER = 2 / 3  # Out-of-bag errors are somewhat too high, so a smaller gap is no surprise.


class ClaimCheck(NamedTuple):
    """The names of the scores that are clearly worse than claimed, and of errors far lower."""

    worse: list[str]
    far_better: list[str]


def check_claims(
    claimed: ValidationScores, scores: dict[str, float], errors: dict[str, float], size_ratio: float
) -> ClaimCheck:
    """Test the differences, allowing for the standard errors of both sides.

    `size_ratio` is the number of new rows over that of the training rows. It gives a standard error
    to a claim that has none. Models of earlier releases may claim only their accuracy.
    """
    found = ClaimCheck([], [])
    for name in [name for name in _TESTED if name in claimed.scores] or ["accuracy"]:
        if name in scores and name in claimed.scores:
            claim, score = claimed.scores[name], scores[name]
            of_claim = claimed.standard_errors.get(name, errors[name] * math.sqrt(size_ratio))
            # The claim's error is larger on fewer rows, which matters if those show no spread.
            of_score = max(errors[name], of_claim / math.sqrt(size_ratio))
            margin = _STANDARD_ERRORS * math.hypot(of_score, of_claim)
            if claim - score > margin:
                found.worse.append(name)
            elif score - claim > margin and name.startswith("neg_") and score > _FAR_LOWER * claim:
                found.far_better.append(name)
    return found


def is_coverage_short(
    nominal: float, observed: float, error: float, sizes: tuple[int, int]
) -> bool:
    """Return whether the coverage is clearly too low. `sizes` count the new and training rows."""
    on_new, at_fit = (math.sqrt(nominal * (1 - nominal) / size) for size in sizes)
    return nominal - observed > _STANDARD_ERRORS * math.hypot(max(on_new, error), at_fit)
