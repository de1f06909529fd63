"""What fits share, and what a refused fit leaves untouched."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

from fastbag import RandomForestRegressor
from fastbag.data import features
from fastbag.data.dataset import Dataset
from fastbag.estimators.fitting import fit_settings
from fastbag.estimators.validation import InputReader
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet


def counting_rankings():
    return mock.patch.object(features, "rank_columns", wraps=features.rank_columns)


def test_other_targets_need_no_new_ranks(friedman):
    X, y = friedman
    estimator, first = RandomForestRegressor(3, random_state=0), InputReader(False).read(X, y)
    second = Dataset(first.features, first.outputs, y[::-1, None])
    with counting_rankings() as ranking:
        for dataset in first, second:
            model = Trainer(TrainingSet(dataset), fit_settings(estimator)).train()
    assert ranking.call_count == 1
    np.testing.assert_array_equal(model.predict(X, 1), estimator.fit(X, y[::-1]).predict(X))


def test_fits_share_derived_columns_only_if_their_settings_agree(friedman):
    X, y = friedman
    frame = pd.DataFrame({"x": X[:, 0], "shop": np.array(list("abcd"))[(X[:, 3] * 4).astype(int)]})
    rows = TrainingSet(InputReader(False).read(frame, y))
    grid = [{"derive": d, "max_depth": depth} for d in (None, "target_means") for depth in (2, 5)]
    estimators = [RandomForestRegressor(3, random_state=0, **params) for params in grid]
    with counting_rankings() as ranking:
        models = [Trainer(rows, fit_settings(estimator)).train() for estimator in estimators]
    assert ranking.call_count == 2
    for model, estimator in zip(models, estimators, strict=True):
        expected = estimator.fit(frame, y).predict(frame)
        np.testing.assert_array_equal(model.predict(model.schema.encode(frame, None), 1), expected)


def test_refused_data_does_not_advance_the_random_state(friedman):
    X, y = friedman
    model, fresh = (RandomForestRegressor(2, random_state=np.random.RandomState(0)) for _ in "ab")
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(X, y[1:])
    np.testing.assert_array_equal(model.fit(X, y).predict(X), fresh.fit(X, y).predict(X))
