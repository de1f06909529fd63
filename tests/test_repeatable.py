"""Promises 2 and 3, bit for bit."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn import clone
from sklearn.datasets import make_friedman1

from fastbag import BaggingRegressor, RandomForestClassifier, RandomForestRegressor
from fastbag.engine import growing, pruning
from fastbag.estimators import rules
from fastbag.kernels.compact import COMPACT_RANKS
from tests.helpers import assert_same_trees, awkward_columns, awkward_problem


@pytest.mark.parametrize("seed", range(60))
def test_every_search_method_grows_the_same_trees(seed, monkeypatch):
    model, X, y, weights = awkward_problem(seed, n_rows=[90, 700, 6000][seed % 3])
    model.set_params(max_features=[None, 0.5][seed % 2])
    usual = clone(model).fit(X, y, weights)
    read_rules = rules.read_rules
    for screen in (True, False):
        forced = {"max_pairwise_rows": 0, "screen": screen}
        monkeypatch.setattr(
            rules,
            "read_rules",
            lambda *a, forced=forced, **k: read_rules(*a, **k)._replace(**forced),
        )
        assert_same_trees(usual, model.fit(X, y, weights))


@pytest.fixture(scope="module")
def large():
    X, y = make_friedman1(9000, 10, noise=1, random_state=0)
    X[::7, 2] = np.nan
    model = RandomForestRegressor(12, max_features=0.5, oob_score=True, n_jobs=1, random_state=3)
    with pytest.warns(UserWarning, match="in every bag"):
        return X, y, model.fit(X, y)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    ("backend", "n_jobs"), [("threading", 2), ("threading", 5), ("loky", 2), ("sequential", None)]
)
def test_jobs_and_backend_change_no_bit(large, backend, n_jobs):
    X, y, expected = large
    with joblib.parallel_config(backend=backend):
        model = clone(expected).set_params(n_jobs=n_jobs).fit(X, y)
        predictions, curve = model.predict(X), model.error_curve(X, y)
    assert_same_trees(model, expected)
    np.testing.assert_array_equal(predictions, expected.predict(X))
    np.testing.assert_array_equal(curve, expected.error_curve(X, y))
    np.testing.assert_array_equal(model.oob_prediction_, expected.oob_prediction_)
    np.testing.assert_array_equal(model.oob_error_curve_, expected.oob_error_curve_)


@pytest.mark.parametrize(("constant", "value"), [("_STEPS_PER_BATCH", 1), ("_SLAB_BYTES", 1000)])
def test_batch_size_and_regrown_buffers_change_no_bit(large, monkeypatch, constant, value):
    X, y, expected = large
    monkeypatch.setattr(growing, constant, value)
    assert_same_trees(clone(expected).set_params(oob_score=False).fit(X, y), expected)


def test_a_row_predicts_the_same_alone_as_in_a_batch(large):
    X, _, model = large
    alone = [model.predict(X[row : row + 1])[0] for row in range(50)]
    np.testing.assert_array_equal(alone, model.predict(X)[:50])


def test_pickle_keeps_every_bit(large):
    X, _, model = large
    copy = pickle.loads(pickle.dumps(model))
    assert_same_trees(copy, model)
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    np.testing.assert_array_equal(copy.estimators_samples_, model.estimators_samples_)


def test_seeds_differ(friedman):
    one, other = (BaggingRegressor(random_state=s).fit(*friedman) for s in (0, 1))
    assert not np.array_equal(one.predict(friedman[0]), other.predict(friedman[0]))


def test_first_trees_are_the_smaller_ensemble(three_classes):
    X, y = three_classes
    many = RandomForestClassifier(9, random_state=0).fit(X, y)
    for count, staged in enumerate(many.staged_predict_proba(X), 1):
        few = RandomForestClassifier(count, random_state=0).fit(X, y)
        assert_same_trees(few, many[:count])
        np.testing.assert_array_equal(staged, few.predict_proba(X))


@pytest.mark.parametrize("seed", range(40))
def test_shallow_tree_equals_truncated_deep_tree(seed):
    model, X, y, weights = awkward_problem(seed, n_rows=300)
    deep = model.set_params(max_features=0.6).fit(X, y, weights)._fitted.ensemble
    for depth, min_split in [(1, 2), (4, 2), (None, 20), (5, 9)]:
        model.set_params(max_depth=depth, min_samples_split=min_split).fit(X, y, weights)
        expected = model._fitted.ensemble.to_arrays()
        for name, array in pruning.cut(deep, depth, min_split).to_arrays().items():
            np.testing.assert_array_equal(array, expected[name], err_msg=name)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 12_000)])
def test_compacted_subtrees_are_the_same_trees(kind, weights):
    # Constant columns, which no tree can use, make the table large enough to be compacted.
    random = np.random.default_rng(0)
    X = awkward_columns(random, 12_000, 6)
    y = (
        np.nan_to_num(X).argsort(axis=0).argsort(axis=0).sum(axis=1)
        + random.integers(0, 9000, 12_000)
    ) // 20_000
    model = kind(2, max_features=None, bootstrap=weights is None, random_state=0)
    small = clone(model).fit(X, y, weights)._fitted.ensemble
    large = model.fit(np.hstack([X, np.zeros((12_000, 50))]), y, weights)._fitted.ensemble
    assert 12_000 * 8 < 2 * COMPACT_RANKS < 12_000 * 56
    np.testing.assert_equal(large.to_arrays(), small.to_arrays())
