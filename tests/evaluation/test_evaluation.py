"""The rules that all entry points share: duplicates, time order, ids, splits and metrics."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import TimeSeriesSplit

import fastbag
from benchmarks import traps
from fastbag import AutoForestRegressor, BaggingRegressor, RandomForestRegressor
from fastbag.estimators.validation import read_training_data
from fastbag.evaluation.comparisons import paired_difference, subensemble_sizes, tree_effects
from fastbag.evaluation.cross_validation import CrossValidation
from fastbag.evaluation.duplicates import count_duplicates, find_duplicates
from fastbag.evaluation.metrics import Predictions, default_metrics
from fastbag.evaluation.time_order import find_time_order
from tests.export.test_onnx import assert_same_answers

DAYS = pd.Series(pd.date_range("2022-01-01", periods=600))
RANDOM = np.random.default_rng(0)


def dataset_of(X, y=None, classes=False):
    return read_training_data(X, np.arange(len(X)) if y is None else y, classes, False)


def test_duplicates_are_found_beside_ids_and_among_columns_of_few_values():
    random, rows = np.random.default_rng(0), np.arange(600) // 3
    y, ids = random.normal(size=200)[rows], [f"P{k}" for k in range(600)]
    few = pd.DataFrame(random.integers(3, size=(200, 2))[rows])
    for X in few, pd.DataFrame({"x": random.random(200)[rows], "id": ids}):
        assert_array_equal(find_duplicates(dataset_of(X, y)), rows * 3)
    mostly_zero = random.normal(size=600) * (random.random(600) < 0.6)
    assert find_duplicates(dataset_of(few, mostly_zero)) is None
    assert count_duplicates(find_duplicates(dataset_of(few, y), np.arange(300))) == 200


@pytest.mark.parametrize(
    ("days", "follows"),
    [
        (DAYS, True),
        (DAYS[::-1], True),
        (DAYS.mask(RANDOM.random(600) < 0.1), True),
        (pd.concat([DAYS[:100]] * 6), True),
        (DAYS + pd.to_timedelta(RANDOM.integers(-5, 5, 600), "D"), True),
        (DAYS.sample(frac=1, random_state=0), False),
        (DAYS[:6].repeat(100), False),
    ],
    ids=["rising", "falling", "gaps", "stacked", "jittered", "shuffled", "batches"],
)
def test_rows_that_follow_dates_are_split_between_dates(days, follows):
    days = days.to_numpy()
    splits = CrossValidation(dataset_of(pd.DataFrame({"day": days})), None, None, 0).by_dates()
    assert (splits is not None) == follows
    for train, test in splits.pairs if follows else ():
        assert np.nanmax(days[train]) < np.nanmin(days[test])
    assert not follows or len(splits.pairs) == 5


def test_the_column_that_rows_follow_most_closely_gives_scikit_learns_splits():
    late = DAYS + pd.to_timedelta(RANDOM.integers(0, 20, 600), "D")
    dataset = dataset_of(pd.DataFrame({"paid": late, "sold": DAYS}))
    assert find_time_order(dataset).column == "sold"
    found = CrossValidation(dataset, None, None, 0).by_dates().pairs
    np.testing.assert_equal(found, list(TimeSeriesSplit().split(DAYS)))


def test_splits_in_time_also_keep_groups_apart():
    groups, days = np.arange(600) % 10, DAYS[:60].repeat(10).to_numpy()
    splits = CrossValidation(dataset_of(pd.DataFrame({"day": days})), groups, None, 0).by_dates()
    assert {group for _, test in splits.pairs for group in groups[test]} == set(range(10))
    for train, test in splits.pairs:
        assert days[train].max() < days[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_metrics_of_classes_are_scikit_learns(n_classes):
    y = RANDOM.integers(n_classes, size=200)
    shares = RANDOM.dirichlet(np.ones(n_classes), 20)[RANDOM.integers(20, size=200)]
    dataset = dataset_of(shares, y, classes=True)
    found = default_metrics(dataset.outputs, dataset.targets, [Predictions(np.arange(200), shares)])
    ranked = shares[:, 1] if n_classes == 2 else shares
    assert found == pytest.approx({
        "Brier score": metrics.brier_score_loss(y, ranked),
        "AUC": metrics.roc_auc_score(y, ranked, multi_class="ovr"),
        "accuracy": metrics.accuracy_score(y, shares.argmax(axis=1)),
    })  # fmt: skip


def test_rows_of_a_cluster_count_as_one():
    values = RANDOM.normal(size=50)
    found = paired_difference(values.repeat(4), np.arange(50).repeat(4))
    assert found == pytest.approx((values.mean(), values.std(ddof=1) / 50**0.5))


@pytest.mark.parametrize("counts", [(100,), (4,), tuple(range(1, 31)), tuple(range(10, 101, 10))])
def test_tree_effects_estimate_the_variance_of_a_mean_whatever_its_bias(counts):
    sizes, trees = subensemble_sizes(counts), np.arange(1, counts[-1] + 1)
    curves = np.random.default_rng(0).normal(size=(3000, counts[-1])).cumsum(axis=1) / trees
    scores = (curves + 5 - 40 / trees)[:, np.subtract(sizes, 1)]
    estimates = [np.sum(tree_effects(sizes, own) ** 2) for own in scores]
    assert np.mean(estimates) == pytest.approx(1 / counts[-1], rel=0.06)


@pytest.mark.parametrize("kind", [RandomForestRegressor, AutoForestRegressor])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_an_id_column_is_named_and_is_not_needed_at_predict(cli, kind, dtype):
    X, y, new, *_ = traps.sorted_ids(np.random.default_rng(0), 100)
    X, new = X[["x0", "id", "x1"]].astype({"id": dtype}), new[["x0", "id", "x1"]][:20]
    with pytest.warns(UserWarning, match='left out the id column "id"') as caught:
        kind(10, random_state=0).fit(X, y).save("model")
    assert [warning.filename for warning in caught] == [__file__]
    model, without = fastbag.load("model"), new.drop(columns="id")
    expected = model.predict(new)
    assert_array_equal(model.predict(without), expected)
    assert_array_equal(model.predict(without.to_dict("records")[:1]), expected[:1])
    assert_array_equal(model.shap_values(without)[:, 1], 0)
    assert_same_answers(model, without)
    for frame, header in (without, True), (new, True), (without, False):
        frame.to_csv("new.csv", index=False, header=header)
        _, printed, note = cli("predict", "model", "new.csv")
        np.testing.assert_allclose([*map(float, printed.split()[1:])], expected)
        assert "new level" not in note
    with pytest.raises(ValueError, match=r"fitted on: 'x1'\."):
        model.predict(new[["x0"]])


def test_members_that_refuse_missing_cells_keep_every_level():
    X, y, *_ = traps.sorted_ids(np.random.default_rng(0), 60)
    model = BaggingRegressor(GradientBoostingRegressor(n_estimators=2), 20, oob_score=True)
    assert np.isfinite(model.fit(X, y).encode(X)).all()


@pytest.mark.parametrize("command", [["fit"], ["tune"], ["sweep", "--trees", "30"]])
def test_each_command_says_when_a_model_is_no_better_than_the_baseline(cli, command):
    for trap, is_better in (traps.sorted_ids, True), (traps.correlated_noise, False):
        X, y, *_ = trap(np.random.default_rng(0), 400)
        X.assign(y=y).to_csv("table.csv", index=False)
        status, printed, notes = cli(*command, "table.csv", "--save", "model")
        assert status == 0
        assert ("no better than the baseline" in printed) != is_better
        assert Path("model.importance.png").exists() == (is_better and "sweep" not in command)
        assert notes.count('id column "id"') == is_better


def test_fit_leads_with_later_rows_and_with_the_brier_score(cli):
    X, y, *_ = traps.trend(np.random.default_rng(0), 400)
    X.assign(y=y).to_csv("days.csv", index=False)
    printed = cli("fit", "days.csv", "--save", "model")[1]
    later, between = map(float, re.findall(r"R² (\S+),", printed))
    assert later < between - 0.15
    assert 'follow "day": R²' in printed
    assert "On out-of-bag rows" in cli("fit", "days.csv", "--save", "model", "--cv", "oob")[1]
    X, y, *_ = traps.rare_class(np.random.default_rng(0), 1000)
    X.assign(y=y).to_csv("rare.csv", index=False)
    printed = cli("fit", "rare.csv", "--save", "model")[1]
    assert re.search(r"rows: Brier score \S+, AUC 0\.[6-9]", printed)
    assert f"the class shares: Brier score {y.var():.4g}" in printed


@pytest.mark.parametrize(
    ("name", "is_id"), [("id", 1), ("Patient ID", 1), ("userId", 1), ("paid", 0)]
)
def test_whole_numbers_that_are_named_as_ids_are_left_out_by_commands_and_tuning(cli, name, is_id):
    X, y, *_ = traps.sorted_ids(np.random.default_rng(0), 100)
    X = X[["x0"]].assign(**{name: np.arange(100) + 5000})
    X.assign(y=y).to_csv("table.csv", index=False)
    assert ("id column" in cli("fit", "table.csv", "--save", "model")[2]) == is_id
    with warnings.catch_warnings(action="ignore"):
        models = fastbag.load("model"), AutoForestRegressor(random_state=0).fit(X, y)
    for model in models:
        assert (model.oob_score_ < 0.5) == np.isnan(model.encode(X)[:, 1]).all() == is_id
