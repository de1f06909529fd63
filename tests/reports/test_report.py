"""`evaluate` gives scikit-learn's scores, and its verdicts are right about fresh rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import confusion_matrix, get_scorer, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastbag
from benchmarks.traps import TRAPS
from fastbag import AutoForestRegressor, RandomForestClassifier, RandomForestRegressor
from tests.helpers import ROOT


def people(n_rows, seed, n_classes=0, noise=1):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 90, n_rows),
            "income": random.normal(size=n_rows),
            "town": random.choice(["Lyon", "Nice", "Lille"], n_rows),
            "seen": pd.Timestamp("2024") + pd.to_timedelta(random.integers(300, size=n_rows), "D"),
        }
    )
    y = X.age / 20 + 2 * (X.town == "Nice") + noise * random.normal(size=n_rows)
    return X, np.digitize(y, [5, 3, 2][: n_classes - 1]) if n_classes else y


def fitted(n_classes=0, seed=0, **params):
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    return kind(oob_score=True, random_state=0, **params).fit(*people(600, seed, n_classes))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_and_baseline_are_scikit_learns_on_a_loaded_model(n_classes, is_weighted, tmp_path):
    fitted(n_classes).save(tmp_path / "model")
    model, (X, y) = fastbag.load(tmp_path / "model"), people(400, 1, n_classes)
    weights = np.random.default_rng(0).integers(3, size=400) if is_weighted else None
    report = model.evaluate(X, y, weights)
    dummy = (DummyClassifier if n_classes else DummyRegressor)().fit(*people(600, 0, n_classes))
    for scores, estimator in (report.metrics, model), (report.baseline, dummy):
        expected = {n: get_scorer(n)(estimator, X, y, sample_weight=weights) for n in scores}
        assert scores == pytest.approx(expected)
    assert report.standard_errors.keys() == report.metrics.keys()
    assert report.claimed["accuracy" if n_classes else "r2"] == pytest.approx(model.oob_score_)
    assert report.better_than_baseline
    assert report.n_rows == (np.count_nonzero(weights) if is_weighted else 400)


def test_the_thresholds_and_the_confusion_matrix_are_scikit_learns():
    model, (X, y) = fitted(2, threshold=0.33), people(400, 1, 2)
    report, probabilities = model.evaluate(X, y), model.predict_proba(X)[:, 1]
    assert report.confusion_matrix == confusion_matrix(y, model.predict(X)).tolist()
    assert {0.33, 0.5} < {record["threshold"] for record in report.thresholds}
    for record in report.thresholds:
        flagged = probabilities >= record["threshold"]
        assert record["flagged"] == pytest.approx(flagged.mean())
        assert record["precision"] == pytest.approx(precision_score(y, flagged))
        assert record["recall"] == pytest.approx(recall_score(y, flagged))
        assert record["false_positive_rate"] == pytest.approx(flagged[y == 0].mean())


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_it_says_when_new_rows_score_clearly_worse_and_only_then(n_classes):
    alarms = []
    for seed in range(12):
        model = fitted(n_classes, seed)
        same = model.evaluate(*people(500, 100 + seed, n_classes))
        alarms += [same.worse_than_claimed, *same.new_levels, *same.out_of_range]
        noisier = model.evaluate(*people(500, 100 + seed, n_classes, noise=2.5))
        assert noisier.worse_than_claimed
        assert "clearly worse" in str(noisier)
    assert sum(map(bool, alarms)) <= 1


@pytest.mark.filterwarnings("ignore:fastbag left out the id", "ignore:oob_score_ is too good")
@pytest.mark.parametrize("trap", ["noise", "text noise", "skew", "rare class", "groups", "trend"])
def test_a_tuned_model_is_seldom_accused_on_fresh_rows(trap):
    reports = []
    for seed in range(6):
        table = TRAPS[trap](np.random.default_rng(seed), 600)
        kind = fastbag.AutoForestClassifier if table.classifies else AutoForestRegressor
        model = kind(50, random_state=0).fit(table.X, table.y, groups=table.groups)
        groups = None if table.groups is None else table.new_X.id
        reports.append(model.evaluate(table.new_X, table.new_y, groups=groups))
        loss = "neg_brier_score" if table.classifies else "neg_mean_squared_error"
        assert reports[-1].claimed[loss] == pytest.approx(model.best_score_, rel=0.02)
    assert sum(report.worse_than_claimed for report in reports) <= 1
    if "noise" in trap:
        assert sum(report.better_than_baseline for report in reports) <= 1


def test_a_forest_that_was_scored_out_of_bag_is_caught_on_later_rows():
    table = TRAPS["trend"](np.random.default_rng(0), 1200)
    model = RandomForestRegressor(oob_score=True, quantiles=True, derive="calendar", random_state=0)
    report = model.fit(table.X, table.y).evaluate(table.new_X, table.new_y)
    assert report.worse_than_claimed
    assert report.out_of_range == {"day": 1}
    assert all(words in str(report) for words in ("cover clearly too few", "time order"))


@pytest.mark.filterwarnings("ignore:oob_score_ is too good")
def test_duplicates_flatter_neither_the_claim_nor_the_standard_errors():
    X, y = people(3600, 0)
    rows = np.r_[:3600, :1000]
    model = RandomForestRegressor(oob_score=True, random_state=0).fit(X.iloc[rows], y[rows])
    new, truth = people(3000, 1)
    report = model.evaluate(new, truth)
    assert model.oob_score_ - 0.08 > report.metrics["r2"]
    assert report.claimed["r2"] == pytest.approx(report.metrics["r2"], abs=0.05)
    rows = np.arange(3000).repeat(3)
    repeated = model.evaluate(new.iloc[rows], truth[rows])
    assert repeated.standard_errors == pytest.approx(report.standard_errors)


def test_a_single_group_gets_no_verdict():
    report = fitted().evaluate(*people(50, 1, noise=9), groups=np.zeros(50))
    assert np.isnan(report.standard_errors["r2"])
    assert "cannot test the claims" in str(report)


def test_it_recognises_the_training_rows_but_not_others_with_the_same_labels():
    model, (X, y) = fitted(), people(600, 0)
    assert "rows that the model was fitted on" in str(model.evaluate(X, y))
    assert "far better" in str(model.evaluate(X[:400], y[:400]))
    assert "rows that the model was fitted on" not in str(model.evaluate(people(600, 1)[0], y))


def test_it_names_columns_with_new_levels_or_values_outside_the_training_range():
    model, (X, y) = fitted(), people(400, 1)
    X.loc[:39, "town"], X.loc[:99, "income"], X.loc[0, "age"] = "Paris", 4.5, 999
    report = model.evaluate(pl.from_pandas(X), y)
    assert report.new_levels == {"town": 0.1}
    assert report.out_of_range == pytest.approx({"income": 0.25, "age": 1 / 400}, abs=0.01)
    assert all(words in str(report) for words in ('"Paris"', "18 to 89"))


def test_the_range_ignores_rows_of_no_weight_and_grows_with_a_warm_start():
    X, y = people(600, 0)
    model = RandomForestRegressor(5, warm_start=True).fit(X, y, sample_weight=X.age < 50)
    assert "age" in model.evaluate(*people(300, 1)).out_of_range
    model.set_params(n_estimators=9).fit(X[X.age >= 50], y[X.age >= 50])
    assert not model.evaluate(*people(300, 1)).out_of_range


def test_it_checks_the_coverage_of_intervals():
    model, (X, y) = fitted(quantiles=True), people(2000, 1)
    report, (lower, upper) = model.evaluate(X, y, coverage=0.8), model.predict_interval(X, 0.8)
    assert report.interval["coverage"] == pytest.approx(np.mean((lower <= y) & (y <= upper)))
    assert report.interval["width"] == pytest.approx(np.mean(upper - lower))
    assert "too few" not in str(report)
    assert fitted().evaluate(X, y).interval is None
    assert "intervals are not checked" in str(model.evaluate(X, y, coverage=0.9999))
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.evaluate(X, y, coverage=90)


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("noise", [1, 1000])
def test_error_bars_of_bins_and_coverage_are_the_spread_over_fresh_samples(n_classes, noise):
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model = kind(50, random_state=0, **({} if n_classes else {"quantiles": True}))
    model.fit(*people(600, 0, n_classes, noise))
    reports = [model.evaluate(*people(1000, seed, n_classes, noise)) for seed in range(1, 61)]
    # Ties can merge bins, so the bins are counted from the highest prediction.
    bins = np.array([points["bins"][:, -8:] for r in reports for points in r.curves.values()])
    predicted, observed, errors = bins.transpose(1, 0, 2)
    residuals = observed - predicted if n_classes else observed
    assert np.sqrt(residuals.var(axis=0).mean() / np.mean(errors**2)) == pytest.approx(1, abs=0.15)
    if not n_classes:
        intervals = pd.DataFrame([report.interval for report in reports])
        assert intervals.coverage.std() == pytest.approx(intervals.standard_error.mean(), rel=0.25)


def test_unknown_labels_count_as_errors_unless_most_are_unknown():
    model, (X, y) = fitted(4), people(300, 1, 4)
    y[:5] = 9
    report = model.evaluate(X, y)
    assert report.metrics["accuracy"] == pytest.approx(model.score(X, y))
    assert "does not know the label of 5 rows, such as 9" in str(report)
    with pytest.raises(ValueError, match=r'such as "9".* classes: 0, 1, 2, 3'):
        model.evaluate(X, y.astype(str))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.evaluate(X, y[1:], np.arange(300))


def awkward_cases():
    X, y = people(200, 0)
    numbers, labels = X[["age", "income"]].to_numpy(), np.where(y > 4, "$a$", "_<b>")
    yield RandomForestRegressor(20, quantiles=True), X, np.c_[y, -y]
    yield RandomForestRegressor(5), sparse.csr_array(numbers), np.zeros(200)
    yield RandomForestClassifier(5), X, labels
    yield RandomForestClassifier(5), X, np.zeros(200, int)
    yield RandomForestClassifier(5), X, np.c_[y > 3, np.digitize(y, [2, 4])]
    yield RandomForestClassifier(5), X, np.arange(200) % 20
    yield fastbag.BaggingRegressor(make_pipeline(StandardScaler(), Ridge())), numbers, y
    yield fastbag.BaggedBoostingClassifier(), X, labels


@pytest.mark.parametrize(("model", "X", "y"), list(awkward_cases()))
@pytest.mark.parametrize("n_rows", [1, 150])
def test_any_report_prints_plots_and_pickles_without_a_warning(model, X, y, n_rows, recwarn):
    model.fit(X, y)
    recwarn.clear()
    report = pickle.loads(pickle.dumps(model.evaluate(X[:n_rows], y[:n_rows])))
    assert "baseline" in str(report)
    assert "<b>" not in report._repr_html_()
    axes = report.plot()
    axes[0].figure.canvas.draw()
    assert len(axes) >= 2
    assert all(panel.has_data() for panel in axes)
    assert [str(warning.message) for warning in recwarn] == []
    pyplot.close("all")


def test_a_model_of_an_earlier_release_claims_its_out_of_bag_error():
    paths = sorted((ROOT / "tests" / "samples").glob("version-[1-5]*.fastbag"))
    scored = [model for model in map(fastbag.load, paths) if hasattr(model, "oob_error_curve_")]
    assert scored
    for model in scored:
        [claim] = fastbag.estimators.base.model_of(model).validation.scores.values()
        assert claim == pytest.approx(hasattr(model, "classes_") - model.oob_error_curve_[-1])
