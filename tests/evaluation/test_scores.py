"""Scores equal scikit-learn's, and their standard errors equal their spread over fresh rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from fastbag.data.outputs import Outputs
from fastbag.estimators.metrics import PrecomputedPredictor
from fastbag.evaluation.scores import usual_scores
from fastbag.evaluation.thresholds import SCORERS, ConfusionCurve

TASKS = {"values": 0, "outputs": -2, "two classes": 2, "four classes": 4}


def sample(random, n_classes, n_rows, decimals=9):
    """Return outputs, targets and informative predictions. Few decimals give ties."""
    if n_classes <= 0:
        means = random.normal(size=(n_rows, -n_classes or 1))
        return Outputs(means.shape[1]), 5 + 2 * means + random.normal(size=means.shape), 5 + means
    means = random.dirichlet(np.arange(n_classes, 0, -1) / 2, n_rows).round(decimals) + 0.01
    means /= means.sum(axis=1, keepdims=True)
    labels = (random.random((n_rows, 1)) > means.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return Outputs(1, (np.arange(n_classes),)), labels[:, None].astype(float), means


def by_scikit_learn(name, outputs, targets, means, weights):
    predictor = PrecomputedPredictor(
        DummyClassifier() if outputs.classes else DummyRegressor(), outputs, means
    )
    return get_scorer(name)(predictor, means, outputs.label_encoded(targets), sample_weight=weights)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("decimals", [1, 9])
def test_scores_are_those_of_the_scorers_with_the_same_names(task, decimals):
    random = np.random.default_rng(0)
    problem = sample(random, TASKS[task], 150, decimals)
    for weights in np.ones(150), random.random(150):
        scores = usual_scores(*problem, weights)
        assert len(scores) >= 4
        for name, score in scores.items():
            assert score.value == pytest.approx(by_scikit_learn(name, *problem, weights)), name


@pytest.mark.parametrize("task", TASKS)
def test_an_influence_is_the_derivative_by_the_logarithm_of_a_weight(task):
    random = np.random.default_rng(1)
    problem, weights = sample(random, TASKS[task], 40, decimals=1), 0.5 + random.random(40)
    scores = usual_scores(*problem, weights)
    nudged = [usual_scores(*problem, weights * (1 + 1e-6 * row)) for row in np.eye(40)]
    for name, score in scores.items():
        slopes = [(each[name].value - score.value) / 1e-6 for each in nudged]
        assert_allclose(score.influences, slopes, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("n_copies", [1, 3])
def test_standard_errors_are_the_spread_over_fresh_samples(task, n_copies):
    random, values, errors = np.random.default_rng(2), [], []
    clusters = np.arange(400).repeat(n_copies)
    for _ in range(200):
        outputs, targets, means = sample(random, TASKS[task], 400)
        scores = usual_scores(outputs, targets[clusters], means[clusters], np.ones(len(clusters)))
        values.append([score.value for score in scores.values()])
        errors.append([score.standard_error(clusters) for score in scores.values()])
    assert_allclose(np.mean(errors, axis=0), np.std(values, axis=0), rtol=0.15)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_targets_keep_the_scores_that_a_float_can_hold(scale):
    outputs, targets, means = sample(np.random.default_rng(0), 0, 50)
    usual, scaled = (usual_scores(outputs, targets * s, means * s, np.ones(50)) for s in (1, scale))
    for name, factor in {"r2": 1, "neg_root_mean_squared_error": scale}.items():
        assert scaled[name].value / factor == pytest.approx(usual[name].value)
        error = scaled[name].standard_error(np.arange(50))
        assert error / factor == pytest.approx(usual[name].standard_error(np.arange(50)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("scoring", SCORERS)
def test_the_best_threshold_is_that_of_a_search_with_scikit_learn(scoring):
    random = np.random.default_rng(3)
    (outputs, targets, means), weights = sample(random, 2, 60, decimals=1), random.random(60)
    curve = ConfusionCurve.of(targets[:, 0] == 1, means[:, 1], weights)

    def score(threshold):
        decided = Outputs(1, outputs.classes, threshold=threshold)
        return by_scikit_learn(scoring, decided, targets, means, weights)

    expected = [score(threshold) for threshold in (1, *curve.probabilities)]
    assert_allclose(curve.scores(scoring), expected, atol=1e-12)
    assert score(curve.best_threshold(scoring)) == pytest.approx(max(expected))
