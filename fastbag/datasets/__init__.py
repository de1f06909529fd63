"""The two built-in regression data sets. CREDITS.md, beside this file, credits the wine data."""

from pathlib import Path

import numpy as np

from fastbag.kernels.layout import F64

RED_WINE = Path(__file__).with_name("winequality-red.csv")


def load_red_wine() -> tuple[F64, F64]:
    """Load the red wines of the Wine Quality data (Cortez et al., 2009).

    240 of the rows are duplicates of another, which flatters the score on any random split.

    Returns
    -------
    X : ndarray of shape (1599, 11)
        Physicochemical measurements of each wine.
    y : ndarray of shape (1599,)
        Each wine's quality score.
    """
    table = np.loadtxt(RED_WINE, delimiter=";", skiprows=1)
    return table[:, :-1], table[:, -1]


def make_line(random: np.random.RandomState) -> tuple[F64, F64]:
    """Generate noisy points on the line y = x.

    Parameters
    ----------
    random : numpy.random.RandomState
        The source of the noise.

    Returns
    -------
    X : ndarray of shape (1001, 1)
        Evenly spaced values from -0.5 to 0.5.
    y : ndarray of shape (1001,)
        The same values plus Gaussian noise with a standard deviation of 0.1.
    """
    x = np.arange(1001) / 1000 - 0.5
    return x[:, None], x + random.normal(scale=0.1, size=len(x))
