"""Permutation importance and impurity importance."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.base import is_classifier

from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.estimators.base import model_of
from fastbag.evaluation.folds import Fold
from fastbag.explain.importance import ImportanceSums
from fastbag.model.bags import SHUFFLE_STREAM
from tests.helpers import examples, problems


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_an_id_and_noise_score_about_zero(table_with_id, kind):
    X, y = (
        table_with_id[0],
        table_with_id[1] > 2.5 if kind is RandomForestClassifier else table_with_id[1],
    )
    model = kind(60, random_state=0).fit(X, y)
    mean, error = model.oob_permutation_importance(X, y)
    assert (mean[:2] > 10 * error[:2]).all()
    assert mean[2] == 0
    assert abs(mean[3]) < min(3 * error[3], 0.05 * mean[1])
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
@given(problems([80]), st.sampled_from([0, 0, 5]), st.booleans())
def test_importance_equals_predicting_with_each_column_shuffled(problem, shrinkage, out_of_bag):
    model, X, y, _ = problem
    model.set_params(bootstrap=True, n_estimators=7, shrinkage=shrinkage).fit(X, y)
    fitted, rows = model_of(model), np.arange(80)
    targets = fitted.outputs.encode(y.reshape(80, -1), 80)
    sums = ImportanceSums(fitted)
    sums.add(Fold(fitted, X, targets, rows, out_of_bag), rows, 2)

    truth = targets
    if is_classifier(model):
        truth = np.eye(fitted.outputs.n_values)[targets.astype(int)].sum(axis=1)
    in_bag = np.array([np.isin(rows, bag) & out_of_bag for bag in model.estimators_samples_])
    even, odd = (~in_bag[0::2]).sum(axis=0), (~in_bag[1::2]).sum(axis=0)
    count = np.maximum(even + odd, 1)

    def loss(X):
        per_tree = np.array([fitted.forest[tree : tree + 1].mean(X, 1) for tree in range(7)])
        per_tree = np.ma.masked_array(per_tree, np.broadcast_to(in_bag[:, :, None], per_tree.shape))
        gap = (per_tree[0::2].mean(axis=0) - per_tree[1::2].mean(axis=0)).filled(0)
        variance = (gap**2).sum(axis=1) * even * odd / count
        error = ((per_tree.mean(axis=0) - truth) ** 2).sum(axis=1)
        return (error - variance * (1 / count - 1 / 7)) / fitted.outputs.error_divisor

    donors, rises = np.random.default_rng([fitted.seed, SHUFFLE_STREAM]).permutation(80), []
    for feature in range(X.shape[1]):
        shuffled = X.copy()
        shuffled[:, feature] = X[donors, feature]
        rises.append((loss(shuffled) - loss(X)).compressed())
    variances = np.var(rises, axis=1, ddof=1) / len(rises[0]) * (1.5 if out_of_bag else 1)
    expected = np.mean(rises, axis=1), np.sqrt(variances)
    np.testing.assert_allclose(sums.importance(), expected, atol=1e-9)


def test_importance_plots_itself_and_keeps_its_names_in_a_pickle(table_with_id):
    X, y = table_with_id[0].rename(columns={"x": "$x$"}), table_with_id[1] > 2.5
    found = RandomForestClassifier(20, random_state=0).fit(X, y).oob_permutation_importance(X, y)
    axes = pickle.loads(pickle.dumps(found)).plot(Figure().subplots(), top=2)
    drawn = {
        label.get_text(): bar.get_width()
        for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    }
    assert drawn == {"$x$": found.mean[0], "colour": found.mean[1]}
    assert "Brier score" in axes.get_xlabel()


def test_importances_find_the_features_that_matter(friedman):
    X, y = friedman
    importances = RandomForestRegressor(20, random_state=0).fit(X, y).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:5].min() > importances[5:].max()
    for scale in (2.0**530, 2.0**-560):
        scaled = RandomForestRegressor(20, random_state=0).fit(X, y * scale)
        np.testing.assert_allclose(scaled.feature_importances_, importances)
