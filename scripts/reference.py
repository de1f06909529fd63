"""Rerun two bagged-stump experiments with fastbag and scikit-learn, on the same bags.

They follow chapter 6 of Michael Bowles, Machine Learning in Python (Wiley, 2015).
"""

from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from fastbag import BaggingRegressor
from fastbag.datasets import load_red_wine, make_line
from fastbag.kernels.layout import F64, I64

N_TREES = 20


class Experiment(NamedTuple):
    X_train: F64
    y_train: F64
    X_test: F64
    y_test: F64
    inbag: I64


def draw_experiment(name: str) -> Experiment:
    """Return the split and bags that NumPy's legacy generator gives with seed 1."""
    random = np.random.RandomState(1)
    X, y = make_line(random) if name == "line" else load_red_wine()
    test, train = map(np.sort, np.split(random.permutation(len(y)), [int(0.3 * len(y))]))
    bags = []
    for _ in range(N_TREES):
        bags.append(np.bincount(random.choice(len(train), len(train) // 2), minlength=len(train)))
        random.randint(0, 2**31 - 1)  # An unseeded scikit-learn tree takes one number here.
    return Experiment(X[train], y[train], X[test], y[test], np.column_stack(bags))


def fastbag_curve(data: Experiment) -> F64:
    model = BaggingRegressor(n_estimators=N_TREES, max_depth=1)
    model.fit(data.X_train, data.y_train, inbag=data.inbag)
    return model.error_curve(data.X_test, data.y_test)


def sklearn_curve(data: Experiment) -> F64:
    stump = DecisionTreeRegressor(max_depth=1)
    per_tree = [
        stump.fit(data.X_train, data.y_train, bag).predict(data.X_test) for bag in data.inbag.T
    ]
    means = np.cumsum(per_tree, axis=0) / np.arange(1, N_TREES + 1)[:, None]
    return np.asarray(((means - data.y_test) ** 2).mean(axis=1))


def main() -> None:
    for name in ("line", "wine"):
        data = draw_experiment(name)
        for library, curve in (
            ("fastbag", fastbag_curve(data)),
            ("scikit-learn", sklearn_curve(data)),
        ):
            print(f"{name}  {library:12}  lowest {curve.min():.12f} at {curve.argmin() + 1} trees")


if __name__ == "__main__":
    main()
