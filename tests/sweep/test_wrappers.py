"""SweepCV against GridSearchCV, whatever surrounds the model."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fastbag import BaggingRegressor, SweepCV
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from tests.helpers import SEEDS, examples

SMALL = {"n_estimators": [2, 5], "max_depth": [2, None]}
MSE = "neg_mean_squared_error"


class LogForest(Regressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, np.log(y), sample_weight)

    def predict(self, X):
        return np.exp(super().predict(X))


class Resampling(Pipeline):
    """As imbalanced-learn's pipeline does, it changes the rows, and only while it is fitted."""

    def fit(self, X, y, **params):
        rows = np.r_[np.arange(len(y)), np.flatnonzero(y == y[0])]
        return super().fit(X[rows], y[rows], **{name: v[rows] for name, v in params.items()})


def scaled(model, kind=Pipeline):
    return kind([("scale", StandardScaler()), ("model", model)])


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


def selecting(model):
    return Pipeline([("pick", SelectFromModel(model)), ("line", Ridge())])


# How to wrap a model, the prefix of its parameters, and that of its weights.
REGRESSORS = [
    (lambda model: model, "", ""),
    (lambda model: LogForest(**model.get_params()), "", ""),
    (scaled, "model__", "model__"),
    (logged, "regressor__", ""),
    (lambda model: scaled(logged(model)), "model__regressor__", "model__"),
    (lambda model: VotingRegressor([("a", model), ("b", Regressor(2, random_state=1))]), "a__", ""),
    (lambda model: StackingRegressor([("a", model)], cv=2), "a__", ""),
    (selecting, "pick__estimator__", "pick__"),
    (lambda model: BaggingRegressor(model, 2, random_state=0), "estimator__", ""),
]
CLASSIFIERS = [
    (lambda model: model, "", ""),
    (scaled, "model__", "model__"),
    (lambda model: scaled(model, Resampling), "model__", "model__"),
    (lambda model: CalibratedClassifierCV(model, cv=2), "estimator__", ""),
    (OneVsRestClassifier, "estimator__", None),
    (lambda m: VotingClassifier([("a", m), ("b", LogisticRegression())], voting="soft"), "a__", ""),
]
VALUES = {
    "n_estimators": [1, 3, 6],
    "max_depth": [1, 3, None],
    "min_samples_split": [2, 11, 0.2],
    "min_impurity_decrease": [0.0, 0.004, 0.03],
    "max_leaf_nodes": [3, 9, None],
    "ccp_alpha": [0.0, 0.003, 0.02],
    "max_features": [1, 1.0],
}
SCORERS = {
    False: [None, "r2", MSE, "neg_max_error", "neg_median_absolute_error"],
    True: [None, "accuracy", "roc_auc", "average_precision", "f1", "f1_macro", "balanced_accuracy",
           "neg_log_loss", "neg_brier_score", "recall"],
}  # fmt: skip


def first_answer(estimator, X, y):
    return float(estimator.predict(X)[0])


def assert_same_scores(estimator, grid, X, y, params=None, **settings):
    settings = {"cv": 2, "error_score": "raise", **settings}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Of undefined metrics and unused weights.
        ours = SweepCV(estimator, grid, **settings).fit(X, y, **params or {})
        theirs = GridSearchCV(estimator, grid, **settings).fit(X, y, **params or {})
    assert ours.cv_results_.keys() >= theirs.cv_results_.keys()
    for name, expected in theirs.cv_results_.items():
        if name.startswith("split"):
            assert_allclose(ours.cv_results_[name], expected, atol=1e-9, rtol=0, err_msg=name)
    if settings.get("refit", True):
        assert_array_equal(ours.predict(X), theirs.predict(X))
    return ours


@pytest.mark.slow
@examples(70)
@given(st.data(), SEEDS, st.booleans(), st.booleans())
def test_any_wrapper_grid_and_scorer_equals_a_grid_search(data, seed, classes, weighted):
    random = np.random.default_rng(seed)
    X = random.normal(size=(90, 4)).round(1)
    y = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=90)
    y = (y > 0.3).astype(int) if classes else np.exp(y / 3)
    wrap, prefix, weights_to = data.draw(st.sampled_from(CLASSIFIERS if classes else REGRESSORS))
    names = data.draw(st.sets(st.sampled_from(sorted(VALUES)), min_size=1, max_size=3))
    grid = {
        prefix + name: [VALUES[name][k] for k in random.permutation(len(VALUES[name]))[:2]]
        for name in sorted(names)
    }
    scorers = st.sampled_from([*SCORERS[classes], first_answer])
    scoring = data.draw(
        scorers | st.dictionaries(st.sampled_from("abc"), scorers.filter(bool), min_size=1)
    )
    params = {}
    if weighted and weights_to is not None:
        params[weights_to + "sample_weight"] = random.integers(1, 4, 90) / 2
    model = (Classifier if classes else Regressor)(4, random_state=seed)
    settings = {"scoring": scoring, "refit": False, "return_train_score": data.draw(st.booleans())}
    assert_same_scores(wrap(model), grid, X, y, params, **settings)


@pytest.mark.parametrize(
    ("wrapper", "fits_a_split"), [*zip(REGRESSORS[:8], [1, 1, 1, 1, 1, 2, 3, 1], strict=True)]
)
def test_a_wrapper_grows_each_of_its_forests_once_a_split(friedman, wrapper, fits_a_split):
    wrap, prefix, _ = wrapper
    grid = {prefix + name: values for name, values in {**SMALL, "ccp_alpha": [0.1, 0]}.items()}
    search = assert_same_scores(wrap(Regressor(random_state=0)), grid, friedman[0], friedman[1] + 9)
    assert search.n_fits_ == 2 * fits_a_split


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("scored_with_weights", [False, True])
@pytest.mark.parametrize("draws_groups", [False, True])
def test_metadata_goes_where_it_is_requested(
    friedman, in_pipeline, scored_with_weights, draws_groups
):
    params = {"sample_weight": 1 + np.arange(400) % 7, "groups": np.arange(400) // 5}
    with config_context(enable_metadata_routing=True):
        model = Regressor(random_state=0).set_fit_request(sample_weight=True, groups=draws_groups)
        model.set_score_request(sample_weight=False)
        scale = StandardScaler().set_fit_request(sample_weight=False)
        estimator = Pipeline([("scale", scale), ("m", model)]) if in_pipeline else model
        grid = {"m__" * in_pipeline + name: values for name, values in SMALL.items()}
        scorer = get_scorer(MSE).set_score_request(sample_weight=scored_with_weights)
        search = assert_same_scores(
            estimator, grid, *friedman, params, scoring=scorer, cv=GroupKFold(2)
        )
    assert search.n_fits_ == 2


def test_a_scorer_finds_a_step_by_its_name(friedman):
    def size(pipeline, X, y):
        return pipeline["scale"].mean_[0] + sum(tree.get_n_leaves() for tree in pipeline["model"])

    grid = {f"model__{name}": values for name, values in SMALL.items()}
    assert_same_scores(scaled(Regressor(random_state=0)), grid, *friedman, scoring=size)


@pytest.mark.parametrize("wrap", [lambda model: model, logged])
def test_a_scorer_that_fails_for_some_gives_them_the_error_score(friedman, wrap):
    def picky(model, X, y):
        return {"share": 1 / (getattr(model, "regressor", model).n_estimators - 2)}

    grid = {"regressor__" * (wrap is logged) + "n_estimators": [2, 4]}
    search = SweepCV(wrap(Regressor()), grid, scoring=picky, refit="share", error_score=-7, cv=2)
    with pytest.warns(Warning, match="ZeroDivisionError"):
        search.fit(friedman[0], friedman[1] + 9)
    assert search.cv_results_["mean_test_share"].tolist() == [-7, 0.5]


def test_a_scorer_that_always_fails_keeps_its_columns(three_classes):
    search = SweepCV(Classifier(), SMALL, scoring=["accuracy", "f1"], refit="accuracy", cv=2)
    with pytest.warns(Warning, match="multiclass"):
        assert np.isnan(search.fit(*three_classes).cv_results_["mean_test_f1"]).all()


def test_the_configuration_reaches_workers(friedman):
    X = pd.DataFrame(friedman[0]).add_prefix("x")
    by_name = make_column_transformer(("passthrough", ["x0", "x3"]))
    steps = [("scale", StandardScaler()), ("pick", by_name), ("m", Regressor(3, random_state=0))]
    with config_context(transform_output="pandas"), joblib.parallel_config(backend="loky"):
        assert_same_scores(Pipeline(steps), {"m__max_depth": [1, 3]}, X, friedman[1], n_jobs=2)


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("out_of_bag", [{"oob_score": True}, {"quantiles": True}])
def test_a_model_that_uses_out_of_bag_rows_draws_whole_groups(friedman, out_of_bag, in_pipeline):
    X, y, groups = (np.repeat(part[:80], 5, axis=0) for part in (*friedman, np.arange(80)))
    model = Regressor(40, random_state=0, **out_of_bag)
    search = SweepCV(scaled(model) if in_pipeline else model, {}, cv=GroupKFold(2))
    search.fit(X, y, groups=groups)
    assert_allclose(search.predict(X), model.fit(X, y, groups=groups).predict(X))
    train, test = next(GroupKFold(2).split(X, y, groups))
    expected = model.fit(X[train], y[train], groups=groups[train]).score(X[test], y[test])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(
        expected, abs=0.01 * in_pipeline + 1e-9
    )


def test_an_estimator_with_no_forest_in_it_is_refused(friedman):
    with pytest.raises(TypeError, match="is or wraps a fastbag one"):
        SweepCV(Ridge(), {"alpha": [1]}).fit(*friedman)
