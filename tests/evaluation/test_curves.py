"""Staged predictions, error curves and out-of-bag figures, against plain NumPy."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.neighbors import KNeighborsRegressor

from fastbag import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
)
from fastbag.estimators.base import model_of
from fastbag.evaluation import curves
from fastbag.evaluation.predictions import running_means
from scripts.reference import draw_experiment, fastbag_curve, sklearn_curve
from tests.helpers import SEEDS, examples

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.mark.parametrize(
    ("name", "lowest", "trees", "points"),
    [
        ("line", 0.024820246185, 3, [0.03155293, 0.02562426, 0.02624700]),
        ("wine", 0.483658658747, 8, [0.52030904, 0.48922901, 0.48509341]),
    ],
)
def test_reference_experiments_reproduce(name, lowest, trees, points):
    data = draw_experiment(name)
    curve = fastbag_curve(data)
    assert curve.min() == pytest.approx(lowest, abs=1e-10)
    assert curve.argmin() + 1 == trees
    # scikit-learn rounds X to float32, which moves one of the line's test rows off a threshold
    # that it lies exactly on in float64. On the same values, the whole curves agree.
    X_train, X_test = data.X_train.astype(np.float32), data.X_test.astype(np.float32)
    curve = fastbag_curve(data._replace(X_train=X_train, X_test=X_test))
    np.testing.assert_allclose(curve[[0, 9, 19]], points, atol=1e-8)
    np.testing.assert_allclose(curve, sklearn_curve(data), atol=1e-10)


@pytest.mark.parametrize("estimator", [None, KNeighborsRegressor()])
@pytest.mark.parametrize("outputs", [1, 2])
def test_curves_are_the_errors_of_the_running_means(friedman, estimator, outputs):
    X, y = friedman
    y = y if outputs == 1 else np.column_stack([y, X[:, 0]])
    model = BaggingRegressor(estimator, 6, oob_score=True, random_state=0).fit(X, y)
    per_tree = np.array([member.predict(X).reshape(len(X), -1) for member in model])
    table, weights = y.reshape(len(X), -1), np.arange(len(X)) % 3
    means = per_tree.cumsum(axis=0) / np.arange(1, 7)[:, None, None]
    np.testing.assert_allclose(list(model.staged_predict(X)), means.reshape(6, *y.shape))
    errors = np.average(((means - table) ** 2).mean(axis=2), axis=1, weights=weights)
    np.testing.assert_allclose(model.error_curve(X, y, weights), errors)
    absolute = model.error_curve(X, y, metric=mean_absolute_error)
    np.testing.assert_allclose(absolute, np.abs(means - table).mean(axis=(1, 2)))

    out = np.array([~np.isin(np.arange(len(X)), rows) for rows in model.estimators_samples_])
    with np.errstate(invalid="ignore"):
        means = (per_tree * out[:, :, None]).cumsum(axis=0) / out.cumsum(axis=0)[:, :, None]
    np.testing.assert_allclose(model.oob_prediction_, means[-1].reshape(y.shape))
    np.testing.assert_allclose(
        model.oob_error_curve_, np.nanmean((means - table) ** 2, axis=(1, 2))
    )
    scored = out.any(axis=0)
    assert not scored.all()
    assert model.oob_score_ == pytest.approx(r2_score(table[scored], means[-1][scored]))


def test_a_classifier_curve_is_the_error_rate_and_counts_unknown_labels_wrong(three_classes):
    X, numbers = three_classes
    y = np.array(["b", "c", "a"])[numbers]
    model = BaggingClassifier(max_depth=3, oob_score=True, random_state=0).fit(X, y)
    y[:20] = "z"
    expected = [np.mean(labels != y) for labels in model.staged_predict(X)]
    np.testing.assert_allclose(model.error_curve(X, y), expected)
    assert model.oob_error_curve_[-1] == pytest.approx(1 - model.oob_score_)


def test_staged_predictions_are_not_overwritten(friedman):
    stages = list(BaggingRegressor(random_state=0).fit(*friedman).staged_predict(friedman[0]))
    assert not np.array_equal(stages[0], stages[-1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@examples(25)
@given(SEEDS, st.sampled_from([2, 2, 4]), st.booleans(), st.sampled_from([1, 2**22]))
def test_classification_scores_equal_those_of_each_running_mean(
    seed, n_classes, out_of_bag, batch_size
):
    random = np.random.default_rng(seed)
    X, y = random.integers(0, 4, (300, 3)), random.integers(0, n_classes, 300)
    weights, counts = random.random(300) + 0.1, [2, 5, 6]
    model = model_of(RandomForestClassifier(6, random_state=seed).fit(X, y))
    bags = model.row_bags if out_of_bag else None
    wanted = ~curves.CurveExtras.NOTHING if n_classes == 2 else ~curves.CurveExtras.AUC
    truth = curves.curve_targets(y[:, None], weights, True, wanted)
    with patch.object(curves, "_SHARES_PER_BATCH", batch_size):
        found = curves.compute_curves(model, X, truth, 1, bags=bags, tree_counts=counts)
    stages = [per_tree.means() for per_tree in running_means(model.members, X, 1, bags)]
    for count in counts:
        rows = ~np.isnan(stages[count - 1][:, 0])
        shares, weighted = stages[count - 1][rows], {"sample_weight": weights[rows]}
        labels = y[rows], shares.argmax(axis=1)
        expected = {
            found.macro_f1: metrics.f1_score(*labels, average="macro", **weighted),
            found.balanced_accuracy: metrics.balanced_accuracy_score(*labels, **weighted),
        }
        if n_classes == 2:
            ranked = y[rows], shares[:, 1]
            expected[found.roc_auc] = metrics.roc_auc_score(*ranked, **weighted)
            expected[found.average_precision] = metrics.average_precision_score(*ranked, **weighted)
        for read, score in expected.items():
            assert read()[count - 1, 0] == pytest.approx(score, abs=1e-12)
