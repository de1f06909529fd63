"""Random splits, the other criteria, monotonic constraints and growing best first."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn import clone, ensemble
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeRegressor, ExtraTreeClassifier

import fastbag
from fastbag import BaggingClassifier, BaggingRegressor, ExtraTreesClassifier, ExtraTreesRegressor
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.fitting import tree_settings_of
from fastbag.training import grower
from tests.helpers import REGRESSION_CRITERIA, assert_same_trees, examples, problems


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_random_thresholds_are_uniform_in_the_nodes_range(form):
    X = np.array([[-3.0], [0], [0.1], [0.2], [5]])
    model = ExtraTreesRegressor(2000, max_depth=2, random_state=0).fit(form(X), range(5))
    roots = [tree.tree_.threshold[0] for tree in model]
    assert stats.kstest(roots, "uniform", (-3, 8)).pvalue > 0.001
    lefts = [tree.tree_.threshold[1] for tree in model if tree.tree_.threshold[0] > 0.2]
    assert stats.kstest(lefts, "uniform", (-3, 3.2)).pvalue > 0.001


@pytest.mark.parametrize("name", ["ExtraTreesRegressor", "ExtraTreesClassifier"])
def test_extra_trees_are_the_size_of_scikit_learns(name, three_classes):
    X, y = three_classes
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    forests = [getattr(m, name)(200, random_state=0).fit(X, y) for m in (fastbag, ensemble)]
    ours, theirs = ([tree.get_n_leaves() for tree in forest] for forest in forests)
    assert stats.ttest_ind(ours, theirs).pvalue > 0.001


def test_extra_trees_without_bootstrap_leave_rows_out(friedman):
    X, y = friedman
    model = ExtraTreesRegressor(60, max_samples=0.8, oob_score=True, random_state=0).fit(X, y)
    left_out = np.ones((60, 400), bool)
    for mask, rows in zip(left_out, model.estimators_samples_, strict=True):
        mask[rows] = False
    assert (left_out.sum(axis=1) == 80).all()
    expected = np.average([tree.predict(X) for tree in model], 0, left_out)
    np.testing.assert_allclose(model.oob_prediction_, expected)
    with pytest.raises(ValueError, match="Out of bag estimation only available"):
        model.set_params(max_samples=None).fit(X, y)


def test_extra_trees_are_nested_and_the_same_on_any_threads(three_classes):
    X, y = np.tile(three_classes[0], (9, 1)), np.tile(three_classes[1], 9)
    many = ExtraTreesClassifier(40, n_jobs=3, random_state=0).fit(X, y)
    few = clone(many).set_params(n_estimators=7, n_jobs=1, warm_start=True).fit(X, y)
    assert_same_trees(few, many[:7])
    assert_same_trees(few.set_params(n_estimators=40).fit(X, y), many)


@pytest.mark.parametrize(
    "model",
    [
        ExtraTreesRegressor(5, max_samples=0.5, quantiles=True),
        ExtraTreesClassifier(5, criterion="entropy", class_weight="balanced_subsample"),
        Regressor(5, criterion="poisson", monotonic_cst=np.array([1, 0, 0, -1, 0, 0, 0])),
        Regressor(5, criterion="absolute_error", max_leaf_nodes=9),
        BaggingRegressor(DecisionTreeRegressor(splitter="random", monotonic_cst=[1] * 7)),
        BaggingClassifier(ExtraTreeClassifier()),
    ],
)
def test_every_option_is_compiled_and_survives_saving(model, friedman, tmp_path):
    X, y = friedman[0], np.round(abs(friedman[1]) / 8)
    model.set_params(random_state=0).fit(X, y).save(tmp_path / "model")
    loaded = fastbag.load(tmp_path / "model")
    assert (model.engine_, type(loaded)) == ("compiled", type(model))
    assert type(loaded.estimator_) is type(model.estimator_)
    assert_same_trees(loaded, model)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert_same_trees(loaded.fit(X, y), model)
    assert_array_equal(model[0].to_sklearn().apply(X), model[0].apply(X.astype(np.float32)))


@examples(80)
@given(problems(options={"monotonic"}, more=True))
def test_predictions_obey_monotonic_constraints(problem):
    model, X, y, weights = problem
    model.fit(X, y, weights)
    predict = (lambda X: model.predict_proba(X)[:, -1]) if is_classifier(model) else model.predict
    for feature in np.flatnonzero(model.monotonic_cst):
        steps = np.unique(np.nan_to_num(X[:, feature]))
        rows = np.repeat(X[:12], len(steps), axis=0)
        rows[:, feature] = np.resize(steps, len(rows))
        found = predict(rows).reshape(-1, len(steps))
        assert (np.diff(found) * model.monotonic_cst[feature] >= 0).all()


@pytest.mark.parametrize("kind", [Regressor, ExtraTreesRegressor])
def test_poisson_never_predicts_zero(kind, friedman):
    X, y = friedman
    counts = np.random.default_rng(0).poisson(0.3, len(y))
    assert min(t.tree_.value.min() for t in kind(5, criterion="poisson").fit(X, counts)) > 0


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [Regressor, ExtraTreesRegressor])
@pytest.mark.parametrize("criterion", REGRESSION_CRITERIA)
@pytest.mark.parametrize(("scale", "shift"), [(1e-170, 0), (1e160, 0), (1, 1e12)])
def test_every_criterion_reproduces_y_at_any_scale(form, kind, criterion, scale, shift):
    X = form(np.array([[-1.7e308, 0, 5e-324, 1, np.nextafter(1, 2), 1.7e308, np.nan]]).T)
    y = np.array([1, 2, 3, 1, 2, 3, 9]) * scale + shift
    assert_array_equal(kind(1, criterion=criterion, bootstrap=False).fit(X, y).predict(X), y)


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (Regressor(criterion="poisson"), [1, -1, 2], "negative"),
        (Regressor(criterion="poisson"), [0, 0, 0], "not strictly positive"),
        (Regressor(monotonic_cst=[1]), [0, 1, 2], "has shape 1 but the input data X has 2"),
        (Regressor(monotonic_cst=[1, 0.5]), [0, 1, 2], "-1, 0 or 1"),
        (Regressor(monotonic_cst=[1, 0]), np.ones((3, 2)), "multiple outputs"),
        (ExtraTreesClassifier(monotonic_cst=[1, 0]), [0, 1, 2], "multiclass"),
    ],
)
def test_options_that_do_not_suit_the_data_are_refused(model, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(np.eye(3, 2), y)


def test_settings_with_an_array_of_constraints_compare_equal():
    one, other = (tree_settings_of(Regressor(monotonic_cst=np.array([1, 0]))) for _ in range(2))
    assert one == other


def test_extra_trees_refuse_infinity():
    with pytest.raises(ValueError, match="infinity, in the column at position 1"):
        ExtraTreesRegressor().fit([[np.nan, 1], [2, -np.inf]], [0, 1])


def test_a_limit_on_leaves_stops_the_grower(friedman, monkeypatch):
    grown, transform = [], grower.transform
    monkeypatch.setattr(grower, "transform", lambda *all: grown.append(all[0]) or transform(*all))
    Regressor(4, max_leaf_nodes=8, random_state=0).fit(*friedman)
    # Each leaf but the last two was split once, to learn its gain.
    assert {int(size) for forest in grown for size in np.diff(forest.starts)} == {15 + 2 * 6}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_absolute_error_splits_evenly_where_most_targets_are_equal(form):
    random = np.random.default_rng(0)
    X, y = random.random((3000, 5)), random.exponential(size=3000) * (random.random(3000) < 0.1)
    model = Regressor(1, criterion="absolute_error", bootstrap=False).fit(form(X), y)
    assert model[0].get_depth() < 60
    assert_array_equal(model.predict(X), y)


SMOKERS = pd.DataFrame({"smoker": ["no", "yes", "yes"] * 20, "age": np.arange(60)})
RISKS = (SMOKERS.smoker == "yes") + SMOKERS.age / 60


def test_a_constraint_needs_levels_that_have_an_order():
    model = Regressor(5, monotonic_cst=[1, 0])
    for fit in model.fit, fastbag.SweepCV(model, {"max_depth": [1, 2]}).fit:
        with pytest.raises(
            ValueError, match=r'"smoker", whose levels have no order.* ordered categ'
        ):
            fit(SMOKERS, RISKS)
    ordered = SMOKERS.astype({"smoker": pd.CategoricalDtype(["no", "yes"], ordered=True)})
    low, high = model.fit(ordered, RISKS).predict([{"smoker": s, "age": 30} for s in ("no", "yes")])
    assert high > low + 0.5


def test_constraints_that_would_not_hold_are_refused():
    model = Regressor(2, monotonic_cst=[0, 1], quantiles=True, warm_start=True)
    with pytest.raises(ValueError, match="quantiles=True cannot go with monotonic_cst"):
        model.fit(SMOKERS, RISKS)
    model.set_params(monotonic_cst=[0, 0]).fit(SMOKERS, RISKS)
    with pytest.raises(ValueError, match="earlier trees do not obey"):
        model.set_params(n_estimators=3, monotonic_cst=[0, 1], quantiles=False).fit(SMOKERS, RISKS)


@pytest.mark.parametrize(
    "settings", [{"shrinkage": 20}, {"ccp_alpha": 1e-3}, {"max_leaf_nodes": 9}]
)
@pytest.mark.parametrize("kind", [Regressor, ExtraTreesRegressor])
def test_shrinkage_and_pruning_keep_a_constraint(kind, settings):
    random = np.random.default_rng(0)
    X = random.random((300, 2))
    model = kind(3, monotonic_cst=[1, 0], random_state=0, **settings)
    model.fit(X, np.sin(9 * X[:, 0]) + X.sum(axis=1) + random.normal(size=300))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 80)] * 2), axis=-1)
    assert np.diff(model.predict(grid.reshape(-1, 2)).reshape(80, 80)).min() > -1e-12
