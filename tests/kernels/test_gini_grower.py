"""The Gini grower grows the trees of the general grower, bit for bit."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone
from sklearn.tree import DecisionTreeClassifier

from fastbag import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from fastbag.data.arrays import as_matrix, dense_matrix
from fastbag.data.ranking import as_rank_rows, rank_columns
from fastbag.kernels.growing.gini.bag import MAX_BAG_WEIGHT, MAX_CLASSES
from fastbag.kernels.growing.gini.grow import GiniGrower
from fastbag.kernels.layout import RankTiles
from fastbag.kernels.ranking.rank_rows import MAX_DISTINCT_VALUES, NAN_RANK
from fastbag.training import grow_job, grower
from tests.helpers import SEEDS, assert_same_trees, columns, examples, forest_arrays
from tests.oracle import Oracle
from tests.training.helpers import with_gini_grower

KINDS = [RandomForestClassifier, ExtraTreesClassifier]


def uses_gini_grower(model, *data):
    """Fit a model, and return whether the Gini grower grew its trees."""
    with mock.patch.object(grower, "grow_trees", side_effect=grower.grow_trees) as kernel:
        model.fit(*data)
    return isinstance(kernel.call_args.args[2], GiniGrower)


def assert_same_as_general(model, *data):
    general = clone(model)
    with with_gini_grower(False):
        assert not uses_gini_grower(general, *data)
    with with_gini_grower(True):
        is_used = uses_gini_grower(model, *data)
    assert_same_trees(model, general)
    np.testing.assert_equal(forest_arrays(model), forest_arrays(general))
    assert [tree.get_depth() for tree in model] == [tree.get_depth() for tree in general]
    return is_used


@st.composite
def classifications(draw, rows, limits=True):
    n_rows, random = draw(st.sampled_from(rows)), np.random.default_rng(draw(SEEDS))
    X = draw(columns(n_rows, draw(st.sampled_from([1, 3, 8, 11, 19, 35]))))
    X[:, 0] = np.where(np.isnan(X[:, 0]), np.nan, random.integers(1, 2000, n_rows))  # Not sparse.
    signal = np.argsort(np.argsort(X[:, -1])) / n_rows * draw(st.sampled_from([0, 4]))
    n_classes = draw(st.sampled_from([2, 2, 3, 9, 40]))
    y = np.floor((signal + random.normal(size=n_rows)) * n_classes / 3).astype(int) % n_classes
    y[:2] = 0, 1
    model = draw(st.sampled_from(KINDS))(
        2,
        bootstrap=draw(st.booleans()),
        max_features=draw(st.sampled_from(["sqrt", None, 1, 0.5])),
        min_samples_leaf=draw(st.sampled_from([1, 1, 1, 2, 7])),
        min_weight_fraction_leaf=draw(st.sampled_from([0, 0, 0, 0.031])),
        random_state=draw(SEEDS),
    )
    options = [
        {},
        {"max_depth": 3},
        {"max_leaf_nodes": 20},
        {"min_samples_split": 9},
        {"min_impurity_decrease": 1e-3},
        {"ccp_alpha": 1e-3},
    ]
    model.set_params(**draw(st.sampled_from(options if limits else options[:1])))
    weights = random.integers(0, draw(st.sampled_from([1, 3, 1000])) + 1, n_rows)
    weights[:2] = 1
    return model, X, y, None if model.bootstrap else weights


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@examples(250)
@given(classifications([2, 9, 32, 33, 150, 700, 5000]))
def test_both_growers_grow_the_same_trees(problem):
    assert_same_as_general(*problem)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@examples(40)
@given(classifications([9, 40, 200], limits=False))
def test_every_split_is_the_best_by_brute_force(problem):
    model, X, y, weights = problem
    with with_gini_grower(True):
        model.fit(X, y, weights)
    counts = np.bincount(model.estimators_samples_[-1], minlength=len(y)).astype(float)
    Oracle(model, len(model) - 1, X, y, counts if weights is None else counts * weights).check()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@examples(15)
@given(X=st.sampled_from([1, 2, 257]).flatmap(lambda rows: columns(rows, 13)))
def test_rank_rows_hold_the_values_of_x(dtype, X):
    X = as_matrix(np.clip(X, -1e30, 1e30).astype(dtype))
    table = as_rank_rows(RankTiles(rank_columns(X, 1), *X.shape), dense_matrix(X), 2)
    ranks = table.ranks[: len(X) * table.stride].reshape(len(X), -1)[:, :13]
    np.testing.assert_array_equal(table.values[table.starts[:-1] + ranks], X)
    np.testing.assert_array_equal(ranks == NAN_RANK, np.isnan(X))


def survey(n_rows, n_features, n_classes, n_values=6):
    random = np.random.default_rng(0)
    X = random.integers(1, n_values + 1, (n_rows, n_features)).astype(float)
    return X, (X[:, 0] + X[:, -1] + random.integers(0, n_classes, n_rows)).astype(int) % n_classes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("extra", [0, 1])
def test_the_most_distinct_values_that_fit_in_a_rank(kind, extra):
    random = np.random.default_rng(0)
    X = random.permutation(MAX_DISTINCT_VALUES + extra).astype(float)
    X = np.append(X, [np.nan] * 50)[:, None]
    y = (X[:, 0] >= MAX_DISTINCT_VALUES - 2) | (random.random(len(X)) < 0.001)
    model = kind(1, max_depth=9, bootstrap=False, random_state=0)
    assert assert_same_as_general(model, X, y) == (extra == 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [MAX_CLASSES, MAX_CLASSES + 1])
def test_the_most_classes_that_fit_in_a_label(kind, n_classes):
    X, y = survey(3000, 9, n_classes, n_values=1500)
    model = kind(1, max_features=None, min_samples_leaf=2, random_state=0)
    assert assert_same_as_general(model, X, y) == (n_classes == MAX_CLASSES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("extra", [0, 1])
def test_the_heaviest_bag_that_fits_in_a_label(kind, n_classes, extra):
    X, y = survey(MAX_BAG_WEIGHT // 1024 + extra, 3, n_classes, n_values=3000)
    weights = np.append(1, np.full(len(y) - 1, 1024))
    model = kind(1, max_depth=6, max_features=None, bootstrap=False, random_state=0)
    assert assert_same_as_general(model, X, y, weights) == (extra == 0)


def test_a_tree_may_draw_its_own_features_with_repeats():
    tree = DecisionTreeClassifier(max_features=3)
    model = BaggingClassifier(tree, 3, max_features=9, bootstrap_features=True, random_state=0)
    assert assert_same_as_general(model, *survey(800, 12, 3))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_full_buffers_change_no_bit(monkeypatch, kind, n_classes):
    monkeypatch.setattr(grower, "_SLAB_BYTES", 1000)
    assert assert_same_as_general(kind(3, n_jobs=1, random_state=0), *survey(900, 7, n_classes))


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_buffers_held_before_changes_no_bit(monkeypatch, kind):
    def filled_with_junk(*arguments):
        pending = [made := allocate(*arguments)]
        set_up = made.cancel, made.bag.rows, made.bag.class_weights, made.search.window.occurs
        for item in pending:
            if isinstance(item, tuple):
                pending += item
            elif np.ndim(item) and item.flags.writeable and id(item) not in map(id, set_up):
                item.reshape(-1).view(np.uint8)[:] = 0x3F
        return made

    allocate = grow_job.allocate_gini_grower
    monkeypatch.setattr(grow_job, "allocate_gini_grower", filled_with_junk)
    assert assert_same_as_general(kind(3, random_state=0), *survey(2000, 11, 4, n_values=900))


@pytest.mark.parametrize("n_rows", [20, 500])
def test_a_cancelled_fit_finishes_no_tree(monkeypatch, n_rows):
    def cancelled(data, rules, workspace, *others):
        workspace.cancel[0] = 1
        finished.append(grow(data, rules, workspace, *others))
        return finished[-1]

    finished, grow = [], grower.grow_trees
    monkeypatch.setattr(grower, "grow_trees", cancelled)
    with with_gini_grower(True), pytest.raises(InterruptedError):
        RandomForestClassifier(2, n_jobs=1).fit(*survey(n_rows, 5, 3))
    assert finished == [0]


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_chosen_for_a_narrow_table_but_not_for_a_wide_one_or_one_stump(kind):
    assert uses_gini_grower(kind(30), *survey(500, 12, 3))
    assert not uses_gini_grower(kind(30), *survey(500, 400, 3))
    assert not uses_gini_grower(kind(1, max_depth=1), *survey(500, 12, 3))
