"""`Study`: its records, its comparisons across tables, its failures and its checkpoint."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.stats import friedmanchisquare, gmean
from sklearn.datasets import load_iris, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from fastbag import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    Study,
)
from fastbag.studies.tables import infer_task
from fastbag.training.trainer import Trainer

TABLES = {
    "smooth": make_friedman1(150, 6, noise=0.5, random_state=0),
    "noisy": make_friedman1(150, 6, noise=5, random_state=1),
    "iris": load_iris(return_X_y=True),
}
FAMILIES, GRID = ["bagging", "forest", "extra"], {"max_depth": [1, None], "n_estimators": [3, 9]}
SETTING = ["family", "max_depth"]


@pytest.fixture(scope="module")
def study():
    return Study(FAMILIES, GRID, cv="3x2", n_seeds=2).run(TABLES)


def without_times(records):
    return [{k: v for k, v in record.items() if not k.endswith("_time")} for record in records]


def test_each_record_is_the_score_of_its_own_model(study):
    records = study.results()
    assert pl.DataFrame(records).shape == (3 * 3 * 4 * 6 * 2 * 2, 10)
    assert study.tasks_ == {"smooth": "regression", "noisy": "regression", "iris": "classification"}
    assert {r["metric"] for r in records if r["table"] == "iris"} == {"neg_brier_score", "accuracy"}
    frame = pd.DataFrame(records).query("table == 'noisy' and family == 'extra' and max_depth == 1")
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    for (trees, seed, metric), rows in frame.groupby(["trees", "seed", "metric"]):
        model = ExtraTreesRegressor(trees, max_depth=1, random_state=seed)
        expected = cross_val_score(model, *TABLES["noisy"], cv=folds, scoring=metric)
        assert rows.sort_values("split").value.tolist() == pytest.approx(expected)


def test_errors_and_ranks_follow_from_the_records(study):
    frame = pd.DataFrame(study.results()).fillna({"max_depth": 0})
    frame = frame[(frame.trees == 9) & frame.metric.str.startswith("neg_")]
    errors = -frame.pivot_table("value", "table", SETTING)
    ranks, ratios = errors.round(10).rank(axis=1), errors.div(errors.min(axis=1), axis=0)
    rows = study.ranks()
    assert [row["mean_rank"] for row in rows] == pytest.approx(sorted(ranks.mean()))
    for row in rows:
        key = row["family"], row["max_depth"] or 0
        assert row["mean_rank"] == pytest.approx(ranks[key].mean())
        assert row["relative_to_best"] == pytest.approx(gmean(ratios[key]))
        assert row["worst_relative_to_best"] == pytest.approx(ratios[key].max())
    baselines = {
        "smooth": TABLES["smooth"][1].var(),
        "noisy": TABLES["noisy"][1].var(),
        "iris": 2 / 3,
    }
    for row in study.errors():
        error = errors[row["family"], row["max_depth"] or 0][row["table"]]
        assert row["error"] == pytest.approx(error)
        assert row["relative_to_baseline"] == pytest.approx(error / baselines[row["table"]])
    statistic = friedmanchisquare(*ranks.to_numpy().T).statistic
    assert study.friedman_test()["statistic"] == pytest.approx(statistic)
    assert study.best_default().items() >= rows[0].items()
    assert rows[0]["max_depth"] is None


def test_on_pure_noise_nothing_beats_the_baseline_or_another_seed():
    random, p_values = np.random.default_rng(0), []
    families = {
        str(seed): ExtraTreesRegressor(3, max_depth=2, random_state=seed) for seed in range(3)
    }
    for _ in range(12):
        tables = {str(k): (random.random((60, 2)), random.normal(size=60)) for k in range(5)}
        study = Study(families, cv=2, scoring="neg_mean_squared_error", n_jobs=1).run(tables)
        assert study.best_default()["relative_to_baseline"] > 1
        p_values.append(study.friedman_test()["p_value"])
    assert np.sum(np.array(p_values) <= 0.05) <= 2


def test_it_prints_plots_and_pickles(study):
    text = repr(study)
    assert all(
        words in text for words in ("mean rank", "Best single default", "Friedman test on 3")
    )
    assert repr(pickle.loads(pickle.dumps(study))) == text
    assert b"fastbag.studies" not in pickle.dumps(study)
    assert len(study.plot_ranks(Figure().subplots()).texts) == 6
    assert study.plot_errors(Figure().subplots()).images[0].get_array().shape == (6, 3)
    assert len(study.plot_curves(Figure().subplots()).lines) == 6


def test_one_table_and_one_setting_can_be_reported():
    study = Study("forest", {"n_estimators": [2]}, cv=2).run({"iris": TABLES["iris"]})
    assert "needs two tables and two settings" in repr(study)
    assert np.isnan(study.friedman_test()["p_value"])
    for plot in (study.plot_ranks, study.plot_errors, study.plot_curves):
        assert plot(Figure().subplots()).has_data()


def test_a_table_that_fails_is_reported_and_the_others_go_on():
    def unreadable():
        raise OSError("The disk is gone.")

    X, y = TABLES["smooth"]
    tables = {
        "nan": (X, y * np.nan),
        "good": lambda: (X, y),
        "gone": unreadable,
        "tiny": (X[:2], y[:2]),
    }
    with pytest.warns(UserWarning, match="failed, and is left out") as caught:
        study = Study(FAMILIES, GRID, cv=3).run(tables)
    assert list(study.failures_) == ["nan", "gone", "tiny"]
    assert (len(caught), study.failures_["gone"]) == (3, "The disk is gone.")
    alone = Study(FAMILIES, GRID, cv=3).run({"good": (X, y)})
    assert without_times(study.results()) == without_times(alone.results())
    assert 'The table "gone" failed' in repr(study)
    with pytest.raises(ValueError, match=r"Every table failed.*disk is gone"):
        Study(FAMILIES).run({"gone": unreadable})


def test_families_of_your_own_take_the_parameters_that_they_have():
    neighbours = (
        BaggingRegressor(KNeighborsRegressor(), 2),
        BaggingClassifier(KNeighborsClassifier(), 2),
    )
    grid = {"estimator__n_neighbors": [1, 5], "min_samples_leaf": [1, 2, 9], "n_estimators": [3]}
    study = Study({"knn": neighbours, "trees": "forest"}, grid, cv=2).run(TABLES)
    settings = {
        (r["family"], r["estimator__n_neighbors"], r["min_samples_leaf"]) for r in study.ranks()
    }
    assert settings == {
        ("knn", 1, None),
        ("knn", 5, None),
        *(("trees", None, n) for n in (1, 2, 9)),
    }


def test_a_parameter_of_one_task_ties_on_the_tables_of_the_other():
    grid = {"class_weight": [None, {0: 1, 1: 50, 2: 1}], "max_depth": [1]}
    family = {"f": (ExtraTreesRegressor(3), ExtraTreesClassifier(5))}
    study = Study(family, grid, cv=2).run(TABLES)
    assert [row["rank"] for row in study.errors()] == [1.5, 1.5, 1.5, 1.5, 1, 2]
    assert study.n_fits_ == 2 + 2 + 4
    assert len(study.plot_curves(Figure().subplots()).lines) == 2


def test_each_table_gets_the_scorers_of_its_task():
    scoring = ["roc_auc_ovr", "neg_mean_absolute_error", "f1_macro"]
    study = Study("forest", GRID, cv=2, scoring=scoring).run(TABLES)
    found = {(record["table"], record["metric"]) for record in study.results()}
    assert found == {
        ("iris", "roc_auc_ovr"),
        ("iris", "f1_macro"),
        *((t, scoring[1]) for t in ("smooth", "noisy")),
    }
    iris = next(row for row in study.errors() if row["table"] == "iris")
    assert iris["relative_to_baseline"] == pytest.approx(iris["error"] / 0.5)


@pytest.mark.parametrize("cv", ["auto", "oob", "2x2", KFold(3, shuffle=True, random_state=0)])
def test_duplicate_rows_do_not_flatter_a_study(cv):
    random = np.random.default_rng(0)
    table = random.random((800, 3)).repeat(3, axis=0), random.normal(size=800).repeat(3)
    [row] = Study("forest", {"n_estimators": [30]}, cv=cv).run({"tripled": table}).errors()
    assert row["relative_to_baseline"] > 1


def test_groups_stay_together_and_dates_give_splits_in_time():
    random = np.random.default_rng(0)
    groups = np.arange(300) // 5
    grouped = (groups + random.random(300) / 9)[:, None], random.normal(size=60)[groups], groups
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300)})
    tables = {"grouped": grouped, "trend": (days, np.arange(300.0))}
    by_groups, in_time = Study("forest", {"n_estimators": [20]}).run(tables).errors()
    assert by_groups["relative_to_baseline"] > 1
    assert in_time["error"] > 500  # Shuffled folds would give about 1.


def test_an_interrupted_study_resumes_and_grows(tmp_path, monkeypatch):
    study = Study(FAMILIES, GRID, cv=2, n_jobs=1, checkpoint=tmp_path)
    fits, fit_model = [], Trainer.fit_model

    def interrupted(trainer):
        fits.append(trainer.settings.sampling.n_members)
        if fits.count(9) == 8 and fits[-1] == 9:
            raise KeyboardInterrupt
        return fit_model(trainer)

    monkeypatch.setattr(Trainer, "fit_model", interrupted)
    with pytest.raises(KeyboardInterrupt, match="study again to resume") as interrupt:
        study.run(TABLES)
    monkeypatch.undo()
    study.run(TABLES)
    assert (study.n_fits_, study.n_resumed_) == (18, 7)
    assert interrupt.value.results == study.results()[: 7 * 4 * 2]
    study.grid = GRID | {"max_depth": [1, 3, None]}
    study.run(TABLES | {"more": make_friedman1(50, random_state=2)})
    assert (study.n_fits_, study.n_resumed_) == (18 + 24, 18)
    fresh = Study(FAMILIES, study.grid, cv=2).run(TABLES)
    assert without_times(study.results())[: len(fresh.results())] == without_times(fresh.results())


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(60) % 3, "classification"),
        (np.arange(60) % 2 * 7.5, "classification"),
        (np.array(list("abc") * 20), "classification"),
        (pd.Series(np.arange(60) % 3 * 10).astype("category"), "classification"),
        (np.arange(60) % 3 * 1.0, "regression"),
        (np.arange(60) % 6 + 3, "regression"),
        (np.arange(60), "regression"),
    ],
)
def test_the_task_is_inferred_from_y(y, task):
    assert infer_task(y) == task


def test_the_task_can_be_given_or_follow_from_the_families():
    iris, regression = {"iris": TABLES["iris"]}, {"iris": "regression"}
    assert Study("forest", GRID, cv=2).run(iris, tasks=regression).tasks_ == regression
    assert Study({"ridge": BaggingRegressor(Ridge(), 2)}, cv=2).run(iris).tasks_ == regression


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"families": ["boosting"]}, 'no family "boosting"'),
        ({"families": []}, "at least one family"),
        ({"families": [BaggingRegressor()]}, "a dict of estimators"),
        ({"families": {"a": Ridge()}}, "needs a fastbag"),
        ({"families": {"a": [BaggingRegressor(), BaggingRegressor()]}}, "one of each"),
        ({"grid": {"max_dept": [1]}}, 'Did you mean "max_depth"'),
        ({"grid": {"max_depth": [0]}}, "Every table failed.*max_depth"),
        ({"cv": 1}, "cv takes"),
        ({"cv": "5x0"}, "cv takes"),
        ({"cv": "5x99999"}, "1,000"),
        ({"n_seeds": 0}, "n_seeds"),
        ({"random_state": None}, "random_state"),
        ({"scoring": "best"}, "names of scikit-learn scorers"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Study(**{"families": FAMILIES} | arguments).run(TABLES)


def test_results_need_a_run_and_a_run_needs_named_tables():
    with pytest.raises(NotFittedError, match="run"):
        Study(FAMILIES).ranks()
    with pytest.raises(TypeError, match="dict of tables"):
        Study(FAMILIES).run(list(TABLES.values()))
    with pytest.raises(ValueError, match="tasks maps"):
        Study(FAMILIES).run(TABLES, tasks={"irs": "regression"})
