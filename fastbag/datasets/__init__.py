"""The two built-in problems. CREDITS.md, beside this file, credits the wine table."""

from pathlib import Path

import numpy as np

from fastbag.kernels.layout import F64

RED_WINE = Path(__file__).with_name("winequality-red.csv")


def load_red_wine() -> tuple[F64, F64]:
    """Return eleven measurements of 1,599 red wines, and each wine's quality."""
    table = np.loadtxt(RED_WINE, delimiter=";", skiprows=1)
    return table[:, :-1], table[:, -1]


def make_line(random: np.random.RandomState) -> tuple[F64, F64]:
    """Return 1,001 evenly spaced x from -0.5 to 0.5, and y = x plus noise of deviation 0.1."""
    x = np.arange(1001) / 1000 - 0.5
    return x[:, None], x + random.normal(scale=0.1, size=len(x))
