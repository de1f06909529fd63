"""Detect selection bias in out-of-bag results.

A row is scored out of bag only if some member left it out. When bags are drawn with weights, a row
whose expected count in a bag is r is left out with a probability of about exp(-r), so heavy rows
are in nearly every bag. A score from the remaining rows looks fine, but is wrong.

The rows are therefore divided into *categories*, once by weight and once by class. If a share p of
all rows has been out of bag, a category of n rows is *under-represented* if fewer than

    0.9 * n * p - 3 * sqrt(n * p * (1 - p))

of its rows have. That is 90% of the expected number, less three binomial standard deviations.
"""

from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel

_MIN_RELATIVE_SHARE = 0.9
_STANDARD_DEVIATIONS = 3
# Unscored heavy rows change a score little, unless they have these shares of the rows and draws.
_MIN_SHARE_OF_ROWS, _MIN_SHARE_OF_DRAWS = 0.01, 0.2
_OVERSAMPLED = 1.1  # A class is oversampled if its rows are drawn this many times the mean rate.
_MEMBERS_PER_BATCH = 16


class OutOfBagBias(NamedTuple):
    """Whether the out-of-bag rows are biased. Item t of each field is for the first t + 1 members.

    Attributes
    ----------
    is_skewed
        Heavy rows, or the rows of an oversampled class, are under-represented.
    lacks_class
        Some class has no out-of-bag row at all.
    classes
        The labels of the classes that are under-represented or absent. The list ends at the
        number of members after which nothing changes.
    """

    is_skewed: Array
    lacks_class: Array
    classes: list[list[Any]]

    @property
    def is_biased(self) -> Array:
        """Whether either problem occurs, for each number of members."""
        return self.is_skewed | self.lacks_class

    def explain(self, n_members: int) -> str:
        """Return the end of a message that explains the bias of this many members, and its cure."""
        if labels := self.classes[min(n_members, len(self.classes)) - 1]:
            return (
                f"too few rows of these classes were ever out of bag: {labels}. Use "
                'stratify="balanced" in place of class weights, more trees, or cross-validation.'
            )
        return (
            "too few of the heavy rows were ever out of bag. Use more trees, a smaller "
            "max_samples, or cross-validation."
        )


def measure_bias(model: FittedModel, targets: F64, rows: I64) -> OutOfBagBias:
    """Return the bias among the training rows `rows`. `targets` are those of all training rows.

    By weight, category k has the rows that are drawn between 2**k and 2**(k + 1) times as often as
    the mean row, and category 0 also has all lighter rows. An under-represented class only counts
    if the draw oversamples it. Otherwise its low share is chance, which biases nothing.
    """
    n_members = len(model.members)
    first = _first_left_out(model, rows)
    n_steps = int(first[first < n_members].max(initial=0)) + 1  # Later members add no new row.
    share = np.cumsum(np.bincount(first, minlength=n_steps)[:n_steps])[:, None] / len(rows)

    def count_scored(categories: I64, n_categories: int) -> tuple[Array, Array, Array]:
        """Count the out-of-bag rows of each category, from an (n_rows, n_outputs) array of them.

        The results are the (n_steps, n_categories) counts, whether each count is too low, and
        the size of each category.
        """
        new = np.zeros((n_steps + 1, n_categories))
        np.add.at(new, (np.minimum(first, n_steps)[:, None], categories), 1)
        sizes, counts = new.sum(axis=0), np.cumsum(new[:-1], axis=0)
        allowance = _STANDARD_DEVIATIONS * np.sqrt(sizes * share * (1 - share))
        return counts, counts < _MIN_RELATIVE_SHARE * share * sizes - allowance, sizes

    is_skewed, lacks_class = np.zeros((2, n_steps), bool)
    classes: list[list[Any]] = [[]] * n_steps
    rates = model.row_bags.parts[-1][1].expected_counts()
    if rates is not None:
        rates = rates[rows] / rates[rows].mean()
        by_weight = np.log2(np.maximum(rates, 1)).astype(np.int64)[:, None]
        counts, too_few, sizes = count_scored(by_weight, int(by_weight.max()) + 1)
        unscored = (sizes - counts) * too_few / len(rows)
        of_draws = (unscored * _mean_rates(by_weight, rates, sizes)).sum(axis=1)
        is_skewed = (unscored.sum(axis=1) >= _MIN_SHARE_OF_ROWS) & (of_draws >= _MIN_SHARE_OF_DRAWS)
    if model.outputs.classes:
        by_class, labels = targets[rows].astype(np.int64), model.outputs.class_labels()
        counts, too_few, sizes = count_scored(by_class, model.outputs.n_values)
        too_few &= rates is not None and _mean_rates(by_class, rates, sizes) > _OVERSAMPLED
        is_absent = (counts == 0) & (sizes > 0)
        is_skewed, lacks_class = is_skewed | too_few.any(axis=1), is_absent.any(axis=1)
        classes = [[labels[k] for k in np.flatnonzero(mask)] for mask in too_few | is_absent]
    steps = np.minimum(np.arange(n_members), n_steps - 1)
    return OutOfBagBias(is_skewed[steps], lacks_class[steps], classes)


def _mean_rates(categories: I64, rates: F64, sizes: Array) -> F64:
    """Return the mean of the rows' rates in each category. `categories` is (n_rows, n_outputs)."""
    sums = np.bincount(categories.ravel(), np.repeat(rates, categories.shape[1]), len(sizes))
    return sums / np.maximum(sizes, 1)


def _first_left_out(model: FittedModel, rows: I64) -> I64:
    """Return the first member that left out each row, or the number of members if none did."""
    n_members = len(model.members)
    first = np.full(len(rows), n_members)
    pending = np.arange(len(rows))
    for members, counts in model.row_bags.batches(n_members, _MEMBERS_PER_BATCH):
        is_out = counts[:, rows[pending]] == 0
        is_done = is_out.any(axis=0)
        first[pending[is_done]] = members.start + is_out[:, is_done].argmax(axis=0)
        pending = pending[~is_done]
        if not len(pending):
            break
    return first
