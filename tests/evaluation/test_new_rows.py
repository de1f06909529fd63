"""Reported figures against fresh rows of the same generator. benchmarks/validation.py has more."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold

import fastbag
from benchmarks import traps, validation
from benchmarks.validation import measure, ratio
from fastbag import (
    AutoForestClassifier,
    AutoForestRegressor,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    SweepCV,
)
from tests.helpers import slow_except

pytestmark = pytest.mark.filterwarnings("ignore:fastbag left out the id column")
MSE = "neg_mean_squared_error"
EXCHANGEABLE = [name for name in traps.TRAPS if name not in (*traps.IN_TIME, "skew")]


def drawn(trap, n_rows, seed=0):
    return trap(np.random.default_rng(seed), n_rows)


def covered(model, table, coverage=0.9):
    lower, upper = model.predict_interval(table.new_X, coverage)
    return np.mean((lower <= table.new_y) & (table.new_y <= upper))


@pytest.mark.parametrize("trap", slow_except(EXCHANGEABLE, "signal", "duplicates", "noisy levels"))
@pytest.mark.parametrize("entry", ["AutoForest", *validation.ALWAYS_OUT_OF_BAG])
def test_scores_and_intervals_hold_on_fresh_rows(entry, trap):
    runs = measure(trap, entry, 900, range(3))
    if not (entry in validation.PLAIN_FORESTS and "duplicates" in trap):  # As in scikit-learn.
        # Out of bag, a rare level's target mean comes from fewer rows than a new row's does.
        assert 0.85 < ratio(runs) < (1.45 if trap == "rare levels" else 1.2)
    assert "coverage" not in runs or 0.865 < runs.coverage.mean() < 0.945


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["noise", "duplicates with ids", "groups", "rare class", "trend"])
def test_the_commands_hold_on_fresh_rows_and_agree_about_the_baseline(trap):
    runs = pd.concat(
        measure(trap, f"fastbag {name}", 1200, [0]) for name in ("fit", "tune", "sweep")
    )
    assert (runs.reported / runs.fresh).between(0.7, 1.45).all()
    assert "coverage" not in runs or runs.coverage.between(0.83, 0.98).all()
    assert runs.baseline.max() / runs.baseline.min() < 1.001
    assert (runs.better == (trap != "noise")).all()


@pytest.mark.slow
@pytest.mark.parametrize("trap", traps.IN_TIME)
def test_a_tuned_forest_holds_on_later_rows(trap):
    runs, default = (
        measure(trap, name, 400, range(40)) for name in ("AutoForest", "Random forest")
    )
    assert runs.fresh.mean() < 1.05 * default.fresh.mean()
    assert 0.7 < (runs.reported / runs.fresh).median() < 1.4
    assert 0.82 < runs.coverage.mean() < 0.97


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["noise", "text noise", "duplicates", "skew", "rare class"])
def test_a_tuned_forest_is_no_worse_than_a_default_one(trap):
    tuned, default = (
        measure(trap, name, 300, range(10)) for name in ("AutoForest", "Random forest")
    )
    assert (tuned.fresh / default.fresh).max() < 1.2
    assert (tuned.fresh / default.fresh).mean() < 1.02


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_columns", "n_levels"), [(3000, 20, 25), (6000, 6, 5)])
def test_target_means_of_large_levels_find_nothing_in_noise(n_rows, n_columns, n_levels):
    areas = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.integers(n_levels, size=(n_rows, n_columns))).map("L{}".format)
        y = random.random(n_rows) < 0.05
        plain = RandomForestClassifier(derive="target_means", oob_score=True, random_state=seed)
        models = plain.fit(X, y), AutoForestClassifier(random_state=seed).fit(X, y)
        areas.append([roc_auc_score(y, model.oob_decision_function_[:, 1]) for model in models])
    assert np.abs(np.mean(areas, axis=0) - 0.5).max() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["noisy levels", "text noise"])
def test_set_splits_give_useless_levels_no_importance(trap):
    runs = measure(trap, "Forest with set splits", 900, range(6))
    assert np.concatenate(runs["false"]).mean() < 0.1


def test_a_single_mean_for_a_few_large_levels_does_not_flatter():
    ratios = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        levels = random.integers(6, size=(8, 16_000))
        X = pd.DataFrame(levels.T).map("L{}".format)
        y = sum(random.normal(size=6)[own] / 5 for own in levels) + random.normal(size=len(X))
        model = RandomForestRegressor(max_depth=5, derive="target_means", oob_score=True)
        model.set_params(random_state=seed).fit(X[:8000], y[:8000])
        ratios.append(
            model.oob_error_curve_[-1] / np.mean((model.predict(X[8000:]) - y[8000:]) ** 2)
        )
    assert np.mean(ratios) == pytest.approx(1, abs=0.025)


@pytest.mark.parametrize("trap", [traps.sorted_ids, traps.some_ids])
def test_ids_do_not_harm_the_model(trap):
    table = drawn(trap, 300)
    model = RandomForestRegressor(random_state=0)
    without = model.fit(table.X.drop(columns="id"), table.y).score(table.new_X, table.new_y)
    assert model.fit(table.X, table.y).score(table.new_X, table.new_y) > without - 0.02


def test_levels_that_first_appear_in_a_test_split_count_as_new():
    batches = np.arange(600) // 10
    X, y = pd.DataFrame({"batch": [f"B{k:02}" for k in batches]}), batches >= 30
    folds = list(GroupKFold(5).split(X, y, batches))
    assert -AutoForestClassifier(cv=folds, random_state=0).fit(X, y).best_score_ > 0.2


@pytest.mark.parametrize("repeats", [2, 3, 8])
def test_intervals_and_importances_of_a_plain_forest_allow_for_duplicates(repeats):
    coverages, findings = [], []
    for seed in range(3):
        table = drawn(traps.signal, 400, seed)
        X, y = pd.concat([table.X] * repeats), np.tile(table.y, repeats)
        model = RandomForestRegressor(quantiles=True, random_state=seed).fit(X, y)
        mean, error = model.oob_permutation_importance(X, y)
        coverages.append(covered(model, table))
        findings.append(mean / error)
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.035)
    assert np.min(findings, axis=0)[:2].min() > 4 > 3 > np.max(findings, axis=0)[2:].max()


def test_target_means_do_not_hold_a_rows_duplicates():
    table = drawn(traps.signal, 600)
    X, new_X = (
        X.assign(shop=(X.x3 * 1e6 % 150).map("S{:.0f}".format)) for X in (table.X, table.new_X)
    )
    X, y = pd.concat([X] * 3), np.tile(table.y, 3)
    model = RandomForestRegressor(derive="target_means", quantiles=True, random_state=0).fit(X, y)
    mean, error = model.oob_permutation_importance(X, y)
    assert mean[-1] < 3 * error[-1]
    assert covered(model, table._replace(new_X=new_X)) > 0.87


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor, AutoForestRegressor])
def test_the_target_of_a_row_of_weight_zero_changes_no_figure(kind, tmp_path):
    table, found = drawn(traps.zero_weights, 600), []
    settings = {
        RandomForestRegressor: {"oob_score": True},
        ExtraTreesRegressor: {"oob_score": True, "max_samples": 0.5},
    }.get(kind, {})
    for y in table.y, np.where(table.weights, table.y, 3):
        model = kind(40, quantiles=True, random_state=0, **settings).fit(table.X, y, table.weights)
        model.save(tmp_path / "model")
        importance = fastbag.load(tmp_path / "model").oob_permutation_importance(table.X, y)
        bounds = model.predict_interval(table.new_X[:50])
        found.append([model.oob_score_, model.oob_error_curve_, importance, bounds])
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("cv", ["auto", 3])
def test_a_tuned_forest_is_that_of_the_rows_with_weight(cv):
    table = drawn(traps.rare_levels, 300)
    kept = np.arange(300) % 3 > 0
    whole, part = (
        AutoForestRegressor(20, cv=cv, quantiles=True, random_state=0).fit(*rows)
        for rows in [(table.X, table.y, kept), (table.X[kept], table.y[kept])]
    )
    if cv == "auto":  # A cross-validator divides the two tables at other rows.
        assert whole.search_results_ == part.search_results_
        assert_array_equal(*(model.predict_interval(table.new_X) for model in (whole, part)))
        assert_array_equal(whole.oob_prediction_[kept], part.oob_prediction_)
    assert_array_equal(whole.oob_prediction_[~kept], whole.predict(table.X[~kept]))
    assert all(kept[rows].all() for rows in whole.estimators_samples_)


@pytest.mark.slow
@pytest.mark.parametrize("steepness", [1, 2])
@pytest.mark.parametrize("sign", [1, -1])
def test_calibration_leaves_the_small_values_of_a_skewed_target_sound(steepness, sign):
    figures = []
    for seed in range(6):
        X, y, new_X, new_y, *_ = traps.skew(np.random.default_rng(seed), 300, steepness)
        model = AutoForestRegressor(quantiles=True, random_state=seed).fit(X, sign * y)
        tuned, (lower, upper) = model.predict(new_X), model.predict_interval(new_X)
        default = RandomForestRegressor(random_state=seed).fit(X, sign * y).predict(new_X)
        small = new_y < np.quantile(new_y, 0.25)
        errors = [np.median(np.abs(sign * own / new_y - 1)[small]) for own in (tuned, default)]
        figures.append(errors[0] / errors[1])
        assert np.mean(tuned == sign * y.min()) < 0.02
        assert ((lower <= tuned) & (tuned <= upper)).all()
    assert np.mean(figures) < 1.15


@pytest.mark.slow
@pytest.mark.parametrize("integers", [False, True])
def test_a_tuned_interval_holds_its_prediction_and_its_coverage(integers):
    coverages, found = [0.1, 0.5, 0.9], []
    for seed in range(4):
        table = drawn(traps.signal, 2000, seed)
        table = table._replace(y=table.y.round(), new_y=table.new_y.round()) if integers else table
        model = AutoForestRegressor(quantiles=True, random_state=seed).fit(table.X, table.y)
        (lower, upper), middle = (
            model.predict_interval(table.new_X, 0.1),
            model.predict(table.new_X),
        )
        assert ((lower <= middle) & (middle <= upper)).all()
        found.append([covered(model, table, coverage) for coverage in coverages])
    assert np.mean(found, axis=0) == pytest.approx(coverages, abs=0.025)


def test_a_candidate_that_cannot_be_scored_loses(cli):
    random, scoring = np.random.default_rng(0), "neg_mean_poisson_deviance"
    X = random.random((4200, 3))
    y = random.poisson(0.2 + 2 * X[:, 0])
    model = AutoForestRegressor(scoring=scoring, random_state=0).fit(X[:200], y[:200])
    fresh = mean_poisson_deviance(y[200:], model.predict(X[200:]))
    assert -model.best_score_ == pytest.approx(fresh, rel=0.2)
    with pytest.raises(ValueError, match="non-negative y"):
        model.fit(X[:200], -y[:200])
    pd.DataFrame(X[:200]).add_prefix("x").assign(y=y[:200]).to_csv("counts.csv", index=False)
    for command in (["tune"], ["sweep", "--trees", "1,30", "--depths", "2,none"]):
        assert cli(*command, "counts.csv", "--scoring", scoring, "--save", "model")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("trap", ["correlated noise", "text noise", "groups", "duplicates"])
@pytest.mark.parametrize("n_trees", [15, 100])
def test_importances_of_useless_columns_scatter_as_their_standard_errors_say(trap, n_trees):
    scores = []
    for seed in range(8 if "noise" in trap else 25):
        table = drawn(traps.TRAPS[trap], 600, seed)
        kind = RandomForestClassifier if table.classifies else RandomForestRegressor
        model = kind(n_trees, random_state=seed).fit(table.X, table.y, groups=table.groups)
        mean, error = model.oob_permutation_importance(table.X, table.y)
        useless = table.X.columns.isin(table.useless)
        scores += list(mean[useless] / error[useless])
    assert np.mean(np.array(scores) > 2) <= 0.1
    assert 0.7 < np.std(scores) < 1.3


@pytest.mark.parametrize("trap", [traps.signal, traps.skew])
def test_importance_is_what_the_forest_loses_on_fresh_rows(trap):
    table = drawn(trap, 2000)
    model = RandomForestRegressor(random_state=0).fit(table.X, table.y)
    mean, error = model.oob_permutation_importance(table.X, table.y)
    usual = validation.loss(model.predict(table.new_X), table.new_y)
    for name, own, own_error in zip(table.X, mean, error, strict=True):
        shuffled = table.new_X.assign(**{name: np.roll(table.new_X[name], 1)})
        fresh = validation.loss(model.predict(shuffled), table.new_y) - usual
        assert own == pytest.approx(fresh, abs=3 * own_error)


@pytest.mark.slow
@pytest.mark.parametrize("sweep", validation.SWEEPS)
@pytest.mark.parametrize("comparison", validation.COMPARISONS)
def test_a_sweeps_standard_error_covers_new_rows_and_new_seeds(comparison, sweep):
    assert 0.7 < validation.error_bars(comparison, sweep, 200, range(16)) < 2.3


@pytest.mark.slow
@pytest.mark.parametrize("way", ["named", "slow", "callable", "wrapped"])
def test_one_seed_shows_what_other_seeds_would_give(way):
    table, differences, errors = drawn(traps.signal, 500), [], []
    scoring = {"slow": "neg_median_absolute_error", "callable": lambda m, X, y: m.score(X, y)}
    for seed in range(12):
        model, prefix = BaggingRegressor(n_estimators=20, max_features=0.5, random_state=seed), ""
        if way == "wrapped":
            model, prefix = TransformedTargetRegressor(model), "regressor__"
        grid = {prefix + "bootstrap_features": [False, True]}
        search = SweepCV(model, grid, scoring=scoring.get(way, MSE), cv=4, refit=False)
        differences.append(np.diff(search.fit(table.X, table.y).cv_results_["mean_test_score"]))
        errors.append(search.summary()[1]["standard_error"])
    assert 0.7 < np.mean(errors) / np.std(differences, ddof=1) < 2


def test_repeating_the_splits_does_not_remove_the_standard_error(friedman):
    model, grid = RandomForestRegressor(30, random_state=0), {"max_depth": [3, None]}
    once, often = (
        SweepCV(model, grid, cv=cv, refit=False).fit(*friedman).summary()[1]["standard_error"]
        for cv in (
            KFold(5, shuffle=True, random_state=0),
            RepeatedKFold(n_repeats=20, random_state=0),
        )
    )
    assert often > once / 2


def test_few_out_of_bag_trees_do_not_count_against_a_setting():
    table, grid = drawn(traps.skew, 800), {"max_samples": [0.5, 0.7, 0.95]}
    model, y = ExtraTreesRegressor(random_state=0), np.log(table.y)
    search = SweepCV(model, grid, cv="oob", scoring=MSE).fit(table.X, y)
    fresh = [
        validation.loss(
            model.set_params(max_samples=share).fit(table.X, y).predict(table.new_X),
            np.log(table.new_y),
        )
        for share in grid["max_samples"]
    ]
    relative = -search.cv_results_["mean_test_score"] / fresh
    assert np.ptp(relative) < 0.06
    with pytest.warns(UserWarning, match="1 candidates leave each row out of so few trees"):
        search.set_params(scoring="neg_mean_absolute_error").fit(table.X, y)
    assert search.cv_results_["comparable_test_score"].tolist() == [True, True, False]
    assert not search.summary()[-1]["as_good"]
    assert "too few out-of-bag predictions" in str(search.summary())
