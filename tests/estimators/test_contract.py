"""scikit-learn's own checks, and its tools that take an estimator."""

import numpy as np
import pytest
import sklearn
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastbag
from fastbag.parallel.threads import resolve_n_jobs

FAMILIES = ("Bagging", "RandomForest", "ExtraTrees")
NAMES = [family + task for family in FAMILIES for task in ("Regressor", "Classifier")]
TUNED = ["AutoForestRegressor", "AutoForestClassifier"]
BOOSTED = ["BaggedBoostingRegressor", "BaggedBoostingClassifier"]
RANDOM_DRAWS = "Rows are drawn at random, so weights equal repeated rows only on average."


@parametrize_with_checks(
    [getattr(fastbag, name)(n_estimators=5) for name in NAMES + TUNED + BOOSTED],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{form}_data": RANDOM_DRAWS
        for form in ("dense", "sparse")
        if getattr(estimator, "bootstrap", True) or hasattr(estimator, "n_folds")
    },
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_and_public_name_is_there(name, three_classes):
    ours, theirs = (getattr(library, name)() for library in (fastbag, ensemble))
    differences = {"categorical_features", "is_categorical_"}  # As docs/migration.md says.
    assert {
        key for key, _ in theirs.get_params().items() - ours.get_params().items()
    } <= differences
    for model in (ours, theirs):
        model.set_params(n_estimators=40, bootstrap=True, oob_score=True, random_state=0)
        model.fit(*three_classes)
    public = [key for key in dir(theirs) if not key.startswith("_") and hasattr(theirs, key)]
    assert [key for key in set(public) - differences if not hasattr(ours, key)] == []


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_works_in_scikit_learn_tools(name, routing, three_classes):
    X, y = three_classes
    model = getattr(fastbag, name)(n_estimators=10, random_state=0)
    groups = {"groups": np.arange(len(y)) % 7}
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), model)
        depth = f"{name.lower()}__max_depth"
        search = GridSearchCV(pipeline, {depth: [1, 8]}, cv=GroupKFold(3), n_jobs=-1)
        assert search.fit(X, y, **groups).best_params_ == {depth: 8}
        assert cross_val_score(model, X, y).mean() > 0.1
        model.fit(X, y)
        assert permutation_importance(model, X, y, n_repeats=1).importances_mean.max() > 0.05
        display = PartialDependenceDisplay.from_estimator(
            model, X, [0], target=0, grid_resolution=5
        )
        assert np.ptp(display.pd_results[0].average) > 0
        if "Classifier" in name:
            assert CalibratedClassifierCV(model).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("name", NAMES + TUNED + BOOSTED)
def test_requested_metadata_reaches_fit(name, three_classes):
    X, y = three_classes
    metadata = {"groups": np.arange(len(y)) // 4}
    model = getattr(fastbag, name)(n_estimators=3, random_state=0)
    expected = model.fit(X, y, **metadata).estimators_samples_
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(model.set_fit_request(groups=True)).fit(X, y, **metadata)
    np.testing.assert_array_equal(model.estimators_samples_, expected)


def test_a_search_in_parallel_gives_each_fit_one_thread(friedman):
    model = fastbag.RandomForestRegressor(2)
    search = GridSearchCV(
        model, {"max_depth": [1]}, scoring=lambda *_: resolve_n_jobs(None), n_jobs=2
    )
    assert search.fit(*friedman).best_score_ == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["BaggingRegressor", "BaggingClassifier", "RandomForestRegressor", "RandomForestClassifier"],
)
def test_score_agrees_with_scikit_learn_within_seed_noise(name, wine):
    X, X_test, y, y_test = train_test_split(*wine, random_state=0)
    ours, theirs = (
        [getattr(library, name)(n_estimators=15, random_state=seed).fit(X, y).score(X_test, y_test)
         for seed in range(12)]
        for library in (fastbag, ensemble)
    )  # fmt: skip
    noise = np.sqrt((np.var(ours) + np.var(theirs)) / 12)
    assert abs(np.mean(ours) - np.mean(theirs)) < 3.5 * noise
