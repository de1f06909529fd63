"""Models exported by `to_shap`, explained by the shap package."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastbag import BaggingClassifier, RandomForestClassifier, RandomForestRegressor
from fastbag import RandomForestRegressor as Regressor


@pytest.mark.parametrize(
    ("model", "bins"),
    [
        (RandomForestRegressor(5, max_depth=8), None),
        (RandomForestClassifier(5), [2.5]),
        (BaggingClassifier(max_features=3, max_depth=6), [2, 3]),
    ],
)
def test_shap_values_add_up_to_the_prediction(table_with_id, model, bins):
    import shap

    X, y = table_with_id
    model.set_params(random_state=0).fit(X, y if bins is None else np.digitize(y, bins))
    new = X[:50].assign(noise=np.where(np.arange(50) % 3, 0.5, np.nan))
    with pytest.warns(UserWarning, match="too coarse for 'x',"):
        explainer = shap.TreeExplainer(model.to_shap())
    total = explainer.shap_values(model.encode(new)).sum(axis=1) + explainer.expected_value
    expected = model.predict(new) if bins is None else model.predict_proba(new)
    np.testing.assert_allclose(total, expected, atol=1e-9)


@pytest.mark.filterwarnings("error:With background data")
@pytest.mark.parametrize("form", ["decimals", "float32", "thirds", "frame"])
def test_the_shap_package_adds_up_with_background_data(wine, mixed_table, form):
    import shap

    X, y = mixed_table if form == "frame" else wine
    X = {"float32": X.astype(np.float32), "thirds": X / 3}.get(form, X) if form != "frame" else X
    model = Regressor(20, random_state=0).fit(X, y)
    exported = model.to_shap(X) if form in ("thirds", "frame") else model.to_shap()
    rows = np.nan_to_num(model.encode(X)[:150], nan=0.5)
    expected = np.mean(
        [tree.tree_.value[tree.tree_.apply(X[:150]), 0, 0] for tree in model], axis=0
    )
    complete = (rows == model.encode(X)[:150]).all(axis=1)
    for background in (None, rows[-20:]):
        explainer = shap.TreeExplainer(exported, background)
        total = explainer.shap_values(rows, check_additivity=False).sum(axis=1)
        tolerance = 1e-9 if background is None else 1e-5  # It also rounds the leaves.
        assert_allclose(
            (total + explainer.expected_value)[complete], expected[complete], atol=tolerance
        )


@pytest.mark.filterwarnings("ignore:.*rounds thresholds")
def test_trees_too_large_for_shaps_background_data_are_named():
    X = np.arange(16_385.0)[:, None]
    model = Regressor(1, bootstrap=False).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="16 bits.*32,769.*max_leaf_nodes=16384"):
        model.to_shap()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.set_params(max_leaf_nodes=16_384).fit(X, X[:, 0]).to_shap()
    assert not caught
