"""Fits are repeatable and nested, bit for bit, as docs/architecture.md promises."""

import pickle
from unittest import mock

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone
from sklearn.datasets import make_friedman1

from fastbag import BaggingRegressor, RandomForestClassifier, RandomForestRegressor
from fastbag.estimators import fitting
from fastbag.estimators.base import model_of
from fastbag.estimators.fitting import tree_settings_of
from fastbag.kernels.growing.compact import COMPACT_RANKS
from fastbag.kernels.splitters.integer.histogram import CHUNK_ROWS
from fastbag.model import fitted
from fastbag.model.transforms import shared_settings, transform
from fastbag.training import grow_job, grower, growing
from fastbag.training.growing import TreeLearner
from tests.helpers import assert_same_trees, columns, examples, forest_arrays, problems
from tests.training.helpers import with_rules


def root_gain(model):
    nodes = model[0].tree_
    weighted = nodes.impurity * nodes.weighted_n_node_samples / nodes.weighted_n_node_samples[0]
    return weighted[0] - weighted[1:3].sum(), weighted[0]


@examples(160)
@given(problems([90, 700, 6000]))
def test_every_split_search_method_grows_the_same_trees(problem):
    model, *data = problem
    usual = clone(model).fit(*data)
    for screen in (True, False):
        with with_rules(max_pairwise_rows=0, screen=screen):
            assert_same_trees(usual, model.fit(*data))


@examples(60)
@given(problems([12, 90, 700], options=set()))
def test_floating_point_sums_give_the_gain_of_integer_sums(problem):
    model, *data = problem
    gain, impurity = root_gain(model.set_params(max_depth=1).fit(*data))
    with mock.patch.object(grower, "MAX_INTEGER_WEIGHT", 0):
        assert root_gain(model.fit(*data))[0] == pytest.approx(gain, abs=1e-9 * impurity)


@examples(100)
@given(problems([90, 700]) | problems([90, 700], mostly_zero=True))
def test_what_the_workspace_held_before_changes_no_bit(problem):
    def filled_with_junk(*arguments):
        pending = [workspace := allocate(*arguments)]
        set_up = [(splitter := workspace.splitter).cancel]
        if entries := getattr(splitter, "entries", None):  # These carry over from node to node.
            set_up += (
                entries.state,
                entries.row_stamps,
                entries.segments,
                getattr(splitter, "counts", 0),
            )
        for item in pending:
            if isinstance(item, tuple):
                pending += item
            elif np.ndim(item) and item.flags.writeable and id(item) not in map(id, set_up):
                item.reshape(-1).view(np.uint8)[:] = 0x3F
        return workspace

    (model, *data), allocate = problem, grow_job.allocate_general_grower
    usual = clone(model).fit(*data)
    with mock.patch.object(grow_job, "allocate_general_grower", filled_with_junk):
        assert_same_trees(usual, model.fit(*data))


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


@pytest.mark.parametrize(
    ("module", "constant"), [(growing, "_MAX_STEPS_PER_BATCH"), (grower, "_SLAB_BYTES")]
)
def test_batch_size_and_regrown_buffers_change_no_bit(large, monkeypatch, module, constant):
    X, y, expected = large
    monkeypatch.setattr(module, constant, 1000)
    assert_same_trees(clone(expected).set_params(oob_score=False).fit(X, y), expected)


def test_predicting_in_pieces_changes_no_label(three_classes, monkeypatch):
    X, y = three_classes
    model = RandomForestClassifier(5, max_depth=3).fit(X, y)
    monkeypatch.setattr(fitted, "_MAX_PROBABILITIES", 100)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("n_classes", [None, 2, 5])
def test_a_node_of_several_chunks_gets_the_split_of_a_full_sort(n_classes):
    X, y = make_friedman1(int(2.2 * CHUNK_ROWS), 11, noise=1, random_state=0)
    X[:, 0], X[::5, 3] = np.sort(X[:, 0]), np.nan
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    y = np.digitize(y + 9 * X[:, 0], [12, 16, 20, 24][5 - n_classes :]) if n_classes else y
    model = kind(2, max_depth=2, max_features=None, bootstrap=False, random_state=0)
    usual = clone(model).fit(X, y)
    with with_rules(screen=False):
        assert_same_trees(usual, model.fit(X, y))


def test_a_larger_bag_than_the_first_gets_a_larger_workspace(friedman):
    X, y = np.tile(friedman[0], (9, 1)), np.arange(3600)
    inbag = np.arange(3600)[:, None] < [9, 3600]
    model = RandomForestRegressor(2, n_jobs=1, random_state=0)
    together = clone(model).fit(X, y, inbag=inbag * 1)
    with mock.patch.object(growing, "_MAX_STEPS_PER_BATCH", 1):
        assert_same_trees(model.fit(X, y, inbag=inbag * 1), together)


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


SHAPES = st.fixed_dictionaries(
    {
        "max_depth": st.sampled_from([None, 1, 4, 5]),
        "min_samples_split": st.sampled_from([2, 9, 0.1]),
        "min_impurity_decrease": st.sampled_from([0, 0, 0.001, 0.02]),
        "max_leaf_nodes": st.sampled_from([None, None, 3, 20]),
        "ccp_alpha": st.sampled_from([0, 0, 0.002, 0.02]),
        "shrinkage": st.sampled_from([0, 0, 5]),
    }
)


@examples(80)
@given(problems([300]), st.lists(SHAPES, min_size=2, max_size=4))
def test_pruning_a_shared_fit_equals_fitting_each_setting(problem, shapes):
    model, *data = problem
    all_settings = [tree_settings_of(model.set_params(**shape)).resolved(300) for shape in shapes]
    shared = shared_settings(all_settings)
    learner = TreeLearner(shared, prunable=True)
    with mock.patch.object(fitting, "TreeLearner", return_value=learner):
        loose = model_of(model.fit(*data)).forest
    for shape, settings in zip(shapes, all_settings, strict=True):
        expected = forest_arrays(model.set_params(**shape).fit(*data))
        pruned = transform(loose, shared, settings).without_inner_values()
        np.testing.assert_equal(pruned.to_arrays(), expected)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 12_000)])
@examples(3)
@given(X=columns(12_000, 6))
def test_compacted_subtrees_are_the_same_trees(kind, weights, X):
    # Constant columns, which no tree can use, make the table large enough to be compacted.
    random = np.random.default_rng(0)
    y = (
        np.nan_to_num(X).argsort(axis=0).argsort(axis=0).sum(axis=1)
        + random.integers(0, 9000, 12_000)
    ) // 20_000
    model = kind(2, max_features=None, bootstrap=weights is None, random_state=0)
    small = forest_arrays(model.fit(X, y, weights))
    large = forest_arrays(model.fit(np.hstack([X, np.zeros((12_000, 50))]), y, weights))
    assert 12_000 * 8 < 2 * COMPACT_RANKS < 12_000 * 56
    np.testing.assert_equal(large, small)
