"""The data and forests that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

from fastbag.datasets import RED_WINE


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


@dataclass(frozen=True)
class Settings:
    scale: float = 1.0  # Of the rows.
    tables: Path | None = None

    def rows(self, count: int) -> int:
        return max(round(count * self.scale), 200)


def friedman(settings: Settings, rows: int = 100_000, dtype: Any = np.float32) -> Split:
    train = make_friedman1(settings.rows(rows), 20, noise=1, random_state=0)
    test = make_friedman1(settings.rows(100_000), 20, noise=1, random_state=1)
    return Split(train[0].astype(dtype), train[1], test[0].astype(dtype), test[1])


def held_out(X: Any, y: Any, share: float = 0.2) -> Split:
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [round(share * len(y))])
    rows = getattr(X, "iloc", X)
    return Split(rows[train], y[train], rows[test], y[test])


def classes(settings: Settings, rows: int = 100_000, count: int = 2) -> Split:
    X, y = make_classification(
        settings.rows(rows) * 5 // 4, 50, n_informative=15, n_classes=count, random_state=0
    )
    return held_out(X.astype(np.float32), y)


def generated(rows: int, columns: int, make: Callable[..., Any]) -> Callable[[Settings], Split]:
    """Columns from `make(random, shape)`, and a noisy target that ten of them decide."""

    def load(settings: Settings) -> Split:
        random = np.random.default_rng(0)
        X = make(random, (settings.rows(rows) * 5 // 4, columns)).astype(np.float32)
        signal = np.nan_to_num(X[:, random.choice(columns, 10, replace=False)])
        y = signal @ random.normal(size=10) + signal[:, 0] * signal[:, 1]
        return held_out(X, y + random.normal(size=len(y)) * y.std() / 2)

    return load


def repeated(settings: Settings) -> Split:
    """30 columns of 2 to 6 values and 8 noisy classes. A row occurs five times on average."""
    random, rows = np.random.default_rng(0), settings.rows(100_000) * 5 // 4
    levels = [random.dirichlet(np.ones(count)) for count in random.integers(2, 7, 30)]
    kinds = np.column_stack([random.choice(len(odds), rows // 4, p=odds) for odds in levels])
    odds = random.lognormal(size=len(kinds))
    X = kinds[random.choice(len(kinds), rows, p=odds / odds.sum())].astype(np.float32)
    scores = (X - X.mean(axis=0)) @ random.normal(size=(30, 8)) / 3
    return held_out(X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1))


def with_nan(random: Any, shape: tuple[int, int]) -> Any:
    return np.where(random.random(shape) < 0.2, np.nan, random.normal(size=shape))


_MEDIUM_CLASSIFICATION = [
    "bank",
    "credit-default",
    "eeg",
    "electricity",
    "jm1",
    "magic",
    "pendigits",
    "phoneme",
    "theorem",
]
MEDIUM = [*_MEDIUM_CLASSIFICATION, "air-quality", "bike", "parkinsons", "sarah-diamonds"]
# The file, the target or None for the last column, and how to read it.
_TABLES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "california": ("california-housing.csv", "median_house_value", {}),
    "diamonds": ("diamonds.csv", "price", {}),
    "flights": ("flights.csv.gz", "arr_delay", {}),
    "adult": ("adult.data", 14, {"header": None, "skipinitialspace": True, "na_values": "?"}),
    "letter": ("letter-recognition.data", 0, {"header": None}),
    "mammographic": ("small/mammographic.csv", "Severity", {}),
} | {name: (f"medium/{name}.csv.gz", None, {}) for name in MEDIUM}


def read_table(name: str, settings: Settings) -> tuple[pd.DataFrame, Any]:
    """Return a real table as a raw frame. Raise FileNotFoundError if it is not at hand."""
    if name == "wine":
        frame, target = pd.read_csv(RED_WINE, sep=";"), "quality"
    elif settings.tables is None:
        raise FileNotFoundError(f"{name} needs --tables")
    else:
        file, target, options = _TABLES[name]
        frame = pd.read_csv(settings.tables / file, **options)
        target = frame.columns[-1] if target is None else target
        frame = frame.dropna(subset=target)
    frame = frame.drop(columns=["arr_time", "air_time"], errors="ignore")  # They leak the delay.
    frame = frame.sample(min(settings.rows(len(frame)), len(frame)), random_state=0)
    return frame.drop(columns=target).rename(columns=str), frame[target].to_numpy()


def table(name: str) -> Callable[[Settings], Split]:
    return lambda settings: held_out(*read_table(name, settings))


@dataclass(frozen=True)
class Workload:
    """A forest. By default it tries all features for regression, and sqrt for classes."""

    title: str
    load: Callable[[Settings], Split]
    trees: int
    depth: int | None = None
    classifies: bool = False
    headline: bool = True
    # For scikit-learn and fastbag alone.
    family: str = "RandomForest"
    params: dict[str, Any] = field(default_factory=dict)
    weighted: bool = False


WORKLOADS = {
    "stumps": Workload("100 stumps", friedman, 100, 1),
    "depth8": Workload("40 trees of depth 8", friedman, 40, 8),
    "full": Workload("20 full trees", friedman, 20),
    "classes": Workload("40 full classification trees", classes, 40, classifies=True),
    "wine": Workload("red wine, 100 trees", table("wine"), 100),
    "california": Workload("California housing, 40 trees", table("california"), 40),
    "diamonds": Workload("diamonds, 40 trees", table("diamonds"), 40),
    "flights": Workload("flights, 10 trees", table("flights"), 10),
    "adult": Workload("adult, 100 trees", table("adult"), 100, classifies=True),
    "letter": Workload("letter, 100 trees", table("letter"), 100, classifies=True),
    "repeated": Workload("repeated rows (generated), 40 trees", repeated, 40, classifies=True),
    **{
        name: Workload(f"{name}, 100 trees", table(name), 100, None, name in _MEDIUM_CLASSIFICATION)
        for name in MEDIUM
    },
} | {
    name: Workload(title, load, trees, classifies=classifies, headline=False)
    for name, title, load, trees, classifies in [
        (
            "few",
            "columns of 5 values",
            generated(20_000, 20, lambda r, s: r.integers(0, 5, s)),
            20,
            False,
        ),
        (
            "binary",
            "100 binary columns",
            generated(20_000, 100, lambda r, s: r.random(s) < 0.1),
            6,
            False,
        ),
        ("nan", "20% NaN", generated(20_000, 20, with_nan), 10, False),
        ("float64", "float64", lambda s: friedman(s, 20_000, np.float64), 10, False),
        ("many", "100 classes", lambda s: classes(s, 20_000, 100), 10, True),
        ("wide", "2,000 × 5,000", generated(2000, 5000, lambda r, s: r.random(s)), 2, False),
    ]
}
DEFAULTS_TABLES = ("wine", "california", "diamonds", "flights", "adult", "letter", "repeated")
TABLES = (*DEFAULTS_TABLES, *MEDIUM)
SERIAL_TABLES = ("letter", "adult", "electricity", "california", "diamonds")
PREDICTED = {name: WORKLOADS[name] for name in ("stumps", "depth8", "full")} | {
    name: replace(work, title=work.title.partition(",")[0] + ", 100 trees", trees=100)
    for name, work in WORKLOADS.items()
    if name in TABLES
}
