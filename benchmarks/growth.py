"""Run each public operation at one size and at ten times it, and rewrite docs/growth.md.

python -m benchmarks.growth                  # Exits with 1 if any grows more than it should.
python -m benchmarks.growth rows depth       # Only prints these dimensions.
"""

import contextlib
import io
import pickle
import sys
import tempfile
import timeit
import tracemalloc
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
from scipy import sparse

import fastbag
from benchmarks.report import ROOT, rewrite_figures, table
from fastbag.cli.app import main as run_command

TREES, FEW_ROWS = 10, 64
# Ten times the rows also make trees deeper and miss the caches more. Quadratic growth gives 100.
MOST_GROWTH = 30
# Below these, a ratio is noise.
LEAST_SECONDS, LEAST_BYTES = 0.005, 1e6


class Case:
    """A table, and forests on it that are fitted when they are first needed."""

    def __init__(self, X: Any, y: Any, classes: bool = False, **settings: Any) -> None:
        self.X, self.y, self.classes, self.folder = X, y, classes, tempfile.TemporaryDirectory()
        self.task = "Classifier" if classes else "Regressor"
        self.settings = {"n_estimators": TREES, "random_state": 0, **settings}
        self.few, self.n_trees = X[:FEW_ROWS], self.settings["n_estimators"]

    def new(self, family: str = "RandomForest", **settings: Any) -> Any:
        return getattr(fastbag, family + self.task)(**self.settings | settings)

    def boosted(self) -> Any:
        kind = getattr(fastbag, "BaggedBoosting" + self.task)
        return kind(2, n_rounds=20, n_iter_no_change=None, random_state=0)

    def path(self, name: str) -> str:
        return str(Path(self.folder.name, name))

    @cached_property
    def model(self) -> Any:
        return self.new(**{} if self.classes else {"quantiles": True}).fit(self.X, self.y)

    @cached_property
    def saved(self) -> str:
        self.model.save(self.path("model"))
        return self.path("model")

    @cached_property
    def csv(self) -> str:
        self.X.assign(y=self.y).to_csv(self.path("table.csv"), index=False)
        return self.path("table.csv")

    @cached_property
    def onnx_call(self) -> Callable[[], Any]:
        session = onnxruntime.InferenceSession(self.model.to_onnx().SerializeToString())
        if sparse.issparse(self.X):
            feeds = {"X": self.few.toarray()}
        else:
            feeds = {name: cells.to_numpy()[:, None] for name, cells in self.X[:2000].items()}
        return lambda: session.run(None, feeds)

    def command(self, *arguments: Any) -> None:
        if arguments[0] in ("fit", "tune", "sweep"):
            task = "classification" if self.classes else "regression"
            arguments += ("--task", task, "--trees", self.n_trees)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                run_command([*map(str, arguments)])
            except SystemExit as end:
                if end.code:
                    raise RuntimeError(sys.stderr.getvalue()) from None


def numbers(n_rows: int, n_columns: int) -> tuple[pd.DataFrame, Any]:
    random = np.random.default_rng(0)
    X = random.random((n_rows, n_columns)).round(6)
    return pd.DataFrame(X).add_prefix("x"), X[:, 0] + X[:, 1] ** 2 + random.normal(size=n_rows) / 4


def with_zeros(n_rows: int) -> Case:
    X, y = numbers(n_rows, 5)
    return Case(X, np.where(np.random.default_rng(1).random(n_rows) < 0.9, 0, y))


def with_classes(n_classes: int, n_rows: int) -> Case:
    X, y = numbers(max(n_rows, 4 * n_classes), 5)
    return Case(X, y.argsort().argsort() * n_classes // len(y), classes=True)


def with_levels(n_levels: int, n_rows: int) -> Case:
    X, y = numbers(max(n_rows, 4 * n_levels), 3)
    codes = np.random.default_rng(1).integers(0, n_levels, len(y))
    return Case(X.assign(shop=[f"shop {code}" for code in codes]), y + codes % 3)


def word_counts(n_rows: int, n_words: int = 20_000) -> tuple[Any, Any]:
    """Documents of 40 words whose frequencies follow Zipf's law."""
    random, odds = np.random.default_rng(0), 1 / np.arange(1, n_words + 1)
    words = random.choice(n_words, (n_rows, 40), p=odds / odds.sum())
    X = sparse.csr_array(
        (np.ones(words.size), (np.repeat(np.arange(n_rows), 40), words.ravel())), (n_rows, n_words)
    )
    return X, X[:, 20:120] @ random.normal(size=100) + random.normal(size=n_rows)


def with_depth(depth: int, n_rows: int) -> Case:
    """Each row has a column of its own, so a split can only take off one row."""
    n_rows = max(n_rows, 2 * depth)
    y = np.random.default_rng(0).random(n_rows)
    return Case(sparse.eye_array(n_rows, format="csr"), y, max_depth=depth, n_estimators=2)


class Dimension(NamedTuple):
    small: int
    case: Callable[[int, Callable[[int], int]], Case]  # Of the size, and what scales other sizes.


DIMENSIONS = {
    "rows": Dimension(10_000, lambda n, _: Case(*numbers(n, 5))),
    "rows at depth 3": Dimension(10_000, lambda n, _: Case(*numbers(n, 5), max_depth=3)),
    "rows, 90% zeros": Dimension(5_000, lambda n, _: with_zeros(n)),
    "rows of word counts": Dimension(300, lambda n, _: Case(*word_counts(n))),
    "columns": Dimension(200, lambda n, scaled: Case(*numbers(scaled(300), n))),
    "classes": Dimension(100, lambda n, scaled: with_classes(n, scaled(5_000))),
    "levels": Dimension(1_000, lambda n, scaled: with_levels(n, scaled(40_000))),
    "trees": Dimension(100, lambda n, scaled: Case(*numbers(scaled(1_000), 5), n_estimators=n)),
    "depth": Dimension(200, lambda n, scaled: with_depth(n, scaled(4_000))),
}


def sweep(case: Case) -> Any:
    grid = {"n_estimators": range(1, case.n_trees + 1), "min_samples_split": [2, 20]}
    return fastbag.SweepCV(case.new(), grid, cv=2, refit=False).fit(case.X, case.y).summary()


def warm_start(case: Case) -> Any:
    model = case.new(warm_start=True, n_estimators=1).fit(case.X, case.y)
    return model.set_params(n_estimators=2).fit(case.X, case.y)


ANY_TABLE: dict[str, Callable[[Case], Any]] = {
    "`fit`": lambda c: c.new().fit(c.X, c.y),
    "`fit` of extra trees": lambda c: c.new("ExtraTrees").fit(c.X, c.y),
    "`fit` of bagging, out of bag": lambda c: c.new("Bagging", oob_score=True).fit(c.X, c.y),
    "`fit` with weights, pruned": lambda c: c.new(bootstrap=False, ccp_alpha=1e-9).fit(
        c.X, c.y, np.linspace(1, 2, len(c.y))
    ),
    "`fit` with groups and target means": lambda c: c.new(derive="target_means").fit(
        c.X, c.y, groups=np.arange(len(c.y)) // 3
    ),
    "A warm start": warm_start,
    "`AutoForest.fit`": lambda c: getattr(fastbag, "AutoForest" + c.task)(c.n_trees).fit(c.X, c.y),
    "`SweepCV.fit` and `summary`": sweep,
    "`predict`": lambda c: c.model.predict(c.X),
    "`staged_predict`": lambda c: list(c.model.staged_predict(c.X)),
    "`error_curve`": lambda c: c.model.error_curve(c.X, c.y),
    "`apply`": lambda c: c.model.apply(c.X),
    "`decision_path` of 64 rows": lambda c: c.model.decision_path(c.few),
    "`shap_values` of 64 rows": lambda c: c.model.shap_values(c.few),
    "`feature_importances_`": lambda c: c.model.feature_importances_,
    "`oob_permutation_importance`": lambda c: c.model.oob_permutation_importance(c.X, c.y),
    "`permutation_importance`": lambda c: c.model.permutation_importance(c.X, c.y),
    "`partial_dependence` of 64 rows": lambda c: c.model.partial_dependence(c.few, 0),
    "`predict_standard_error` of 64 rows": lambda c: c.model.predict_standard_error(c.few),
    "`evaluate`": lambda c: str(c.model.evaluate(c.X, c.y)),
    "`estimators_[0].tree_`": lambda c: c.model[0].tree_,
    "`save`": lambda c: c.model.save(c.path("copy")),
    "`load`": lambda c: fastbag.load(c.saved),
    "Pickle and unpickle": lambda c: pickle.loads(pickle.dumps(c.model)),
    "`to_sklearn`": lambda c: c.model.to_sklearn(c.few),
    "`to_shap`": lambda c: c.model.to_shap(),
    "`to_onnx`": lambda c: c.model.to_onnx(),
    "ONNX Runtime on up to 2,000 rows": lambda c: c.onnx_call(),
}
VALUES: dict[str, Callable[[Case], Any]] = {
    "`fit` by absolute error": lambda c: c.new(criterion="absolute_error", n_estimators=2).fit(
        c.X, c.y
    ),
    "`fit` with quantiles": lambda c: c.new(quantiles=True).fit(c.X, c.y),
    "`predict_quantiles`": lambda c: c.model.predict_quantiles(c.X, [0.1, 0.5, 0.9]),
    "`predict_interval`": lambda c: c.model.predict_interval(c.X, 0.8),
}
CLASSES: dict[str, Callable[[Case], Any]] = {
    "`fit` by entropy": lambda c: c.new(criterion="entropy").fit(c.X, c.y),
    "`predict_proba`": lambda c: c.model.predict_proba(c.X),
}
FRAMES: dict[str, Callable[[Case], Any]] = {
    "`encode` of records": lambda c: c.model.encode(c.X.to_dict("records")),
    "`explain` of 64 rows": lambda c: c.model.explain(c.few),
    "`fastbag fit`": lambda c: c.command("fit", c.csv, "--save", c.path("new")),
    "`fastbag tune`": lambda c: c.command("tune", c.csv, "--save", c.path("new")),
    "`fastbag sweep`": lambda c: c.command(
        "sweep", c.csv, "--cv", 2, "--out", tempfile.mkdtemp(dir=c.folder.name)
    ),
    "`fastbag predict`": lambda c: c.command("predict", c.saved, c.csv, "-o", c.path("out.csv")),
    "`fastbag score`": lambda c: c.command("score", c.saved, c.csv),
    "`fastbag info`": lambda c: c.command("info", c.saved),
    "`fit` and `predict` with set splits": lambda c: (
        c.new(categorical_features=[c.X.shape[1] - 1]).fit(c.X, c.y).predict(c.X)
    ),
    "`fit` of 20 rounds of boosting": lambda c: c.boosted().fit(c.X, c.y),
}
OPERATIONS = ANY_TABLE | VALUES | CLASSES | FRAMES


def operations_for(case: Case) -> dict[str, Callable[[Case], Any]]:
    own = ANY_TABLE | (CLASSES if case.classes else VALUES)
    if "max_depth" in case.settings:  # An AutoForest takes no depth.
        del own["`AutoForest.fit`"]
    if case.n_trees < 3:
        del own["`predict_standard_error` of 64 rows"]
    return own if sparse.issparse(case.X) else own | FRAMES


def cost(operation: Callable[[Case], Any], case: Case, rounds: int) -> tuple[float, float]:
    """Return the median seconds, and the peak of the bytes that Python and NumPy allocate."""
    operation(case)  # It also fits the models and loads the code.
    if not rounds:
        return LEAST_SECONDS, LEAST_BYTES
    seconds = timeit.repeat(lambda: operation(case), "gc.enable()", number=1, repeat=rounds)
    tracemalloc.start()
    try:
        operation(case)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return max(float(np.median(seconds)), LEAST_SECONDS), max(peak, LEAST_BYTES)


def growth(name: str, scale: float = 1.0, rounds: int = 3) -> dict[str, tuple[float, float]]:
    """Return how many times as much time and memory each operation takes at ten times the size.

    With no `rounds`, it only runs each once at the smaller size.
    """

    def scaled(size: int) -> int:
        return max(round(size * scale), 30)

    size, found = scaled(DIMENSIONS[name].small), {}
    cases = [DIMENSIONS[name].case(size * times, scaled) for times in (1, 10)[: 1 + bool(rounds)]]
    with warnings.catch_warnings(action="ignore"):
        for title, operation in operations_for(cases[0]).items():
            costs = np.array([cost(operation, case, rounds) for case in cases])
            found[title], (seconds, peak) = tuple(costs[-1] / costs[0]), costs[-1]
            print(f"{name}, {title}: {seconds:.3f} s, {peak / 1e6:.0f} MB,", cell(found[title]))
    return found


def cell(ratios: tuple[float, float] | None) -> str:
    if ratios is None:
        return ""
    return " / ".join(f"**{r:.0f}**" if r > MOST_GROWTH else f"{r:.0f}" for r in ratios)


def main(names: list[str]) -> int:
    found = {name: growth(name) for name in names or DIMENSIONS}
    if not names:
        headings = [f"{name.capitalize()}, from {DIMENSIONS[name].small:,}" for name in found]
        rows = [[title, *(cell(own.get(title)) for own in found.values())] for title in OPERATIONS]
        rewrite_figures(ROOT / "docs" / "growth.md", table(["Operation", *headings], rows))
    return int(max(max(ratios) for own in found.values() for ratios in own.values()) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
