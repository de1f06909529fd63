"""Bags: weights, groups, strata, features and warm starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from fastbag import BaggingClassifier, BaggingRegressor, RandomForestClassifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.validation import InputReader
from fastbag.training.weights import class_weights
from tests.helpers import assert_same_trees

X = np.arange(100.0)[:, None]
LABELS = np.repeat([0, 1, 2], [80, 19, 1])


def bag_counts(model, n_rows=100):
    return np.array([np.bincount(rows, minlength=n_rows) for rows in model.estimators_samples_])


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize(("draws", "expected"), [(100, [80, 19, 1]), (10, [8, 1, 1])])
def test_stratify_keeps_class_shares(bootstrap, draws, expected):
    model = BaggingClassifier(max_samples=draws, bootstrap=bootstrap, stratify=True).fit(X, LABELS)
    for rows in model.estimators_samples_:
        assert_array_equal(np.bincount(LABELS[rows]), expected)


def test_stratify_with_balanced_weights_makes_balanced_bags():
    model = RandomForestClassifier(5, max_samples=30, class_weight="balanced", stratify=True)
    for rows in model.fit(X, LABELS).estimators_samples_:
        assert_array_equal(np.bincount(LABELS[rows]), [10, 10, 10])


@pytest.mark.parametrize(
    ("class_weight", "y"),
    [
        ({0: 2, 2: 0.5}, LABELS),
        ({1: 3}, LABELS.astype(str)),
        ("balanced", np.c_[LABELS, LABELS > 0]),
        ([{0: 2}, {1: 7}], np.c_[LABELS, LABELS > 0]),
    ],
)
def test_class_weights_are_scikit_learns(class_weight, y):
    found = class_weights(class_weight, InputReader(classifies=True).read(X, y))
    assert_array_equal(found, compute_sample_weight(class_weight, y.astype(int)))


def test_class_weights_name_labels_that_are_digits():
    model = RandomForestClassifier(1, bootstrap=False, class_weight={"0": 1, "1": 4, "2": 4})
    assert model.fit(X, LABELS.astype(str))[0].tree_.value[0, 0, 0] == 0.5
    with pytest.raises(ValueError, match="not in class_weight"):
        model.set_params(class_weight={"zero": 1}).fit(X, LABELS.astype(str))


def test_balanced_subsample_gives_each_root_equal_shares():
    model = RandomForestClassifier(5, class_weight="balanced_subsample").fit(X, LABELS > 0)
    assert_allclose([tree.tree_.value[0, 0] for tree in model], 0.5)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_the_scale_of_weights_does_not_matter(friedman, bootstrap):
    weights = np.arange(400) % 4
    fits = [
        Regressor(3, bootstrap=bootstrap, random_state=0).fit(*friedman, weights * scale)
        for scale in (1, 1e-200, 7e150)
    ]
    assert_same_trees(fits[0], fits[1])
    assert_same_trees(fits[0], fits[2])


def test_weights_inside_groups_still_count():
    model = Regressor(3000, random_state=0)
    model.fit(np.zeros((4, 1)), [0, 10, 20, 30], [6, 2, 1, 1], groups=list("aabb"))
    totals = np.array([(t.tree_.value[0, 0, 0], t.tree_.weighted_n_node_samples[0]) for t in model])
    assert np.average(totals[:, 0], weights=totals[:, 1]) == pytest.approx(7, abs=0.4)


def test_a_partial_draw_never_holds_only_zero_weight_rows():
    model = BaggingRegressor(n_estimators=30, max_samples=1, bootstrap=False)
    assert model.fit(X, X[:, 0], X[:, 0] == 7).predict([[0]]) == 7


def test_a_bag_of_only_zero_weight_classes_is_refused():
    model = BaggingClassifier(DecisionTreeClassifier(class_weight={0: 0}), 30, max_samples=1)
    with pytest.raises(ValueError, match="only rows of zero weight"):
        model.fit(X, LABELS)


def test_inbag_is_used_as_given(friedman):
    inbag = np.random.default_rng(0).poisson(1, (400, 25))
    model = Regressor(25, oob_score=True).fit(*friedman, inbag=inbag)
    assert_array_equal(bag_counts(model, 400), inbag.T)


@pytest.mark.parametrize("replace", [False, True])
def test_a_bagged_tree_takes_its_own_columns(friedman, replace):
    X, y = friedman
    model = BaggingRegressor(max_features=1.0 if replace else 3, bootstrap_features=replace)
    drawn = model.fit(X, y).estimators_features_
    assert {len(features) for features in drawn} == {7 if replace else 3}
    assert any(len(set(features)) < len(features) for features in drawn) == replace
    per_tree = [tree.predict(X[:, features]) for tree, features in zip(model, drawn, strict=True)]
    assert_allclose(np.mean(per_tree, axis=0), model.predict(X))


def test_a_tree_refitted_on_its_bag_is_the_same_tree(three_classes):
    X, y = three_classes
    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    rows = model.estimators_samples_[2]
    assert_array_equal(clone(model[2]).fit(X[rows], y[rows]).tree_.value, model[2].tree_.value)


def test_a_callable_oob_score_gets_the_scored_rows(three_classes):
    X, y = three_classes
    model = RandomForestClassifier(40, oob_score=lambda *pair: f1_score(*pair, average="macro"))
    predicted = model.fit(X, y).oob_decision_function_.argmax(axis=1)
    assert model.oob_score_ == f1_score(y, predicted, average="macro")


def test_a_warm_start_on_other_rows_keeps_the_old_bags():
    model = Regressor(2, warm_start=True, random_state=0).fit(X, LABELS)
    before = model.estimators_samples_
    model.set_params(n_estimators=4).fit(X[:10], LABELS[:10])
    assert_array_equal(model.estimators_samples_[:2], before)
    assert [len(rows) for rows in model.estimators_samples_] == [100, 100, 10, 10]
    with pytest.raises(ValueError, match="same rows and y"):
        model.set_params(n_estimators=6, oob_score=True).fit(X, LABELS)
    assert len(model) == 4


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, {"inbag": np.ones((2, 100))}, r"not \(rows, trees\)"),
        ({}, {"inbag": np.full((100, 2), -1)}, "whole numbers"),
        ({}, {"inbag": np.full((100, 2), 0.5)}, "whole numbers"),
        ({}, {"inbag": np.full((100, 2), np.inf)}, "at most"),
        ({}, {"inbag": np.tile([1, 0], (100, 1))}, "tree 1 no row"),
        ({}, {"inbag": np.ones((100, 2)), "groups": LABELS}, "cannot go with groups"),
        ({}, {"groups": [1, 2]}, "groups has shape"),
        ({}, {"groups": [None] * 100}, "missing value"),
        ({}, {"sample_weight": -X[:, 0]}, "Negative"),
        ({"stratify": True}, {"groups": np.arange(100) % 5}, "several classes"),
        ({"stratify": True, "max_samples": 2}, {}, "each of 3 classes"),
        ({"max_samples": 2**31}, {}, "at most 2,147,483,647"),
        ({"n_jobs": 0}, {}, "n_jobs=0"),
    ],
)
def test_bad_sampling_is_refused_and_loses_nothing(settings, arguments, cause):
    model = RandomForestClassifier(2).fit(X[:50], LABELS[50:])
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=cause):
        model.set_params(**settings).fit(X, LABELS, **arguments)
    assert_array_equal(model.predict_proba(X), before)
