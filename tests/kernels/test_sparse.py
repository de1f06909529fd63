"""Sparse X gives what dense X gives, and is never made dense."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn import clone
from sklearn.tree import DecisionTreeRegressor

import fastbag
from fastbag import BaggingRegressor, ExtraTreesClassifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.data import nonzeros
from fastbag.data.schema import Schema
from fastbag.kernels.splitters.sparse.entries import SparseRanks
from fastbag.training.grow_job import GrowJob
from tests.helpers import assert_same_trees, examples, problems
from tests.training.helpers import with_rules


def mostly_zero_table():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 30)) * (random.random((400, 30)) < 0.2)
    X[::17, 3] = np.nan
    return X, X[:, 0] + 2 * (X[:, 1] != 0) + random.normal(size=400) / 10


X, Y = mostly_zero_table()


@examples(200)
@given(problems(mostly_zero=True), st.sampled_from([None, None, 6]))
def test_the_sparse_splitter_grows_the_trees_of_the_dense_one(problem, max_leaves):
    model, X, y, weights = problem
    model.set_params(max_leaf_nodes=max_leaves)
    with mock.patch.multiple(nonzeros, _MOSTLY_ZERO=-1, _FASTER_FOR_BEST=-1, _FASTER_FOR_RANDOM=-1):
        dense = clone(model).fit(X, y, weights)
        assert_same_trees(dense, model.fit(sparse.csr_array(X), y, weights))
    assert_array_equal(model.apply(sparse.csr_array(X)), dense.apply(X))


@pytest.mark.parametrize("bootstrap_features", [False, True])
def test_each_tree_keeps_to_its_own_columns(bootstrap_features):
    tree = DecisionTreeRegressor(max_features=4)
    model = BaggingRegressor(tree, 4, max_features=0.5, bootstrap_features=bootstrap_features)
    model.set_params(random_state=0)
    assert_same_trees(clone(model).fit(X, Y), model.fit(sparse.csc_array(X), Y))


@pytest.mark.parametrize("model", [Regressor(3, max_features=9), ExtraTreesClassifier(3)])
def test_a_mostly_zero_dense_matrix_takes_the_sparse_splitter(model, monkeypatch):
    rare, jobs, allocate = (
        sparse.random_array((400, 200), density=0.01, rng=0),
        [],
        GrowJob.splitter,
    )
    monkeypatch.setattr(
        GrowJob, "splitter", lambda *given: jobs.append(given[0]) or allocate(*given)
    )
    dense = clone(model.set_params(random_state=0)).fit(rare.toarray(), Y > 0)
    assert {type(job.features.ranks) for job in jobs} == {SparseRanks}
    assert_same_trees(dense, model.fit(rare, Y > 0))


def untidy(X):
    """Each cell as two halves, zeros too, with the columns in descending order."""
    n_rows, n_columns = X.shape
    columns = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    halves = np.hstack([X[:, ::-1] / 2] * 2).ravel()
    return sparse.csr_array((halves, columns, 2 * n_columns * np.arange(n_rows + 1)), X.shape)


def with_long_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def as_frame(X):
    return pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0))


FORMS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array, sparse.lil_array]


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("form", [*FORMS, untidy, with_long_indices, as_frame])
def test_every_form_gives_every_answer_of_dense_data(form, tmp_path):
    def answers(X):
        model = Regressor(30, oob_score=True, quantiles=True, random_state=0).fit(X, Y)
        model.save(tmp_path / "model")
        return [
            fastbag.load(tmp_path / "model").predict(X),
            model.oob_prediction_,
            model.oob_error_curve_,
            model.error_curve(X, Y),
            model.predict_interval(X),
            model.oob_permutation_importance(X, Y),
            model.decision_path(X)[0].indices,
            model[2].predict(X),
            list(model.staged_predict(X)),
        ]

    assert_equal(answers(form(X)), answers(X))


def test_stumps_predict_as_on_dense_data():
    model = Regressor(9, max_depth=1, max_features=1, random_state=0).fit(X, Y)
    assert_array_equal(model.predict(sparse.csr_array(X)), model.predict(X))


def test_the_given_matrix_is_left_as_it_was():
    given = untidy(X)
    Regressor(2).fit(given, Y).predict(given)
    assert_array_equal(given.data, untidy(X).data)
    assert_array_equal(given.indices, untidy(X).indices)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32])
def test_any_type_of_number(dtype):
    counts = np.floor(abs(np.nan_to_num(X)) * 3).astype(dtype)
    model = Regressor(3, random_state=0)
    assert_same_trees(clone(model).fit(counts, Y), model.fit(sparse.csr_array(counts), Y))


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("kind", [Regressor, fastbag.ExtraTreesRegressor])
def test_memory_follows_the_non_zeros(kind):
    wide = sparse.random_array((5000, 100_000), density=5e-5, format="csr", rng=0)
    y = wide.sum(axis=1)
    model = kind(4, max_depth=4, bootstrap=True, oob_score=True, quantiles=True, n_jobs=1)

    def use(X, y):
        model.fit(X, y).predict(X)
        model.error_curve(X, y), model.predict_quantiles(X, 0.5), model.apply(X)

    use(wide[:50], y[:50])  # Loading or compiling the kernels must not count.
    tracemalloc.start()
    try:
        use(wide, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5000 * 100_000 / 10  # A tenth of a byte for each cell.


def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.get_dummies(pd.DataFrame({"town": list("abcabc")}), sparse=True)
    assert sparse.issparse(Schema.learn(frame)[1])
    model = Regressor(1, bootstrap=False).fit(frame, [1, 2, 3] * 2)
    assert_array_equal(model.predict(frame[frame.columns[::-1]].sparse.to_dense()), [1, 2, 3] * 2)
    with_missing = pd.DataFrame({"x": pd.arrays.SparseArray([np.nan, 1])})
    assert_array_equal(Schema.learn(with_missing)[1], [[np.nan], [1]])


def test_a_matrix_of_only_zeros_gives_the_mean():
    model = Regressor(2, bootstrap=False).fit(sparse.csr_array((4, 3)), [1, 2, 3, 6])
    assert_array_equal(model.predict(sparse.csr_array((1, 3))), [3])


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[0, 1], [2, -np.inf]], "infinity, in the column at position 1"),
        ([[0, 2**62], [0, 2**62 + 1]], "would merge"),
        ([[0, 1j], [0, 0]], "Complex data"),
    ],
)
def test_bad_entries_are_refused_with_the_cause(X, cause):
    with pytest.raises(ValueError, match=cause):
        Regressor().fit(sparse.csr_array(np.array(X)), [0, 1])


@pytest.mark.parametrize("column", [-1, 30])
def test_a_matrix_that_breaks_its_own_format_is_refused(column):
    broken, model = sparse.csr_array(X), Regressor(2).fit(X, Y)
    broken.indices[-1] = column
    for call in (model.predict, lambda X: model.fit(X, Y)):
        with pytest.raises(ValueError, match="indices must be"):
            call(broken)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "gini"])
@pytest.mark.parametrize("splitter", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("weighted", [False, True])
def test_screening_by_bounds_changes_no_tree(criterion, splitter, weighted):
    random = np.random.default_rng(0)
    words = sparse.random_array((300, 600), density=0.01, rng=0, format="csr")
    y = words @ random.normal(size=600) * (random.random(300) < 0.6)
    kind, y = ("Classifier", y.round() % 3) if criterion == "gini" else ("Regressor", y)
    model = getattr(fastbag, splitter + kind)(3, criterion=criterion, bootstrap=not weighted)
    model.set_params(max_features=0.5, random_state=0)
    weights = random.random(300) ** 3 if weighted else None
    screened = clone(model).fit(words, y, weights)
    with with_rules(screen=False):
        assert_same_trees(screened, model.fit(words, y, weights))


def test_importances_of_a_wide_sparse_matrix_are_those_of_the_dense_one():
    words = sparse.random_array((300, 3000), density=0.002, rng=0, format="csr")
    y = words @ np.random.default_rng(0).normal(size=3000)
    model = Regressor(9, random_state=0).fit(words, y)
    found, expected = (model.oob_permutation_importance(X, y) for X in (words, words.toarray()))
    np.testing.assert_allclose(found, expected, atol=1e-15)
    assert np.count_nonzero(found.mean) > 100
