"""The decomposition against its definition, on curves whose noise is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastbag import (
    AutoForestRegressor,
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    bias_variance,
)
from fastbag.training.trainer import Trainer

TERMS = ("bias", "data_variance", "tree_variance")
NOISE = 0.09


def sine(random, n_rows):
    X = random.uniform(-3, 3, (n_rows, 1))
    return X, np.sin(X[:, 0]) + random.normal(scale=NOISE**0.5, size=n_rows)


def coin(random, n_rows):
    X = random.uniform(-3, 3, (n_rows, 2))
    return X, random.random(n_rows) < 1 / (1 + np.exp(-X[:, 0]))


def noise(random, n_rows):
    return random.random((n_rows, 3)), random.normal(size=n_rows)


def by_definition(model, generate, n_rows):
    """Return the terms from fresh training sets, each with several seeds, on fresh test rows."""
    random = np.random.default_rng(1)
    X, y = generate(random, 10_000)
    predictions = np.empty((80, 4, len(y)))
    for number, by_seed in enumerate(predictions):
        train = generate(random, n_rows)
        for seed, row in enumerate(by_seed):
            fitted = clone(model).set_params(random_state=4 * number + seed).fit(*train)
            row[:] = fitted.predict_proba(X)[:, 1] if y.dtype == bool else fitted.predict(X)
    error, over_seeds = ((predictions - y) ** 2).mean(), predictions.var(axis=1, ddof=1).mean()
    over_data = predictions.mean(axis=1).var(axis=0, ddof=1).mean() - over_seeds / 4
    return {
        "error": error,
        "bias": error - over_data - over_seeds,
        "data_variance": over_data,
        "tree_variance": over_seeds,
    }


@pytest.mark.parametrize(
    ("model", "generate"),
    [
        (BaggingRegressor(), sine),
        (BaggingRegressor(max_depth=2), sine),
        (RandomForestRegressor(max_features=1), noise),
        (RandomForestClassifier(max_depth=5), coin),
    ],
)
def test_the_terms_agree_with_refits_on_fresh_rows(model, generate):
    model.set_params(n_estimators=5, n_jobs=1)
    tables = [generate(np.random.default_rng(10 + seed), 600) for seed in range(40)]
    found = pd.DataFrame(
        bias_variance(model, {}, *t, n_repeats=2, random_state=k)[0] for k, t in enumerate(tables)
    )
    for name, expected in by_definition(model, generate, 200).items():
        assert found[name].mean() == pytest.approx(
            expected, rel=0.05 if name == "error" else 0.12
        ), name


def test_trees_remove_variance_and_only_depth_removes_bias(monkeypatch):
    fits, fit_model = [], Trainer.fit_model
    monkeypatch.setattr(Trainer, "fit_model", lambda trainer: fits.append(1) or fit_model(trainer))
    grid = {"max_depth": [1, None], "n_estimators": [1, 10, 100]}
    records = bias_variance(
        BaggingRegressor(), grid, *sine(np.random.default_rng(0), 6000), random_state=0
    )
    assert len(fits) == 5 * 3
    assert [list(record) for record in records] == [["max_depth", "trees", "error", *TERMS]] * 6
    stumps, trees = records[:3], records[3:]
    for each in (stumps, trees):
        assert len({record["bias"] for record in each}) == 1
        assert [r["tree_variance"] * r["trees"] for r in each] == pytest.approx(
            [each[0]["tree_variance"]] * 3
        )
    assert all(record["error"] == pytest.approx(sum(map(record.get, TERMS))) for record in records)
    assert trees[0]["bias"] == pytest.approx(NOISE, rel=0.06)
    assert stumps[0]["bias"] > 1.7 * NOISE


def test_bagged_least_squares_has_the_variances_of_the_theory():
    """With p coefficients on n rows, both variances are about p / n of the noise."""
    records = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = random.normal(size=(1200, 19))
        y = X.sum(axis=1) + random.normal(size=1200) + 1e7  # The offset would expose cancellation.
        model = BaggingRegressor(LinearRegression(), n_jobs=1)
        records += bias_variance(model, {"n_estimators": [1]}, X, y, n_repeats=2, random_state=seed)
    means = pd.DataFrame(records).mean()
    assert means["bias"] == pytest.approx(1, rel=0.08)
    assert [means["data_variance"], means["tree_variance"]] == pytest.approx(
        [20 / 400] * 2, rel=0.25
    )


@pytest.mark.parametrize("given", ["duplicates", "groups"])
def test_related_rows_stay_in_one_third(given):
    random = np.random.default_rng(0)
    X, y = (array.repeat(4, axis=0) for array in noise(random, 300))
    groups = None if given == "duplicates" else np.arange(1200) // 4
    X = X if groups is None else X + random.normal(size=X.shape) / 1e6
    [record] = bias_variance(BaggingRegressor(), {}, X, y, groups=groups, random_state=0)
    assert record["bias"] == pytest.approx(y.var(), rel=0.15)


def test_a_class_that_two_thirds_lack_counts_in_the_brier_score():
    X = np.arange(300.0)[:, None] // 150 + np.random.default_rng(0).random((300, 1)) / 10
    y = np.array(["a"] + ["b"] * 149 + ["c"] * 150)
    model = BaggingClassifier(max_depth=1, bootstrap=False)
    [record] = bias_variance(model, {}, X, y, random_state=0)
    assert record["error"] == pytest.approx(2 / 300, rel=0.05)  # Only the one row is wrong.


def test_a_seed_gives_the_same_records_for_a_pipeline_or_a_frame(friedman):
    X, y = friedman
    grid = {"max_depth": [2, 4], "ccp_alpha": [0, 0.1], "min_samples_split": [2, 0.1]}
    expected = bias_variance(RandomForestRegressor(), grid, X, y, n_repeats=1, random_state=3)
    for record in expected:
        alone = {name: [record[name]] for name in grid}
        [found] = bias_variance(
            RandomForestRegressor(),
            alone,
            pd.DataFrame(X),
            y,
            n_repeats=1,
            n_jobs=1,
            random_state=3,
        )
        assert found == pytest.approx(record)
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(max_depth=2))
    [piped] = bias_variance(pipeline, {}, X, y, n_repeats=1, random_state=3)
    assert piped["bias"] == pytest.approx(expected[0]["bias"])


@pytest.mark.parametrize("trees", [[10], [1, 10]])
def test_the_records_print_plot_and_pickle(friedman, trees):
    grid = {"max_depth": [1, None], "n_estimators": trees}
    records = bias_variance(BaggingRegressor(), grid, *friedman, n_repeats=1, random_state=0)
    assert all(text in repr(records) for text in ("full depth", "data variance", "a third"))
    assert [axes.get_title() for axes in records.plot(Figure())] == ["depth 1", "full depth"]
    assert repr(pickle.loads(pickle.dumps(records))) == repr(records)


def test_rows_in_time_order_get_a_warning(mixed_table):
    with pytest.warns(UserWarning, match='follow "when"'):
        bias_variance(BaggingRegressor(), {}, *mixed_table, n_repeats=1)


@pytest.mark.parametrize(
    ("model", "grid", "options", "cause"),
    [
        (LinearRegression(), {}, {}, "needs a fastbag forest"),
        (AutoForestRegressor(), {}, {}, "needs a fastbag forest"),
        (TransformedTargetRegressor(BaggingRegressor()), {}, {}, "end of a Pipeline"),
        (BaggingRegressor(), {"max_depth": [0]}, {}, "max_depth"),
        (BaggingRegressor(), {"n_estimators": [0, 5]}, {}, "n_estimators"),
        (BaggingRegressor(), {"depth": [2]}, {}, "depth"),
        (BaggingRegressor(), [], {}, "no candidate"),
        (BaggingRegressor(), {}, {"n_repeats": 0}, "n_repeats"),
        (BaggingRegressor(), {}, {"groups": np.arange(400) % 2}, "3 distinct rows or groups"),
    ],
)
def test_mistakes_are_named(friedman, model, grid, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        bias_variance(model, grid, *friedman, **options)
