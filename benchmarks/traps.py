"""Generated tables on which careless validation misleads. Each can also give fresh rows.

A generator takes a random state and a number of rows. It returns training rows, and fresh ones
from the same process: new ids, new groups, no duplicates of old rows, and later dates.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

FRESH_ROWS = 4000


class Table(NamedTuple):
    X: pd.DataFrame
    y: Any
    new_X: pd.DataFrame
    new_y: Any
    weights: Any = None
    groups: Any = None
    classifies: bool = False
    useless: tuple[str, ...] = ()  # Columns that say nothing of the target.


def _columns(random, n_rows, n_columns=4):
    return pd.DataFrame(random.random((n_rows, n_columns))).add_prefix("x")


def _signal(X):
    return (3 * X.x0 + 2 * np.sin(5 * X.x1)).to_numpy()


def _parted(X, y, n_rows, **others):
    return Table(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], **others)


def _text(prefix, numbers):
    return [f"{prefix}{number:05}" for number in numbers]


def signal(random, n_rows):
    X = _columns(random, n_rows + FRESH_ROWS)
    return _parted(X, _signal(X) + random.normal(size=len(X)), n_rows, useless=("x2", "x3"))


def noise(random, n_rows):
    X = _columns(random, n_rows + FRESH_ROWS)
    return _parted(X, random.normal(size=len(X)), n_rows, useless=tuple(X))


def correlated_noise(random, n_rows):
    size = n_rows + FRESH_ROWS
    X = pd.DataFrame(random.normal(size=(size, 1)) + random.normal(size=(size, 10)) / 2)
    X = X.add_prefix("x")
    return _parted(X, random.normal(size=size), n_rows, useless=tuple(X))


def text_noise(random, n_rows):
    """Many text columns of large levels, and a random label with 5% positives."""
    levels = random.integers(max(n_rows // 120, 3), size=(20, n_rows + FRESH_ROWS))
    X = pd.DataFrame({f"t{k}": _text("L", column) for k, column in enumerate(levels)})
    return _parted(X, 1 * (random.random(len(X)) < 0.05), n_rows, classifies=True, useless=tuple(X))


def weak_levels(random, n_rows):
    """Several text columns of large levels, each with a small, real effect."""
    n_levels = max(n_rows // 150, 3)
    levels = random.integers(n_levels, size=(8, n_rows + FRESH_ROWS))
    X = pd.DataFrame({f"t{k}": _text("L", column) for k, column in enumerate(levels)})
    y = sum(random.normal(size=n_levels)[column] / 4 for column in levels)
    return _parted(X, y + random.normal(size=len(X)), n_rows)


def rare_levels(random, n_rows):
    """A level has one row on average, and a large effect. Its name follows that effect."""
    X, effects = _columns(random, n_rows + FRESH_ROWS), np.sort(random.normal(size=n_rows)) * 2
    levels = random.integers(n_rows, size=len(X))
    y = _signal(X) + effects[levels] + random.normal(size=len(X)) / 2
    return _parted(X.assign(shop=_text("S", levels)), y, n_rows)


def level_slopes(random, n_rows):
    """Each of 30 levels has its own slope and the same mean, so target means cannot order them."""
    X = _columns(random, n_rows + FRESH_ROWS)
    levels, slopes = random.integers(30, size=len(X)), random.normal(size=30) * 4
    y = slopes[levels] * (X.x0.to_numpy() - 0.5) + random.normal(size=len(X)) / 2
    return _parted(X.assign(shop=_text("S", levels)), y, n_rows, useless=("x1", "x2", "x3"))


def noisy_levels(random, n_rows):
    """A level has four rows on average and no effect, so its best set fits nothing but noise."""
    table, levels = noise(random, n_rows), random.integers(n_rows // 4, size=n_rows + FRESH_ROWS)
    X = pd.concat([table.X, table.new_X]).assign(shop=_text("S", levels))
    return _parted(X, np.r_[table.y, table.new_y], n_rows, useless=tuple(X))


def sorted_ids(random, n_rows):
    """The rows are sorted by their target, and then numbered."""
    table = signal(random, n_rows)
    order, ids = np.argsort(table.y), _text("P", range(n_rows + FRESH_ROWS))
    X, new_X = table.X.iloc[order].assign(id=ids[:n_rows]), table.new_X.assign(id=ids[n_rows:])
    return table._replace(X=X, y=table.y[order], new_X=new_X)


def some_ids(random, n_rows):
    """The same, but half of the rows have a common level in the place of an id."""
    table = sorted_ids(random, n_rows)
    X, new_X = (
        X.assign(id=X.id.mask(random.random(len(X)) < 0.5, "guest")) for X in (table.X, table.new_X)
    )
    return table._replace(X=X, new_X=new_X)


def duplicates(random, n_rows):
    table = signal(random, n_rows // 3)
    rows = random.permutation(np.arange(len(table.y)).repeat(3))
    return table._replace(X=table.X.iloc[rows], y=table.y[rows])


def duplicates_with_ids(random, n_rows):
    table = sorted_ids(random, n_rows // 3)
    rows = np.arange(len(table.y)).repeat(3)
    return table._replace(X=table.X.iloc[rows], y=table.y[rows])


def groups(random, n_rows):
    """Five visits of each patient, who has an id and an effect of their own."""
    patient = np.arange(n_rows + FRESH_ROWS) // 5
    X = _columns(random, patient[-1] + 1).iloc[patient] + random.normal(size=(len(patient), 4)) / 50
    y = _signal(X) + random.normal(size=patient[-1] + 1)[patient] + random.normal(size=len(X)) / 4
    X = X.assign(id=_text("P", patient))
    return _parted(X, y, n_rows, groups=patient[:n_rows], useless=("x2", "x3"))


def skew(random, n_rows, steepness=1):
    X = _columns(random, n_rows + FRESH_ROWS)
    y = np.exp(steepness * (4 * X.x0 + 2 * X.x1) + 0.3 * random.normal(size=len(X))).to_numpy()
    return _parted(X, y, n_rows, useless=("x2", "x3"))


def rare_class(random, n_rows):
    X = _columns(random, n_rows + FRESH_ROWS)
    y = 1 * (random.random(len(X)) < 0.2 * X.x0.to_numpy() ** 3)
    return _parted(X, y, n_rows, classifies=True, useless=("x1", "x2", "x3"))


def zero_weights(random, n_rows):
    table, weights = signal(random, n_rows), 1.0 * (np.arange(n_rows) % 3 > 0)
    return table._replace(y=np.where(weights, table.y, -999), weights=weights)


def _days(random, n_rows, level):
    """The fresh rows are the next days: as many as a test split has."""
    days = pd.date_range("2021-01-01", periods=n_rows + n_rows // 6)
    X = _columns(random, len(days), 2).assign(day=days)
    y = level(len(days)) + 2 * X.x0 + 2 * (days.day_of_week > 4) + random.normal(size=len(days)) / 2
    return _parted(X, y.to_numpy(), n_rows, useless=("x1",))


def trend(random, n_rows):
    return _days(random, n_rows, lambda size: np.arange(size) * 6 / n_rows)


def random_walk(random, n_rows):
    return _days(random, n_rows, lambda size: random.normal(size=size).cumsum() / 8)


TRAPS = {
    trap.__name__.replace("_", " "): trap
    for trap in (
        signal, noise, correlated_noise, text_noise, weak_levels, rare_levels, level_slopes,
        noisy_levels, sorted_ids, some_ids, duplicates, duplicates_with_ids, groups, skew,
        rare_class, zero_weights, trend, random_walk,
    )
}  # fmt: skip
IN_TIME = ("trend", "random walk")
