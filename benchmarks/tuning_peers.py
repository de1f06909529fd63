"""The models that `tuning.py` compares.

Each is a function `fit(X, y, classes, seed)`, where `classes` says whether y holds class indices.
It returns a function that gives the predictions or the probabilities for new rows.
"""

import importlib
import os
from functools import partial

import numpy as np
import pandas as pd
from sklearn import ensemble

import fastbag
from benchmarks.libraries import THREADS

TRIALS, MOST_LEVELS = 30, 255
TUNED, ALONE, DEFAULT, SKLEARN = "AutoForest", "boosting=False", "default forest", "scikit-learn"
CATBOOST, CHIMERA, STOPPED = "CatBoost", "ChimeraBoost", "LightGBM, stopped early"


def error(found, y):
    """The mean squared error, or the Brier score of a column for each known class."""
    if found.ndim == 1:
        return np.mean((found - y) ** 2)
    right = y[:, None] == np.arange(found.shape[1])
    return np.mean(((found - right) ** 2).sum(axis=1) + (y < 0))


def answering(model, classes, encode=lambda X: X):
    return lambda X: (model.predict_proba if classes else model.predict)(encode(X))


def encoder(X, as_codes):
    """Return a function that makes categories of text, or codes where they have too many levels.

    It also numbers the columns, since LightGBM refuses some names.
    """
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
        }).rename(columns=X.columns.get_loc)  # fmt: skip

    return encode


def kind(module, family, classes):
    return getattr(module, family + ("Classifier" if classes else "Regressor"))


def ours(family, X, y, classes, seed, **params):
    model = kind(fastbag, family, classes)(n_jobs=THREADS, random_state=seed, **params)
    return answering(model.fit(X, y), classes)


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


def stopped_lightgbm(X, y, classes, seed):
    """Up to 2,000 rounds, with a patience of 50 on the first tenth of the shuffled rows."""
    library, encode = importlib.import_module("lightgbm"), encoder(X, as_codes=False)
    model = kind(library, "LGBM", classes)(
        n_estimators=2000, learning_rate=0.05, n_jobs=THREADS, random_state=seed, verbose=-1
    )
    encoded, is_held = encode(X), np.arange(len(y)) < len(y) // 10
    if classes:
        is_held &= pd.Series(y[::-1]).duplicated().to_numpy()[::-1]  # Each class stays in training.
    stopping = [library.early_stopping(50, verbose=False)]
    held = {"eval_X": encoded[is_held], "eval_y": y[is_held]}
    model.fit(encoded[~is_held], y[~is_held], **held, callbacks=stopping)
    return answering(model, classes, encode)


def with_text(X):
    """Return the positions of the text columns, and a function that fills their missing cells."""
    names = list(X.select_dtypes(exclude="number"))

    def fill(rows):
        return rows.assign(
            **{name: rows[name].astype(object).fillna("(missing)") for name in names}
        )

    return [X.columns.get_loc(name) for name in names], fill


def catboost(X, y, classes, seed):
    (positions, fill), library = with_text(X), importlib.import_module("catboost")
    model = kind(library, "CatBoost", classes)(
        thread_count=THREADS, random_seed=seed, verbose=0, allow_writing_files=False
    )
    return answering(model.fit(fill(X), y, cat_features=positions), classes, fill)


def chimeraboost(X, y, classes, seed):
    (positions, fill), library = with_text(X), importlib.import_module("chimeraboost")
    model = kind(library, "ChimeraBoost", classes)(thread_count=THREADS, random_state=seed)
    return answering(model.fit(fill(X), y, cat_features=positions or None), classes, fill)


MODELS = {
    TUNED: partial(ours, "AutoForest"),
    ALONE: partial(ours, "AutoForest", boosting=False),
    DEFAULT: partial(ours, "RandomForest"),
    SKLEARN: scikit_learn,
    CATBOOST: catboost,
    CHIMERA: chimeraboost,
    "LightGBM": lightgbm,
    STOPPED: stopped_lightgbm,
}
OTHER_FORESTS = {"Optuna": optuna, "fastforest": fastforest, "YDF": ydf}
