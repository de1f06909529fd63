"""Splits are exact: a brute-force search finds none better than the one in the tree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastbag import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.helpers import OPTIONS, REGRESSION_CRITERIA, examples, problems
from tests.oracle import check_forest


@examples(150)
@given(problems(options=set()))
def test_every_split_is_the_best_of_the_features_tried(problem):
    check_forest(*problem)


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
@examples(40)
@given(data=st.data())
def test_every_option_finds_the_best_split(option, data):
    check_forest(*data.draw(problems(options={option}, more=True)))


@examples(150)
@given(problems(mostly_zero=True))
def test_sparse_data_gets_the_best_split(problem):
    model, X, y, weights = problem
    check_forest(model, sparse.csr_array(X), y, weights)


@pytest.mark.parametrize("light", [1e-12, 1e-17, 1e-100, 1e-300])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_values", [2, 3])
@pytest.mark.parametrize("criterion", ["gini", "entropy", *REGRESSION_CRITERIA])
def test_a_perfect_split_of_light_rows_is_found(criterion, n_values, form, light):
    random = np.random.default_rng(0)
    X = random.random((300, 4)) * (random.random((300, 4)) < 0.8)
    rare = X[:, 2] > 0.7
    y = np.where(rare, 1 + (X[:, 2] > 0.71) * (n_values - 2), 0)
    kind = RandomForestRegressor if criterion in REGRESSION_CRITERIA else RandomForestClassifier
    y = 5.1 + y if criterion in REGRESSION_CRITERIA else y
    model = kind(1, criterion=criterion, bootstrap=False, max_features=None, max_depth=1)
    model.fit(form(X), y, np.where(rare, light, 1) * (1 + random.random(300)))
    np.testing.assert_array_equal(model.apply(X)[:, 0] == 2, rare)
    np.testing.assert_array_equal(model.feature_importances_, [0, 0, 1, 0])


@pytest.mark.parametrize("with_nan", [False, True])
@pytest.mark.parametrize(
    ("bagging", "template"),
    [
        (BaggingRegressor, DecisionTreeRegressor(max_depth=5)),
        (BaggingRegressor, DecisionTreeRegressor(min_samples_leaf=0.02)),
        (BaggingRegressor, DecisionTreeRegressor(min_samples_split=0.2, min_samples_leaf=9)),
        (BaggingRegressor, DecisionTreeRegressor(min_weight_fraction_leaf=0.05)),
        (BaggingRegressor, DecisionTreeRegressor(min_impurity_decrease=0.01)),
        (BaggingRegressor, DecisionTreeRegressor(max_leaf_nodes=17)),
        (BaggingRegressor, DecisionTreeRegressor(ccp_alpha=0.01)),
        (BaggingRegressor, DecisionTreeRegressor(max_leaf_nodes=12, criterion="poisson")),
        (BaggingRegressor, DecisionTreeRegressor(ccp_alpha=0.002, criterion="poisson")),
        (BaggingRegressor, DecisionTreeRegressor(max_depth=5, monotonic_cst=[1, 1, -1, 0, 1])),
        (BaggingRegressor, DecisionTreeRegressor(ccp_alpha=0.003, monotonic_cst=[1, 0, 1, 0, 0])),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3)),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3, criterion="entropy")),
        (BaggingClassifier, DecisionTreeClassifier(max_depth=3, class_weight="balanced")),
        (BaggingClassifier, DecisionTreeClassifier(ccp_alpha=0.005)),
        (BaggingClassifier, DecisionTreeClassifier(max_leaf_nodes=7, criterion="log_loss")),
        (BaggingClassifier, DecisionTreeClassifier(min_impurity_decrease=0.005)),
    ],
)
def test_same_bags_give_the_splits_of_scikit_learn(bagging, template, with_nan):
    # The nodes are large and the values continuous, so that each best split is unique.
    random = np.random.default_rng(1)
    X = random.random((3000, 5), np.float32)
    y = X @ [3, 2, 2, 1, 0] + random.normal(size=3000) * 0.7
    y = np.digitize(y, [3.5, 5]) if bagging is BaggingClassifier else abs(y)
    if with_nan:
        X[random.random(X.shape) < 0.1] = np.nan
    model = bagging(template, 3, random_state=0).fit(X, y)
    assert model.engine_ == "compiled"
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        reference = clone(template).set_params(random_state=0)
        reference.fit(X, y, np.bincount(rows, minlength=len(y)))
        assert tree.get_n_leaves() == reference.get_n_leaves() > 3
        np.testing.assert_array_equal(
            np.sort(tree.tree_.threshold), np.sort(reference.tree_.threshold)
        )
        np.testing.assert_allclose(tree.predict(X[rows]), reference.predict(X[rows]), atol=1e-10)
        np.testing.assert_allclose(
            tree.feature_importances_, reference.feature_importances_, atol=1e-9
        )


@pytest.mark.parametrize("constraints", [None, [1, -1, 0]])
@pytest.mark.parametrize("seed", range(8))
def test_absolute_error_leaves_the_loss_of_scikit_learn(seed, constraints):
    # Neighbouring split points often tie under it, so only the loss can be compared.
    random = np.random.default_rng(seed)
    X, weights = random.random((400, 3), np.float32), random.integers(1, 4, 400)
    y = X.sum(axis=1) + random.normal(size=400)
    X[random.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    settings = {"criterion": "absolute_error", "max_depth": 1, "monotonic_cst": constraints}
    ours = RandomForestRegressor(1, bootstrap=False, **settings).fit(X, y, weights)
    theirs = DecisionTreeRegressor(**settings).fit(X, y, weights)
    assert abs(ours.predict(X) - y) @ weights == pytest.approx(abs(theirs.predict(X) - y) @ weights)
    assert ours[0].tree_.value[0] == pytest.approx(theirs.tree_.value[0])
