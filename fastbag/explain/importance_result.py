"""The result of measuring permutation importance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64

COLUMNS_SHOWN = 25


class _ImportanceFields(NamedTuple):
    mean: F64
    standard_error: F64


class Importance(_ImportanceFields):
    """The permutation importance of each input column, with its standard error.

    `permutation_importance` and `oob_permutation_importance` return it. It is a named tuple, and
    unpacks as `mean, standard_error`. A group of columns takes the place of its first column.

    Parameters
    ----------
    mean : ndarray of shape (n_columns,)
        The importance of each column.
    standard_error : ndarray of shape (n_columns,)
        The standard error of each importance.

    Attributes
    ----------
    mean : ndarray of shape (n_columns,)
        How much the forest's error increases when each column is shuffled. It is about zero for a
        column of noise, and can be negative.
    standard_error : ndarray of shape (n_columns,)
        The standard error of `mean` across rows, or across groups of related rows.
    names : sequence of str
        The names of the columns or groups. It is empty in older pickles.
    error : str
        The name of the error that was measured: "mean squared error" or "Brier score". It is
        "error" in older pickles.
    subject : str
        Whose error was measured: "the forest", "the model" with boosting, or "a tree" in older
        pickles.
    meaning : str
        A phrase that describes the importances.
    """

    __module__ = "fastbag"  # Pickles refer to the class by its public name.
    names: Sequence[str] = ()
    error = "error"
    subject = "a tree"

    @property
    def meaning(self) -> str:
        """A phrase that describes the importances, for a heading or the label of an axis.

        Returns
        -------
        str
            For example, "rise in the forest's Brier score when a column is shuffled".
        """
        return f"rise in {self.subject}'s {self.error} when a column is shuffled"

    def top(self, count: int) -> tuple[list[str], F64, F64]:
        """Return the most important columns, in descending order of importance.

        Parameters
        ----------
        count : int
            The maximum number of columns to return.

        Returns
        -------
        names : list of str
            Their names. Columns without names are called "x0", "x1" and so on.
        mean : ndarray of shape (len(names),)
            Their importances.
        standard_error : ndarray of shape (len(names),)
            The standard errors of those importances.
        """
        order = np.argsort(-self.mean, kind="stable")[:count]
        names = [self.names[column] if self.names else f"x{column}" for column in order]
        return names, self.mean[order], self.standard_error[order]

    def plot(self, ax: Any = None, *, top: int = COLUMNS_SHOWN) -> Any:
        """Draw a bar chart of the importances, with error bars of two standard errors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.
        top : int, default=25
            How many of the most important columns to show.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the chart.
        """
        from fastbag.plots.importance import plot_importance  # Matplotlib is slow to import.

        return plot_importance(ax, *self.top(top), self.meaning)
