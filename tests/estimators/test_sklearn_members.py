"""Members that scikit-learn fits."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from fastbag import BaggingClassifier, BaggingRegressor


@pytest.mark.parametrize(
    "base",
    [
        KNeighborsClassifier(),
        RidgeClassifier(),
        GaussianNB(),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
)
def test_any_classifier_is_bagged_on_the_same_bags(three_classes, base):
    X, y = three_classes
    model = BaggingClassifier(base, 25, max_features=6, oob_score=True, random_state=0).fit(X, y)
    compiled = BaggingClassifier(None, 25, max_features=6, random_state=0).fit(X, y)
    assert (model.engine_, compiled.engine_) == ("scikit-learn", "compiled")
    assert_array_equal(model.estimators_samples_, compiled.estimators_samples_)
    assert_array_equal(model.estimators_features_, compiled.estimators_features_)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    assert model.error_curve(X, y)[-1] == pytest.approx(1 - model.score(X, y))
    assert model.oob_error_curve_[-1] == pytest.approx(1 - model.oob_score_)
    assert model.oob_score_ > 0.5
    parallel = sklearn.clone(model).set_params(n_jobs=2).fit(X, y)
    assert_allclose(parallel.predict_proba(X), model.predict_proba(X))


class OwnTree(DecisionTreeRegressor):
    pass


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_subclass_of_a_tree_is_fitted_by_its_own_code(friedman, form):
    X, y = friedman
    model = BaggingRegressor(OwnTree(), 5).fit(form(X), np.column_stack([y, -y]))
    assert (model.engine_, type(model[0])) == ("scikit-learn", OwnTree)
    assert (model.apply(X).shape, model.predict(X).shape) == ((400, 5), (400, 2))
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_pipeline_gets_its_text_as_it_is_and_only_trees_get_codes():
    X, y = pd.DataFrame({"x": ["a", "b", "c"] * 20}), [0.0, 10.0, 5.0] * 20
    pipeline = make_pipeline(OneHotEncoder(categories=[["a", "b", "c"]]), Ridge(1e-6))
    assert_allclose(BaggingRegressor(pipeline, random_state=0).fit(X, y).predict(X), y, atol=1e-4)
    with pytest.raises(ValueError, match=r"Column 'x' holds text.*pipeline with an encoder"):
        BaggingRegressor(Ridge()).fit(X, y)
    ordered = X.astype(pd.CategoricalDtype(["a", "c", "b"], ordered=True))
    assert_allclose(BaggingRegressor(Ridge(1e-6)).fit(ordered, y).predict(ordered), y, atol=1e-4)
    bagged = BaggingRegressor(OwnTree(), random_state=0).fit(X, y)
    assert_array_equal(bagged[0].predict([[0], [1], [2]]), [0, 10, 5])
    assert_array_equal(bagged.predict(X), y)


class Shifted(Ridge):
    def fit(self, X, y, shift=None):
        return super().fit(X, y + shift)


def test_fit_parameters_follow_their_rows(friedman):
    X, y = friedman
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        BaggingRegressor(Shifted()).fit(X, y, shift=-y)
    with sklearn.config_context(enable_metadata_routing=True):
        model = BaggingRegressor(Shifted().set_fit_request(shift=True)).fit(X, y, shift=3 - y)
    assert_allclose(model.predict(X), 3)


def test_settings_that_cannot_apply_are_refused(three_classes):
    with pytest.raises(ValueError, match="max_depth is for estimator=None"):
        BaggingClassifier(RidgeClassifier(), max_depth=2).fit(*three_classes)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        BaggingClassifier(KNeighborsClassifier(), bootstrap=False).fit(*three_classes, range(400))
