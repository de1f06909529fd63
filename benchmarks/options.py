"""The options that are timed against scikit-learn, each on synthetic and on real data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.workloads import (
    WORKLOADS,
    Settings,
    Split,
    Workload,
    classes,
    friedman,
    held_out,
    read_table,
    table,
)

_ROWS = 20_000
_TREES = 20

Load = Callable[[Settings], Split]


def synthetic(settings: Settings) -> Split:
    """Its targets are positive, as Poisson regression needs."""
    X, y, X_test, y_test = friedman(settings, _ROWS)
    return Split(X, abs(y), X_test, abs(y_test))


def four_synthetic_outputs(settings: Settings) -> Split:
    X, y, X_test, y_test = synthetic(settings)
    X, y = np.vstack([X, X_test[: len(y) // 4]]), np.append(y, y_test[: len(y) // 4])
    noise = np.random.default_rng(0).normal(size=(len(y), 3))
    return held_out(X, np.column_stack([y, 10 * X[:, 5:8] * X[:, 8:11] + noise]))


def four_real_outputs(settings: Settings) -> Split:
    frame, price = read_table("diamonds", settings)
    sizes = ["x", "y", "z"]
    y = pd.concat([frame[sizes], pd.Series(price, frame.index)], axis=1)
    return held_out(frame.drop(columns=sizes), (y / y.std()).to_numpy())


def scattered(
    rows: int, columns: int, share: float, binary: bool, classifies: bool, dense: bool = False
) -> Load:
    """Non-zeros at random, and a noisy target that is linear in a tenth of the columns."""

    def load(settings: Settings) -> Split:
        random, shape = np.random.default_rng(0), (settings.rows(rows) * 5 // 4, columns)
        X = sparse.random_array(shape, density=share, format="csr", dtype=np.float32, rng=random)
        X.data = np.ceil(X.data) if binary else X.data
        y = X @ (random.normal(size=columns) * (random.random(columns) < 0.1))
        y += random.normal(size=len(y)) * y.std() / 4
        return held_out(X.toarray() if dense else X, y > np.median(y) if classifies else y)

    return load


def _forest(title: str, load: Load, classifies: bool = False) -> Workload:
    return Workload(title, load, _TREES, classifies=classifies)


_VALUES = {
    "synthetic": _forest("synthetic", synthetic),
    "california": _forest("California housing", table("california")),
    "diamonds": _forest("diamonds", table("diamonds")),
}
_CLASSES = {
    "two": _forest("synthetic, 2 classes", lambda s: classes(s, _ROWS), True),
    "five": _forest("synthetic, 5 classes", lambda s: classes(s, _ROWS, 5), True),
    "adult": _forest("adult", table("adult"), True),
}
_MORE_TABLES = {
    name: _forest(name, table(name), WORKLOADS[name].classifies)
    for name in ("letter", "bank", "electricity", "magic", "pendigits", "bike", "parkinsons")
}
_OUTPUTS = {
    "synthetic": _forest("synthetic", four_synthetic_outputs),
    "diamonds": _forest("diamonds", four_real_outputs),
}
_SHAPES = {
    "rare": ("10,000 × 20,000 at 0.2%", (10_000, 20_000, 0.002, False)),
    "binary": ("4,000 × 1,600, binary at 10%", (4000, 1600, 0.1, True)),
}


def _scattered(dense: bool) -> dict[str, Workload]:
    return {
        f"{name}_{task}": replace(
            _forest(f"{title}, {task}", scattered(*shape, classifies, dense), classifies),
            trees=_TREES if classifies else 2,
        )
        for name, (title, shape) in _SHAPES.items()
        for task, classifies in [("values", False), ("classes", True)]
    }


def _with(name: str, title: str, forests: dict[str, Workload], **fields: Any) -> dict[str, Any]:
    return {
        f"{name}_{data}": replace(forest, title=f"{title}: {forest.title}", **fields)
        for data, forest in forests.items()
    }


def _monotonic(name: str, directions: list[int]) -> dict[str, Any]:
    params = {"monotonic_cst": directions}
    return _with("monotonic", "`monotonic_cst`", {name: _VALUES[name]}, params=params)


OPTIONS = {
    **_with("extra", "Extra trees", _VALUES | _CLASSES, family="ExtraTrees"),
    **_with("extra", "Extra trees", _MORE_TABLES, family="ExtraTrees", trees=100),
    **_with("entropy", "Entropy", _CLASSES, params={"criterion": "entropy"}),
    **_with(
        "balanced", "`balanced_subsample`", _CLASSES, params={"class_weight": "balanced_subsample"}
    ),
    **_with(
        "weights", "Real weights", _VALUES | _CLASSES, params={"bootstrap": False}, weighted=True
    ),
    **_with("outputs", "4 outputs", _OUTPUTS),
    **_with("leaves", "32 leaves", _VALUES | _CLASSES, params={"max_leaf_nodes": 32}, trees=100),
    **_with("poisson", "Poisson", _VALUES, params={"criterion": "poisson"}),
    **_monotonic("synthetic", [1, 1, 0, 1, 1] + [0] * 15),
    **_monotonic("california", [0] * 7 + [1, 0]),
    **_monotonic("diamonds", [1] + [0] * 8),
    **_with("absolute", "Absolute error", _VALUES, params={"criterion": "absolute_error"}, trees=4),
    **_with("sparse", "Sparse", _scattered(dense=False)),
    **_with("zeros", "Dense", _scattered(dense=True)),
}
