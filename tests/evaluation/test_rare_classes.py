"""Out-of-bag figures where one class is rare, and metrics of probabilities."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import brier_score_loss, f1_score, get_scorer, log_loss, roc_auc_score

from fastbag import BaggingClassifier, RandomForestClassifier, RandomForestRegressor

X, y = make_classification(2000, weights=[0.95], flip_y=0, random_state=0)
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.mark.parametrize("kind", [RandomForestClassifier, BaggingClassifier])
@pytest.mark.parametrize(("max_samples", "share"), [(None, 1), (0.5, 0.5)])
def test_a_balanced_draw_takes_as_many_of_each_class_as_the_rarest_has(kind, max_samples, share):
    model = kind(
        n_estimators=30,
        stratify="balanced",
        max_samples=max_samples,
        oob_score=True,
        random_state=0,
    )
    for rows in model.fit(X, y).estimators_samples_:
        assert np.bincount(y[rows]).tolist() == [y.sum() * share] * 2
    assert not np.isnan(model.oob_decision_function_).any()
    assert model.oob_score_ == np.mean(model.oob_decision_function_.argmax(axis=1) == y)


@pytest.mark.parametrize("trees", [100, 3000])
def test_no_figure_comes_from_a_skewed_share_of_the_rows(trees):
    model = RandomForestClassifier(
        trees, max_depth=2, class_weight="balanced", oob_score=True, random_state=0
    )
    with pytest.warns(UserWarning, match='stratify="balanced"'):
        model.fit(X, y)
    assert np.isnan(model.oob_score_)
    assert np.isnan(model.oob_error_curve_).all()
    with pytest.raises(ValueError, match='stratify="balanced"'):
        model.oob_permutation_importance(X, y)


def test_heavy_rows_of_a_regression_count_as_a_skew():
    model = RandomForestRegressor(30, max_depth=2, oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="heavy rows"):
        assert np.isnan(model.fit(X, X[:, 0], sample_weight=1 + 50 * y).oob_score_)
    assert model.fit(X, X[:, 0], sample_weight=1 + y).oob_score_ > 0


@pytest.mark.parametrize("seed", range(12))
def test_chance_and_ordinary_weights_are_no_skew(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(20, len(X), p=random.dirichlet(np.full(20, 3)))
    model = RandomForestClassifier(max_depth=1, oob_score=True, random_state=seed)
    assert not np.isnan(model.fit(X, labels).oob_error_curve_).any()
    assert not np.isnan(model.fit(X, labels, random.exponential(size=len(X))).oob_score_)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((metric, metric) for metric in (roc_auc_score, log_loss, brier_score_loss)),
        ("roc_auc", roc_auc_score),
        (get_scorer("neg_log_loss"), lambda truth, shares: -log_loss(truth, shares)),
        (f1_score, lambda truth, shares: f1_score(truth, shares > 0.5)),
    ],
)
def test_a_metric_gets_what_it_measures(given, expected):
    model = RandomForestClassifier(30, oob_score=given, random_state=0).fit(X[:1000], y[:1000])
    assert model.oob_score_ == pytest.approx(expected(y[:1000], model.oob_decision_function_[:, 1]))
    curve = model.error_curve(X[1000:], y[1000:], metric=given)
    assert curve[-1] == pytest.approx(expected(y[1000:], model.predict_proba(X[1000:])[:, 1]))


def test_too_many_trees_are_refused_at_once():
    with pytest.raises(ValueError, match="1,000,000"):
        RandomForestClassifier(10**9).fit(X, y)
