"""The rules that all entry points share: duplicate rows, time order, splits and metrics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

from fastbag import AutoForestRegressor
from fastbag.cli.assessment import headline
from fastbag.estimators.validation import InputReader
from fastbag.evaluation.comparisons import paired_difference, subensemble_sizes, tree_effects
from fastbag.evaluation.cross_validation import CrossValidation
from fastbag.evaluation.duplicates import count_duplicates, find_duplicates
from fastbag.evaluation.metrics import Predictions
from fastbag.evaluation.time_order import find_time_order
from fastbag.evaluation.validation_scores import mean_scores

DAYS = pd.Series(pd.date_range("2022-01-01", periods=600))


def dataset_of(X, y=None, classes=False):
    return InputReader(classes).read(X, np.arange(len(X)) if y is None else y)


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
        (DAYS.mask(np.random.default_rng(0).random(600) < 0.1), True),
        (pd.concat([DAYS[:100]] * 6), True),
        (DAYS + pd.to_timedelta(np.random.default_rng(0).integers(-5, 5, 600), "D"), True),
        (DAYS.sample(frac=1, random_state=0), False),
        (DAYS[:6].repeat(100), False),
    ],
    ids=["ascending", "descending", "missing", "stacked", "jittered", "shuffled", "batches"],
)
def test_rows_that_follow_dates_are_split_between_dates(days, follows):
    days = days.to_numpy()
    splits = CrossValidation(dataset_of(pd.DataFrame({"day": days})), None, None, 0).by_dates()
    assert (splits is not None) == follows
    for train, test in splits.pairs if follows else ():
        assert np.nanmax(days[train]) < np.nanmin(days[test])
    assert not follows or len(splits.pairs) == 5


def test_the_column_that_rows_follow_most_closely_gives_scikit_learns_splits():
    late = DAYS + pd.to_timedelta(np.random.default_rng(0).integers(0, 20, 600), "D")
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
def test_classification_metrics_are_scikit_learns(n_classes):
    random = np.random.default_rng(0)
    y = random.integers(n_classes, size=200)
    shares = random.dirichlet(np.ones(n_classes), 20)[random.integers(20, size=200)]
    dataset = dataset_of(shares, y, classes=True)
    scores = mean_scores(dataset.outputs, dataset.targets, [Predictions(np.arange(200), shares)])
    found = headline(dataset.outputs, scores)
    ranked = shares[:, 1] if n_classes == 2 else shares
    assert found == pytest.approx({
        "Brier score": metrics.brier_score_loss(y, ranked),
        "AUC": metrics.roc_auc_score(y, ranked, multi_class="ovr"),
        "accuracy": metrics.accuracy_score(y, shares.argmax(axis=1)),
    })  # fmt: skip


def test_rows_of_a_cluster_count_as_one():
    values = np.random.default_rng(0).normal(size=50)
    found = paired_difference(values.repeat(4), np.arange(50).repeat(4))
    assert found == pytest.approx((values.mean(), values.std(ddof=1) / 50**0.5))


@pytest.mark.parametrize("counts", [(100,), (4,), tuple(range(1, 31)), tuple(range(10, 101, 10))])
def test_tree_effects_estimate_the_variance_of_a_mean_whatever_its_bias(counts):
    sizes, trees = subensemble_sizes(counts), np.arange(1, counts[-1] + 1)
    curves = np.random.default_rng(0).normal(size=(3000, counts[-1])).cumsum(axis=1) / trees
    scores = (curves + 5 - 40 / trees)[:, np.subtract(sizes, 1)]
    estimates = [np.sum(tree_effects(sizes, own) ** 2) for own in scores]
    assert np.mean(estimates) == pytest.approx(1 / counts[-1], rel=0.06)


@pytest.mark.filterwarnings("error")
def test_rows_that_repeat_by_chance_are_not_duplicates():
    random = np.random.default_rng(0)
    few = random.integers(0, 2, (800, 3))
    kinds = random.integers(0, 6, (100, 20))[random.integers(100, size=800)]
    for X, y in [(few, few @ [1, 2, 4]), (kinds, random.integers(0, 3, 800))]:
        assert find_duplicates(InputReader(False).read(X, y)) is None
    model = AutoForestRegressor().fit(few, few @ [1, 2, 4])
    assert metrics.mean_squared_error(few @ [1, 2, 4], model.predict(few)) < 1e-9
    X = np.tile([[np.nan, 0.0, 1], [-np.nan, -0.0, 1]], (50, 1)) + np.arange(100)[:, None] // 2
    for form in (np.array, sparse.csr_array):
        originals = find_duplicates(InputReader(False).read(form(X), X[:, 1]))
        assert (originals[::2] == originals[1::2]).all()
        assert len(set(originals)) == 50
