"""Whether the rows that were ever out of bag can stand for all rows.

Heavy rows are in nearly every bag. A figure from the others looks fine and is wrong.
"""

from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel

_LEAST_RELATIVE_SHARE = 0.9  # Of a kind of row that is scored, over that of all rows.
_DEVIATIONS = 3  # What chance may take off that.
# Unscored heavy rows change little, unless they are this share of the rows and of the draws.
_LEAST_ROWS, _LEAST_DRAWS = 0.01, 0.2
_FAVOURED = 1.1  # A class's draws for each row, over those of all rows.
_MEMBERS_PER_LOOK = 16


class OutOfBagBias(NamedTuple):
    """For the first 1, 2... members."""

    skewed: Array  # Some kind of row is scored clearly less often than the rest.
    lacking: Array  # Some class is not scored at all.
    classes: list[list[Any]]  # Those behind either, for as many members as there were any.

    @property
    def misleads(self) -> Array:
        return self.skewed | self.lacking

    def cause(self, n_members: int) -> str:
        """Say what is wrong with the rows that this many members left out, and what helps."""
        if names := self.classes[min(n_members, len(self.classes)) - 1]:
            return (
                f"too few rows of these classes were ever out of bag: {names}. Use "
                'stratify="balanced" in place of class weights, more trees, or cross-validation.'
            )
        return (
            "too few of the heavy rows were ever out of bag. Use more trees, a smaller "
            "max_samples, or cross-validation."
        )


def measure_bias(model: FittedModel, targets: F64, rows: I64) -> OutOfBagBias:
    """`targets` are those of the training set, and `rows` the ones that are to be scored."""
    n_members, n_rows = len(model.members), len(rows)
    first = _first_left_out(model, rows)
    steps = min(
        int(first[first < n_members].max(initial=0)) + 1, n_members
    )  # Then nothing changes.
    overall = np.cumsum(np.bincount(first, minlength=steps)[:steps]) / n_rows

    def scored(kinds: I64, n_kinds: int) -> tuple[Array, Array, Array]:
        """Return the (steps, kinds) scored rows, whether they are too few, and each kind's rows."""
        counts = np.zeros((steps + 1, n_kinds))
        np.add.at(counts, (np.minimum(first, steps)[:, None], kinds), 1)
        sizes, counts, share = counts.sum(axis=0), np.cumsum(counts[:-1], axis=0), overall[:, None]
        chance = _DEVIATIONS * np.sqrt(sizes * share * (1 - share))
        return counts, counts < _LEAST_RELATIVE_SHARE * share * sizes - chance, sizes

    skewed, lacking = np.zeros((2, steps), bool)
    classes: list[list[Any]] = [[]] * steps
    if (rates := model.rows.parts[-1][1].rates()) is not None:
        rates = rates[rows] / rates[rows].mean()
        doublings = np.log2(np.maximum(rates, 1)).astype(np.int64)
        counts, few, sizes = scored(doublings[:, None], int(doublings.max()) + 1)
        missed, each = (sizes - counts) * few / n_rows, _mean_by(doublings[:, None], rates, sizes)
        skewed |= (missed.sum(axis=1) >= _LEAST_ROWS) & (
            (missed * each).sum(axis=1) >= _LEAST_DRAWS
        )
    if model.outputs.classes:
        kinds = targets[rows].astype(np.int64)
        counts, few, sizes = scored(kinds, model.outputs.n_values)
        # Where the draw favours no class, a low share is chance, and biases nothing.
        few &= rates is not None and _mean_by(kinds, rates, sizes) > _FAVOURED
        none, labels = (counts == 0) & (sizes > 0), model.outputs.class_labels()
        skewed, lacking = skewed | few.any(axis=1), none.any(axis=1)
        classes = [[labels[k] for k in np.flatnonzero(marked)] for marked in few | none]
    last = np.minimum(np.arange(n_members), steps - 1)
    return OutOfBagBias(skewed[last], lacking[last], classes)


def _mean_by(kinds: I64, rates: F64, sizes: Array) -> F64:
    """Return the mean rate of each kind of row, from a (rows, outputs) table of kinds."""
    sums = np.bincount(kinds.ravel(), np.repeat(rates, kinds.shape[1]), len(sizes))
    return np.asarray(sums / np.maximum(sizes, 1))


def _first_left_out(model: FittedModel, rows: I64) -> I64:
    """Return the first member that left out each row, or the number of members."""
    n_members = len(model.members)
    first, waiting = np.full(len(rows), n_members), np.arange(len(rows))
    for members, counts in model.rows.batches(n_members, _MEMBERS_PER_LOOK):
        out = counts[:, rows[waiting]] == 0
        found = out.any(axis=0)
        first[waiting[found]] = members.start + out[:, found].argmax(axis=0)
        if not len(waiting := waiting[~found]):
            break
    return first
