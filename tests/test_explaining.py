"""Permutation importance, SHAP and scikit-learn's tree drawing."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.base import is_classifier
from sklearn.tree import export_text, plot_tree

from fastbag import BaggingClassifier, RandomForestClassifier, RandomForestRegressor
from fastbag.explain import importance
from tests.helpers import examples, problems


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(random.random(1500) < 0.1, np.nan, 1e9 + random.random(1500)),
            "colour": random.choice(list("abcdef"), 1500),
            "id": [f"row {number}" for number in range(1500)],
            "noise": random.random(1500),
        }
    )
    y = 3 * (X.x - 1e9).fillna(1.5) + 2 * X.colour.isin(["a", "d"]) + random.normal(size=1500) / 2
    return X, y.to_numpy()


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_an_id_and_noise_score_about_zero(table, kind):
    X, y = table[0], table[1] > 2.5 if kind is RandomForestClassifier else table[1]
    model = kind(60, random_state=0).fit(X, y)
    mean, error = model.oob_permutation_importance(X, y)
    assert (mean[:2] > 10 * error[:2]).all()
    assert (np.abs(mean[2:]) < np.minimum(3 * error[2:], 0.05 * mean[1])).all()
    np.testing.assert_array_equal(
        model.set_params(n_jobs=1).oob_permutation_importance(X, y)[0], mean
    )
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        model.oob_permutation_importance(X[::-1], y[::-1])


def test_the_column_behind_a_rare_class_ranks_first_though_no_leaf_predicts_that_class():
    random = np.random.default_rng(0)
    X = random.random((5000, 10))
    y = random.random(5000) < 0.1 * X[:, 3]
    model = RandomForestClassifier(min_samples_leaf=20, random_state=0).fit(X, y)
    assert not model.predict(X).any()
    mean, error = model.oob_permutation_importance(X, y)
    assert mean[3] > 3 * max(error[3], np.delete(mean, 3).max())


@examples(40)
@given(problems([80]), st.sampled_from([0, 0, 5]))
def test_importance_equals_predicting_shuffled_copies(problem, shrinkage):
    model, X, y, _ = problem
    model.set_params(bootstrap=True, n_estimators=4, n_jobs=1, shrinkage=shrinkage).fit(X, y)
    kernel = importance.add_permuted_losses
    with mock.patch.object(importance, "add_permuted_losses", side_effect=kernel) as spy:
        found = model.oob_permutation_importance(X, y)
    donors = [call.args[2].donors for call in spy.call_args_list]

    truth = y.reshape(80, -1)
    if is_classifier(model):
        truth = np.column_stack([np.unique(labels, return_inverse=True)[1] for labels in truth.T])

    def loss(tree, X):
        if not is_classifier(model):
            return np.mean((tree.predict(X).reshape(80, -1) - truth) ** 2, axis=1)
        shares = tree.predict_proba(X) if truth.shape[1] > 1 else [tree.predict_proba(X)]
        right = [np.eye(p.shape[1])[labels] for p, labels in zip(shares, truth.T, strict=True)]
        squares = (np.hstack(shares) - np.hstack(right)) ** 2
        return squares.sum(axis=1) / len(shares) / (2 if truth.max() < 2 else 1)

    rises = np.ma.masked_all((4, *X.shape))
    for number, (tree, bag) in enumerate(zip(model, model.estimators_samples_, strict=True)):
        assert sorted(donors[number]) == list(range(80))
        for feature in range(X.shape[1]):
            shuffled = X.copy()
            shuffled[:, feature] = X[donors[number], feature]
            rises[number, :, feature] = loss(tree, shuffled) - loss(tree, X)
        rises[number, bag] = np.ma.masked
    by_row = np.ma.compress_rows(rises.mean(axis=0))
    expected = by_row.mean(axis=0), by_row.std(axis=0, ddof=1) / np.sqrt(len(by_row))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_importance_plots_itself_and_keeps_its_names_in_a_pickle(table):
    X, y = table[0].rename(columns={"x": "$x$"}), table[1] > 2.5
    found = RandomForestClassifier(20, random_state=0).fit(X, y).oob_permutation_importance(X, y)
    axes = pickle.loads(pickle.dumps(found)).plot(Figure().subplots(), top=2)
    drawn = {
        label.get_text(): bar.get_width()
        for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    }
    assert drawn == {"$x$": found.mean[0], "colour": found.mean[1]}
    assert "Brier score" in axes.get_xlabel()


@pytest.mark.parametrize(
    ("model", "bins"),
    [
        (RandomForestRegressor(5, max_depth=8), None),
        (RandomForestClassifier(5), [2.5]),
        (BaggingClassifier(max_features=3, max_depth=6), [2, 3]),
    ],
)
def test_shap_values_add_up_to_the_prediction(table, model, bins):
    import shap

    X, y = table
    model.set_params(random_state=0).fit(X, y if bins is None else np.digitize(y, bins))
    new = X[:50].assign(noise=np.where(np.arange(50) % 3, 0.5, np.nan))
    with pytest.warns(UserWarning, match="too coarse for 'x',"):
        explainer = shap.TreeExplainer(model.to_shap())
    total = explainer.shap_values(model.encode(new)).sum(axis=1) + explainer.expected_value
    expected = model.predict(new) if bins is None else model.predict_proba(new)
    np.testing.assert_allclose(total, expected, atol=1e-9)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_scikit_learn_draws_and_runs_a_converted_tree(three_classes, kind):
    X, y = three_classes[0].astype(np.float32), three_classes[1]
    X[::5, :4] = np.nan
    tree = kind(2, max_depth=3, random_state=0).fit(X, y).estimators_[1]
    twin = tree.to_sklearn()
    np.testing.assert_array_equal(twin.predict(X), tree.predict(X))
    assert (twin.decision_path(X) != tree.decision_path(X)).nnz == 0
    assert f"feature_{tree.tree_.feature[0]} <= {tree.tree_.threshold[0]:.2f}" in export_text(twin)
    assert (
        len(plot_tree(twin, ax=FigureCanvasAgg(Figure()).figure.subplots()))
        >= tree.tree_.node_count
    )
