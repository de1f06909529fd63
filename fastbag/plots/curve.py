"""What the pictures of a sweep are drawn from."""

from dataclasses import dataclass
from typing import Any

from fastbag.kernels.layout import F64, I64


@dataclass(frozen=True)
class Measure:
    """A scorer as people read it: scikit-learn's negated errors are shown as errors."""

    scoring: str

    @property
    def is_error(self) -> bool:
        return self.scoring.startswith("neg_")

    @property
    def name(self) -> str:
        return "R²" if self.scoring == "r2" else self.scoring.removeprefix("neg_").replace("_", " ")

    def shown(self, score: Any) -> Any:
        return 0 - score if self.is_error else score


@dataclass(frozen=True)
class Curve:
    params: dict[str, Any]
    label: str
    trees: I64
    values: F64
    best: int  # An index into the two above.
    spread: float
    rank: int
    floor: float
    trees_to_floor: float
