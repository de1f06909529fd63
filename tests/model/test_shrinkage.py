"""Hierarchical shrinkage against its formula, in fits, sweeps and files."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.tree import ExtraTreeRegressor

import fastbag
from fastbag import BaggingRegressor, ExtraTreesRegressor
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.parallel import memory
from tests.helpers import answers, examples, problems
from tests.sweep.helpers import assert_same_search


def shrunk_by_hand(tree, shrinkage):
    weights, values = tree.weighted_n_node_samples, tree.value.copy()
    weights = weights * max(tree.n_node_samples[0] / weights[0], 1)
    for node in np.flatnonzero(tree.children_left >= 0):
        for child in (tree.children_left[node], tree.children_right[node]):
            step = tree.value[child] - tree.value[node]
            values[child] = values[node] + step / (1 + shrinkage / weights[node])
    return values


@examples(60)
@given(problems([12, 150]), st.sampled_from([0.5, 10, 1e4]))
def test_nodes_and_predictions_follow_the_formula(problem, shrinkage):
    model, X, *rest = problem
    plain = [tree.tree_ for tree in model.fit(X, *rest)]
    importances, leaves = model.feature_importances_, model.apply(X)
    model.set_params(shrinkage=shrinkage).fit(X, *rest)
    per_tree, tolerance = [], 1e-12 * np.abs(plain[0].value).max()
    for tree, old, reached in zip(model, plain, leaves.T, strict=True):
        expected = shrunk_by_hand(old, shrinkage)
        assert_allclose(tree.tree_.value, expected, atol=tolerance)
        per_tree.append(np.hstack([expected[reached, k, :n] for k, n in enumerate(old.n_classes)]))
    assert_allclose(answers(model, X), np.mean(per_tree, axis=0), atol=tolerance)
    assert_array_equal(answers(model, X[:2]), answers(model, X)[:2])
    assert_array_equal(model.feature_importances_, importances)


def test_the_scale_of_weights_does_not_matter_and_constraints_hold(friedman):
    X, y = friedman
    weights, constraints = np.random.default_rng(0).lognormal(size=len(y)), [1, 0, 0, 0, 0, 0, 0]
    model = ExtraTreesRegressor(10, shrinkage=20, monotonic_cst=constraints, random_state=0)
    assert_allclose(model.fit(X, y, weights * 1024).predict(X), model.fit(X, y, weights).predict(X))
    assert (model.predict(X + np.multiply(constraints, 0.2)) >= model.predict(X) - 1e-12).all()


@pytest.mark.parametrize(
    ("model", "depth", "scoring"),
    [
        (Regressor(), "max_depth", "r2"),
        (Classifier(), "max_depth", "neg_log_loss"),
        (Classifier(ccp_alpha=0.004), "max_depth", "roc_auc_ovr"),
        (BaggingRegressor(ExtraTreeRegressor()), "estimator__max_depth", "explained_variance"),
    ],
)
def test_a_sweep_reads_every_shrinkage_off_one_fit(three_classes, model, depth, scoring):
    grid = {"shrinkage": [0, 2, 30.0], depth: [2, None], "n_estimators": [3, 8]}
    model.set_params(random_state=0)
    assert_same_search(model, grid, *three_classes, fits=3, scoring=scoring)


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_each_tree_keeps_its_shrinkage_through_warm_starts_and_files(three_classes, tmp_path, kind):
    X, y = three_classes
    model = kind(3, shrinkage=9, warm_start=True, random_state=0).fit(X, y)
    first = model[0].tree_.value
    model.set_params(n_estimators=5, shrinkage=0).fit(X, y).save(tmp_path / "model")
    last = kind(5, random_state=0).fit(X, y)[4].tree_.value
    for copy in (model, fastbag.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy[0].tree_.value, first)
        assert_array_equal(copy[4].tree_.value, last)
        assert_array_equal(answers(copy, X), answers(model, X))


def test_what_cannot_be_shrunk_is_refused(three_classes, monkeypatch):
    for value in (-1, np.nan, np.inf, "much"):
        with pytest.raises(ValueError, match="'shrinkage' parameter"):
            Regressor(shrinkage=value).fit(*three_classes)
    with pytest.raises(ValueError, match="needs compiled trees"):
        BaggingRegressor(Ridge(), shrinkage=1).fit(*three_classes)
    monkeypatch.setattr(memory, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    with pytest.raises(MemoryError, match="all 3 classes"):
        Classifier(shrinkage=1).fit(*three_classes)
