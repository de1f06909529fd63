"""Error against time for forests that tune themselves. It rewrites the figures in docs/tuning.md.

python -m benchmarks.tuning --tables DIR     # DIR holds small/ and the larger tables.
"""

import argparse
import importlib
import os
import time
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn import ensemble

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.report import ROOT, duration, rewrite_figures, table
from benchmarks.workloads import Settings, read_table

LARGER = ("wine", "california", "diamonds", "adult", "letter", "flights")
OF_VALUES = {"abalone", "concrete", "izmir", "laser", "power-plant", "quake"}
OF_VALUES |= {"wine", "california", "diamonds", "flights"}
MOST_ROWS, TRIALS, MOST_LEVELS = 60_000, 30, 255
TUNED, DEFAULT, SKLEARN = "AutoForest", "default forest", "scikit-learn"
OPTUNA, BOOSTING = "Optuna", ("LightGBM", "HistGradientBoosting")


def error(found, y):
    """The mean squared error, or the Brier score of a column for each known class."""
    if found.ndim == 1:
        return np.mean((found - y) ** 2)
    right = y[:, None] == np.arange(found.shape[1])
    return np.mean(((found - right) ** 2).sum(axis=1) + (y < 0))


def answering(model, classes, encode=lambda X: X):
    return lambda X: (model.predict_proba if classes else model.predict)(encode(X))


def encoder(X, as_codes):
    """Return a function that makes categories of text, or codes where they have too many levels."""
    text = X.select_dtypes(exclude="number")
    levels = {
        name: pd.Index(column.dropna().unique()).sort_values() for name, column in text.items()
    }

    def encode(rows):
        codes = {name: known.get_indexer(rows[name]) for name, known in levels.items()}
        return rows.assign(**{
            name: codes[name] if as_codes or len(known) > MOST_LEVELS
            else pd.Categorical.from_codes(codes[name], range(len(known)))
            for name, known in levels.items()
        })  # fmt: skip

    return encode


def kind(module, family, classes):
    return getattr(module, family + ("Classifier" if classes else "Regressor"))


def ours(family):
    def fit(X, y, classes, seed):
        model = kind(fastbag, family, classes)(n_jobs=THREADS, random_state=seed)
        return answering(model.fit(X, y), classes)

    return fit


def scikit_learn(X, y, classes, seed, **params):
    encode = encoder(X, as_codes=True)
    model = kind(ensemble, "RandomForest", classes)(n_jobs=THREADS, random_state=seed, **params)
    return answering(model.fit(encode(X), y), classes, encode)


def optuna(X, y, classes, seed):
    """A trial is one fit, scored out of bag, and the best trial's forest is kept."""
    library = importlib.import_module("optuna")
    library.logging.set_verbosity(library.logging.WARNING)
    encode, best = encoder(X, as_codes=True), [np.inf, None]
    encoded = encode(X)

    def objective(trial):
        model = kind(ensemble, "RandomForest", classes)(
            max_features=trial.suggest_float("max_features", 0.1, 1),
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 32, log=True),
            max_samples=trial.suggest_float("max_samples", 0.5, 1),
            oob_score=True, n_jobs=THREADS, random_state=seed,
        ).fit(encoded, y)  # fmt: skip
        found = error(model.oob_decision_function_ if classes else model.oob_prediction_, y)
        if found < best[0]:
            best[:] = found, model
        return found

    library.create_study(sampler=library.samplers.TPESampler(seed=seed)).optimize(objective, TRIALS)
    return answering(best[1], classes, encode)


def fastforest(X, y, classes, seed):
    os.environ.setdefault("RAYON_NUM_THREADS", str(THREADS))
    library = importlib.import_module("fastforest")
    model = (library.FastForestClassifier if classes else library.FastForest)(
        seed=seed, allow_new_missing=True
    )
    return answering(model.fit(X, y), classes)


def ydf(X, y, classes, seed):
    library = importlib.import_module("ydf")
    library.verbose(0)
    task = library.Task.CLASSIFICATION if classes else library.Task.REGRESSION
    learner = library.RandomForestLearner(
        label="(y)", task=task, num_threads=THREADS, random_seed=seed
    )
    model = learner.train(X.assign(**{"(y)": y}))

    def answer(rows):
        found = model.predict(rows)
        if not classes:
            return found
        found = np.column_stack([1 - found, found]) if found.ndim == 1 else found
        return found[:, np.argsort(np.array(model.label_classes(), int))]

    return answer


def lightgbm(X, y, classes, seed):
    library, encode = importlib.import_module("lightgbm"), encoder(X, as_codes=False)
    model = kind(library, "LGBM", classes)(n_jobs=THREADS, random_state=seed, verbose=-1)
    return answering(model.fit(encode(X), y), classes, encode)


def histogram_boosting(X, y, classes, seed):
    encode = encoder(X, as_codes=False)
    model = kind(ensemble, "HistGradientBoosting", classes)(random_state=seed)
    return answering(model.fit(encode(X), y), classes, encode)


MODELS = {
    TUNED: ours("AutoForest"),
    DEFAULT: ours("RandomForest"),
    SKLEARN: scikit_learn,
    OPTUNA: optuna,
    "fastforest": fastforest,
    "YDF": ydf,
    **dict(zip(BOOSTING, (lightgbm, histogram_boosting), strict=True)),
}


def measure(X, y, classes, n_splits, models=MODELS):
    """Return each model's mean error on a quarter of the rows, and its median time to fit."""
    runs = {name: [] for name in models}
    for seed in range(n_splits):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
        target = y
        if classes:  # Numbered as in the training rows, where a rare class may be lacking.
            target = pd.Index(np.unique(y[train])).get_indexer(y)
        for name, fit in models.items():
            rows = X.iloc[train]
            began = time.perf_counter()
            answer = fit(rows, target[train], classes, seed)
            seconds = time.perf_counter() - began
            runs[name].append((error(np.asarray(answer(X.iloc[test])), target[test]), seconds))
    return pd.DataFrame(
        {name: [np.mean(run, axis=0)[0], np.median(run, axis=0)[1]] for name, run in runs.items()},
        index=["error", "seconds"],
    )


def read_tables(folder):
    for path in sorted((folder / "small").glob("*.csv")):
        frame = pd.read_csv(path)
        yield "small", path.stem, frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    for name in LARGER:
        X, y = read_table(name, Settings(tables=folder))
        yield "larger", name, X[:MOST_ROWS], y[:MOST_ROWS]


def ratios(results):
    """Return errors over the default forest's, and times over scikit-learn's, by table."""
    errors, seconds = (results.xs(key, level=2) for key in ("error", "seconds"))
    return errors.div(errors[DEFAULT], axis=0), seconds.div(seconds[SKLEARN], axis=0), seconds


def figure(value):
    return "" if np.isnan(value) else f"{value:.2f}"


def write_figures(results):
    errors, times, seconds = ratios(results)
    parts = [ratio.loc[size] for size in ("small", "larger") for ratio in (errors, times)]
    means = [[name, *(figure(gmean(part[name])) for part in parts)] for name in MODELS]
    by_table = [
        [
            key[1],
            f"{errors.loc[key, TUNED]:.2f}",
            f"{duration(seconds.loc[key, TUNED])} ({times.loc[key, TUNED]:.2f})",
            *(figure(errors.loc[key, name]) for name in list(MODELS)[3:]),
        ]
        for key in errors.index
    ]
    sooner = gmean(seconds.loc["small", OPTUNA] / seconds.loc["small", TUNED])
    boosted = errors[errors[list(BOOSTING)].min(axis=1) < errors[TUNED]].index
    peers = ("scikit-learn", "optuna", "fastforest", "ydf", "lightgbm")
    return "\n\n".join([
        table(["Model", "Small: error", "Small: time", "Larger: error", "Larger: time"], means),
        f"AutoForest finishes {sooner:.0f}× sooner than Optuna on the small tables. "
        f"Boosting has the lower error on {len(boosted)} of the {len(errors)} tables: "
        f"{', '.join(name for _, name in boosted)}.",
        table(["Table", "AutoForest", "Its time", *list(MODELS)[3:]], by_table),
        f"Versions: {', '.join(f'{name} {metadata.version(name)}' for name in peers)}.",
    ])  # fmt: skip


def draw_chart(results, path):
    errors, times, _ = ratios(results)
    chart = Figure((10, 4.2), layout="constrained")
    for axes, size in zip(chart.subplots(1, 2, sharey=True), ("small", "larger"), strict=True):
        for name, marker in zip(MODELS, "*osD^vPX", strict=True):
            point = gmean(times.loc[size, name]), gmean(errors.loc[size, name])
            axes.plot(*point, marker, markersize=16 if name == TUNED else 8, label=name)
        axes.set(xscale="log", xlabel="time to fit, over scikit-learn's")
        axes.set(title=f"{len(errors.loc[size])} {size} tables", xlim=(0.05, 60))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    chart.axes[0].set_ylabel("held-out error, over the default forest's")
    chart.legend(handles=chart.axes[0].lines, loc="outside right center", frameon=False)
    chart.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--results", type=Path, help="A CSV file to write, or if it exists to use.")
    options = parser.parse_args()
    if options.results and options.results.exists():
        results = pd.read_csv(options.results, index_col=[0, 1, 2])
    else:
        found = {}
        for size, name, X, y in read_tables(options.tables):
            classes = name not in OF_VALUES
            measure(X[:1000], y[:1000], classes, 1, {TUNED: MODELS[TUNED]})  # Loads the kernels.
            models = {n: fit for n, fit in MODELS.items() if n != OPTUNA or size == "small"}
            found[size, name] = measure(X, y, classes, options.splits, models)
            print(name, found[size, name], sep="\n", flush=True)
        results = pd.concat(found)
        if options.results:
            results.to_csv(options.results)
    rewrite_figures(ROOT / "docs" / "tuning.md", write_figures(results))
    draw_chart(results, ROOT / "docs" / "images" / "tuning.png")


if __name__ == "__main__":
    main()
