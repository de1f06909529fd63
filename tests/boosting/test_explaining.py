"""SHAP values, importances and exports of boosted and blended models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone

from fastbag import BaggedBoostingClassifier, BaggedBoostingRegressor
from fastbag.estimators.base import model_of
from tests.boosting.conftest import raw_table
from tests.export.helpers import assert_same_answers
from tests.helpers import answers


def test_shap_values_add_up_to_the_prediction_before_its_last_step(fitted):
    model, *_, new = fitted
    totals = (model.shap_values(new).sum(axis=1) + model.expected_value_).reshape(len(new), -1)
    if model_of(model).outputs.classes:
        totals = model_of(model).calibration.apply(totals)
    else:
        line = model_of(model).linear_calibration
        totals = totals.clip(line.lowest, line.highest)
    assert_allclose(totals, answers(model, new), atol=1e-10)


def by_column(model, explainer, X):
    found = explainer.shap_values(model.encode(X))
    return model_of(model).schema.sum_by_column(found.swapaxes(0, 1)).swapaxes(0, 1)


def on_numbers(fitted):
    """Refit without text and dates, whose derived columns shap would count as players."""
    model, X, y, new = fitted
    return clone(model).fit(X.select_dtypes(float), y), new.select_dtypes(float)


def test_shap_values_equal_those_of_the_shap_package(fitted):
    import shap

    model, new = on_numbers(fitted)
    explainer = shap.TreeExplainer(model.to_shap(new))
    assert_allclose(model.shap_values(new), by_column(model, explainer, new), atol=1e-9)
    assert_allclose(model.expected_value_, explainer.expected_value, atol=1e-9)


@pytest.mark.parametrize("fitted", ["blended values"], indirect=True)
def test_without_rows_the_shap_package_gets_a_close_step_function(fitted):
    import shap

    model, new = on_numbers(fitted)
    with pytest.warns(UserWarning, match="pass the rows to explain"):
        found = by_column(model, shap.TreeExplainer(model.to_shap()), new)
    assert_allclose(model.shap_values(new), found, atol=np.ptp(fitted[2]) / 1000)


def test_onnx_runtime_gives_the_same_answers(fitted):
    model, *_, new = fitted
    assert_same_answers(model, new)


def test_importances_tell_the_useless_column_from_the_others(fitted):
    model, X, y, _ = fitted
    mean, error = model.oob_permutation_importance(X, y)
    assert (mean / error)[:3].min() > 3 > (mean / error)[-1]
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("fitted", ["values", "blended values"], indirect=True)
def test_importance_is_what_the_model_loses_on_fresh_rows(fitted):
    (model, X, y, _), (new, truth) = fitted, raw_table(5000, seed=2)
    mean, error = model.oob_permutation_importance(X, y)
    usual = np.mean((model.predict(new) - truth) ** 2)
    for name, own, own_error in zip(X, mean, error, strict=True):
        shuffled = new.assign(**{name: np.roll(new[name], 1)})
        fresh = np.mean((model.predict(shuffled) - truth) ** 2) - usual
        assert own == pytest.approx(fresh, abs=3.5 * own_error + 1e-9), name


def test_scikit_learn_gets_the_trees_or_the_reason_why_not(friedman):
    X, y = friedman[0].astype(np.float32), friedman[1]
    model = BaggedBoostingRegressor(3, n_rounds=20, random_state=0).fit(X, y)
    assert_allclose(model.to_sklearn(X).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="has a linear term"):
        clone(model).set_params(init="ridge").fit(X, y).to_sklearn(X)
    with pytest.raises(ValueError, match="calibrates its probabilities"):
        BaggedBoostingClassifier(n_rounds=2).fit(X, y > 14).to_sklearn(X)
