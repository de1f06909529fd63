"""A checkpoint saves work, and never changes a score."""

import json
import shutil
from dataclasses import fields, replace

import numpy as np
import pytest
from sklearn import clone
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer
from sklearn.pipeline import Pipeline

from fastbag import RandomForestRegressor as Regressor
from fastbag import SweepCV
from fastbag.estimators.fitting import fit_settings, input_reader
from fastbag.model.tree_settings import TreeSettings
from fastbag.sweep.fingerprint import fit_digest
from fastbag.training.sampling import SamplingSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet
from tests import released
from tests.helpers import SAMPLES

SMALL = {"n_estimators": [2, 5], "max_depth": [2, None]}
MSE = "neg_mean_squared_error"
POWER = 1
FIT_MODEL = Trainer.fit_model


def scores_of(search):
    return {name: list(values) for name, values in search.cv_results_.items() if "time" not in name}


def assert_fresh(search, X, y, before):
    """The search gives what it would without a checkpoint, which is not what it gave before."""
    expected = scores_of(clone(search).set_params(checkpoint=None).fit(X, y))
    assert scores_of(search.fit(X, y)) == expected != before


def test_an_interrupted_sweep_does_only_what_is_left(friedman, tmp_path, monkeypatch):
    grid = {**SMALL, "max_features": [1, 2]}
    search = SweepCV(Regressor(random_state=0), grid, cv=3, refit=False, n_jobs=1)
    expected, fits = scores_of(search.fit(*friedman)), []

    def interrupted(*arguments):
        fits.append(arguments[0].settings.sampling.n_members)
        if fits.count(5) == 5 and len(fits) == 7:
            raise KeyboardInterrupt
        return FIT_MODEL(*arguments)

    monkeypatch.setattr(Trainer, "fit_model", interrupted)
    with pytest.raises(KeyboardInterrupt, match="again to resume") as interrupt:
        search.set_params(checkpoint=tmp_path).fit(*friedman)
    assert scores_of(search.fit(*friedman)) == expected
    # Each run checks the two values of max_features with one tree. The second has two fits left.
    assert fits == [1, 1, 5, 5, 5, 5, 5, 1, 1, 5, 5]
    assert (search.n_fits_, search.n_resumed_) == (6, 4)
    assert interrupt.value.results == [r for r in search.results() if r["split"] < 2]


def test_other_data_or_settings_are_never_mixed_in(friedman, tmp_path):
    X, y = friedman
    search = SweepCV(Regressor(random_state=0), SMALL, cv=2, checkpoint=tmp_path, refit=False)
    search.fit(X, y)
    changed = X.copy()
    changed[17, 3] += 1e-12
    for settings, arguments in [
        ({}, {"X": changed}),
        ({}, {"X": np.ma.masked_array(X, X > 0.9)}),
        ({}, {"X": np.ma.masked_array(X, X > 0.8)}),
        ({}, {"y": y + 1}),
        ({}, {"sample_weight": np.arange(400)}),
        ({"cv": 3}, {}),
        ({"return_train_score": True}, {}),
        ({"estimator__random_state": 1}, {}),
        ({"param_grid": {**SMALL, "max_depth": [3, 4]}}, {}),
        ({"scoring": MSE}, {}),
        ({"scoring": lambda *_: 1.0}, {}),
        ({"scoring": lambda *_: 2.0}, {}),
        ({"scoring": make_scorer(lambda a, b: 1.0)}, {}),
        ({"scoring": make_scorer(lambda a, b: 2.0)}, {}),
    ]:
        other = clone(search).set_params(**settings)
        assert other.fit(**{"X": X, "y": y, **arguments}).n_resumed_ == 0
        assert other.fit(**{"X": X, "y": y, **arguments}).n_resumed_ == other.n_fits_
    assert search.fit(X, y).n_resumed_ == 2


def powered_error(model, X, y):
    return -sum(abs(error) ** POWER for error in model.predict(X) - y)


@pytest.mark.parametrize("seed", [0, None])
def test_a_global_that_a_scorer_reads(friedman, tmp_path, monkeypatch, seed):
    model = Regressor(random_state=seed, bootstrap=False, max_depth=1)
    search = SweepCV(model, {"n_estimators": [1, 2]}, scoring=powered_error, checkpoint=tmp_path)
    before = scores_of(search.fit(*friedman))
    monkeypatch.setitem(globals(), "POWER", 2)
    assert_fresh(search, *friedman, before)


class Columns(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.first_ = X[0, 0]
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize("kind", [Pipeline, type("Wrapper", (Pipeline,), {})])
def test_the_code_of_a_step_even_if_it_changes_one_split_only(
    friedman, tmp_path, monkeypatch, kind
):
    pipeline = kind([("columns", Columns()), ("m", Regressor(3, random_state=0))])
    search = SweepCV(pipeline, {"m__max_depth": [1, 3]}, cv=2, checkpoint=tmp_path)
    before, first = scores_of(search.fit(*friedman)), friedman[0][0, 0]
    assert search.fit(*friedman).n_resumed_ == 2
    monkeypatch.setattr(Columns, "transform", lambda s, X: X[:, :2] if s.first_ == first else X)
    assert_fresh(search, *friedman, before)
    assert search.n_resumed_ == 1


def test_a_frozen_step_that_was_fitted_on_other_data(friedman, tmp_path):
    def search(rows):
        steps = [("pca", FrozenEstimator(PCA(2).fit(friedman[0][rows]))), ("m", model)]
        return SweepCV(Pipeline(steps), {"m__max_depth": [1, 3]}, cv=2, checkpoint=tmp_path)

    model = Regressor(3, random_state=0)
    assert_fresh(search(slice(50)), *friedman, scores_of(search(slice(99)).fit(*friedman)))


def test_a_release_that_grows_other_trees(friedman, tmp_path, monkeypatch):
    def other_trees(trainer):
        sampling = replace(trainer.settings.sampling, seed=trainer.settings.sampling.seed + 1)
        return FIT_MODEL(trainer.with_settings(replace(trainer.settings, sampling=sampling)))

    folder = shutil.copytree(SAMPLES / "0.1.0" / "fits", tmp_path / "fits")
    before = [scores_of(search) for search in released.sweeps(folder)]
    stored = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(Trainer, "fit_model", other_trees)
    after = [scores_of(search) for search in released.sweeps(folder)]
    assert after == [scores_of(search) for search in released.sweeps(None)] != before
    assert all(path.read_bytes() == content for path, content in stored.items())


@pytest.mark.parametrize("sample", [SAMPLES / "0.1.0" / "fits", SAMPLES / "checkpoint-2"])
def test_a_stored_checkpoint_of_each_format_needs_only_the_fit_that_verifies_it(
    tmp_path, monkeypatch, sample
):
    folder, fits = shutil.copytree(sample, tmp_path / "fits"), []
    expected = [search.cv_results_["mean_test_score"].tolist() for search in released.sweeps(None)]
    monkeypatch.setattr(Trainer, "fit_model", lambda t: fits.append(t) or FIT_MODEL(t))
    searches = released.sweeps(folder)
    assert [search.cv_results_["mean_test_score"].tolist() for search in searches] == expected
    assert [search.n_resumed_ for search in searches] == [4, 2, 2]
    # Each sweep has its reference job and its refit, and each of the four groups checks one tree.
    assert len(fits) == 2 * len(searches) + 4
    fits.clear()
    released.sweeps(folder)  # They are now stored in the current format.
    assert len(fits) == len(searches) + 4


@pytest.mark.parametrize(
    "sample", [SAMPLES / "0.1.0" / "fits", SAMPLES / "checkpoint-2", SAMPLES / "checkpoint-3"]
)
@pytest.mark.parametrize(
    ("text", "cause"), [(json.dumps({"format": 4}), "newer fastbag"), ('{"form', "damaged")]
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, sample, text, cause):
    folder = shutil.copytree(sample, tmp_path / "fits")
    for path in folder.iterdir():
        path.write_text(text)
    with pytest.raises(ValueError, match=cause):
        released.sweeps(folder)


def test_the_stored_sample_of_format_3_is_used(tmp_path):
    searches = released.sweeps(shutil.copytree(SAMPLES / "checkpoint-3", tmp_path / "fits"))
    assert [search.n_resumed_ for search in searches] == [search.n_fits_ for search in searches]
    assert list(map(scores_of, searches)) == list(map(scores_of, released.sweeps(None)))


def test_stored_replicates_give_the_standard_errors_of_a_fresh_sweep(tmp_path):
    folder = shutil.copytree(SAMPLES / "checkpoint-2-replicates", tmp_path / "fits")
    search = SweepCV(Regressor(4, random_state=0), {"max_depth": [1, 3]}, cv=2)
    fresh = search.fit(released.X, released.Y).summary()
    resumed = search.set_params(checkpoint=folder).fit(released.X, released.Y).summary()
    assert (search.n_resumed_, resumed) == (2, fresh)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, field.name) for kind in (TreeSettings, SamplingSettings) for field in fields(kind)],
)
def test_every_setting_changes_the_digest_of_a_fit(friedman, kind, name):
    """A new setting fails here until the frozen tables in fingerprint.py have it."""
    model = Regressor(3, random_state=0)
    settings = fit_settings(model)
    trainer = Trainer(TrainingSet.of(input_reader(model).read(*friedman)), settings)
    before = fit_digest(trainer, include_nested=True)
    change = {name: 12345}  # Nothing is fitted, so the value need not be valid.
    if kind is TreeSettings:
        learner = replace(settings.learner, settings=replace(settings.learner.settings, **change))
        trainer.settings = replace(settings, learner=learner)
    else:
        trainer.settings = replace(settings, sampling=replace(settings.sampling, **change))
    assert fit_digest(trainer, include_nested=True) != before
