"""A threshold decides the labels wherever a classifier of two classes gives any."""

import pickle

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV

import fastbag
from fastbag import AutoForestClassifier, BaggingClassifier, RandomForestClassifier, SweepCV
from fastbag.model.file.container import read_container
from fastbag.model.file.reading import from_contents
from tests.helpers import ROOT

MODELS = {
    "forest": RandomForestClassifier(40, random_state=0),
    "extra trees": fastbag.ExtraTreesClassifier(40, max_samples=0.6, random_state=0),
    "bagging": BaggingClassifier(n_estimators=30, random_state=0),
    "boosting": fastbag.BaggedBoostingClassifier(random_state=0),
    "tuned": AutoForestClassifier(40, random_state=0),
    "tuned on folds": AutoForestClassifier(40, cv=3, random_state=0),
}


def rare(n_rows, seed=0, signal=2):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    is_ill = random.random(n_rows) < 1 / (1 + np.exp(1.8 + signal * (0.8 - X[:, 0])))
    return X, np.where(is_ill, "ill", "fine")


def with_threshold(name, threshold):
    model = MODELS[name]
    return type(model)(**model.get_params(deep=False) | {"threshold": threshold})


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("threshold", [0.1, "f1"])
def test_predict_files_pickles_and_onnx_obey_it(name, threshold, tmp_path):
    (X, y), (new, _) = rare(600), rare(500, seed=1)
    model, default = with_threshold(name, threshold).fit(X, y), with_threshold(name, None).fit(X, y)
    assert_array_equal(model.predict_proba(new), default.predict_proba(new))
    assert default.threshold_ is None
    assert model.threshold_ == 0.1 or threshold == "f1"
    expected = np.where(model.predict_proba(new)[:, 1] >= model.threshold_, "ill", "fine")
    assert (expected != default.predict(new)).any()
    model.save(tmp_path / "model")
    for copy in model, fastbag.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.threshold, copy.threshold_) == (threshold, model.threshold_)
        assert_array_equal(copy.predict(new), expected)
    assert_array_equal(list(model.staged_predict(new))[-1], expected)
    assert model.error_curve(new, expected)[-1] == 0
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    is_clear = np.abs(model.predict_proba(new)[:, 1] - model.threshold_) > 1e-12
    assert_array_equal(session.run(None, {"X": new})[0][is_clear], expected[is_clear])


def test_a_probability_equal_to_the_threshold_is_flagged_here_and_in_onnx():
    X, y = rare(300)
    model = RandomForestClassifier(10, threshold=0.1, random_state=0).fit(X, y)
    new = rare(500, seed=1)[0]
    ties = new[model.predict_proba(new)[:, 1] == 0.1]
    assert len(ties) > 5
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert {*model.predict(ties), *session.run(None, {"X": ties})[0]} == {"ill"}


def test_it_applies_to_members_that_scikit_learn_fits_but_not_to_single_trees():
    X, y = rare(400)
    bag = BaggingClassifier(LogisticRegression(), threshold="f1", random_state=0).fit(X, y)
    assert_array_equal(bag.predict(X) == "ill", bag.predict_proba(X)[:, 1] >= bag.threshold_)
    tree = RandomForestClassifier(3, max_depth=2, threshold=0.01, random_state=0).fit(X, y)[0]
    assert_array_equal(tree.predict(X), tree.predict_proba(X).argmax(axis=1))


def test_a_number_changes_a_fitted_model_and_drops_the_claims_that_it_outdates(tmp_path):
    X, y = rare(400)
    model = RandomForestClassifier(40, oob_score=True, random_state=0).fit(X, y)
    before = model.predict(X)
    model.set_params(threshold=0.05).save(tmp_path / "model")
    loaded = fastbag.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X) == "ill", model.predict_proba(X)[:, 1] >= 0.05)
    claimed = loaded.evaluate(*rare(200, seed=1)).claimed
    assert "roc_auc" in claimed
    assert not {"recall", "accuracy"} & claimed.keys()
    with pytest.raises(ValueError, match="has a threshold"):
        loaded.to_sklearn()
    assert_array_equal(loaded.set_params(threshold=None).predict(X), before)


def test_the_chosen_threshold_is_the_best_out_of_bag():
    X, y = rare(500)
    weights = np.random.default_rng(0).choice([0, 1, 1.5], 500)
    model = RandomForestClassifier(threshold="f1", oob_score=True, random_state=0)
    probabilities = model.fit(X, y, weights).oob_decision_function_[:, 1]

    def score(threshold):
        return f1_score(y == "ill", probabilities >= threshold, sample_weight=weights)

    assert score(model.threshold_) == pytest.approx(max(map(score, np.unique(probabilities))))
    assert model.oob_score_ == np.mean(
        ((probabilities >= model.threshold_) == (y == "ill"))[weights > 0]
    )


@pytest.mark.parametrize(("name", "optimism"), [("forest", 0.01), ("tuned", 0.035)])
@pytest.mark.parametrize("signal", [0, 2])
def test_the_score_claimed_at_a_chosen_threshold_holds_on_fresh_rows(name, optimism, signal):
    """All of an AutoForest's claims gain a little from its choice among candidates."""
    claimed, fresh = [], []
    for seed in range(40):
        model = with_threshold(name, "balanced_accuracy").fit(*rare(300, seed, signal))
        report = model.evaluate(*rare(3000, 100 + seed, signal))
        claimed.append(report.claimed["balanced_accuracy"])
        fresh.append(report.metrics["balanced_accuracy"])
    assert np.mean(claimed) - np.mean(fresh) < optimism
    assert np.mean(claimed) == pytest.approx(np.mean(fresh), abs=0.05)


@pytest.mark.parametrize("n_copies", [2, 8])
def test_duplicated_rows_do_not_mislead_the_choice(n_copies):
    (X, y), (new, truth) = rare(800), rare(5000, seed=1)
    rows = np.arange(800).repeat(np.where(y == "ill", n_copies, 1))
    model = RandomForestClassifier(threshold="balanced_accuracy", random_state=0)
    report = model.fit(X[rows], y[rows]).evaluate(new, truth)
    probabilities = model.predict_proba(new)[:, 1]
    best = max(balanced_accuracy_score(truth == "ill", probabilities >= k / 20) for k in range(20))
    assert report.metrics["balanced_accuracy"] > best - 0.04
    assert report.claimed["roc_auc"] == pytest.approx(report.metrics["roc_auc"], abs=0.06)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_sweep_over_thresholds_scores_as_a_grid_search_does(checkpoint, tmp_path):
    X, y = rare(300)
    grid = {"threshold": [None, 0.1, 0.3, "f1"], "n_estimators": [20, 30], "max_depth": [3, None]}
    model, options = RandomForestClassifier(random_state=0), {"scoring": "f1_macro", "cv": 2}
    found = SweepCV(model, grid, checkpoint=tmp_path if checkpoint else None, **options).fit(X, y)
    expected = GridSearchCV(model, grid, **options).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(found.cv_results_["mean_test_score"], expected)
    with pytest.raises(ValueError, match="a threshold that a scorer chooses"):
        SweepCV(model, grid, cv="oob").fit(X, y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"threshold": 1.5}, r"range \[0.0, 1.0\]"),
        ({"threshold": np.nan}, r"range \[0.0, 1.0\]"),
        ({"threshold": "roc_auc"}, "a scorer of labels"),
        ({"threshold": "f1", "bootstrap": False}, "needs bootstrap=True"),
        ({"threshold": "f1", "class_weight": {"fine": 1, "ill": 300}}, "ever out of bag"),
    ],
)
def test_a_threshold_that_cannot_work_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(20, **params).fit(*rare(300))


@pytest.mark.parametrize("name", ["forest", "tuned"])
def test_it_needs_two_classes(name, three_classes):
    with pytest.raises(ValueError, match="this one has 3 classes"):
        with_threshold(name, 0.2).fit(*three_classes)


def test_a_stored_sample_keeps_its_threshold_and_its_claims():
    model = fastbag.load(ROOT / "tests" / "samples" / "version-6-threshold.fastbag")
    report = model.evaluate(*rare(500, seed=1))
    assert (model.threshold, report.threshold) == ("f1", 0.18923224582364007)
    assert report.confusion_matrix == [[381, 69], [13, 37]]
    assert (report.claimed["f1"], report.baseline["neg_brier_score"]) == pytest.approx(
        (0.42553191, -0.09071111)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"threshold": 2.0},
        {"threshold": "f1"},
        {"targets": [0, 2]},
        {"validation": {"method": "rows", "scores": {"f1": "high"}, "standard_errors": {}}},
        {"validation": {"method": "rows", "scores": [], "standard_errors": {}}},
        {"training/ranges": np.zeros((2, 3))},
        {"training/target_means": np.array([np.nan, 1])},
    ],
)
def test_damaged_records_of_the_fit_are_refused(changes):
    contents = read_container(ROOT / "tests" / "samples" / "version-6-threshold.fastbag")
    (contents.arrays if "/" in next(iter(changes)) else contents.description).update(changes)
    with pytest.raises(ValueError, match="damaged"):
        from_contents(contents, "It")
