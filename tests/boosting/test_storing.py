"""Model files and pickles of boosted and blended models."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbag
from fastbag.estimators.base import model_of
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from tests.helpers import SAMPLES, answers


def test_a_stored_model_is_the_same_in_every_way(fitted, tmp_path):
    model, X, y, new = fitted
    model.save(tmp_path / "model")
    for copy in fastbag.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert repr(copy).replace("[", "(").replace("]", ")") == repr(model)
        assert_array_equal(answers(copy, new), answers(model, new))
        assert_array_equal(copy.shap_values(new), model.shap_values(new))
        assert_array_equal(*(m.oob_permutation_importance(X, y) for m in (copy, model)))
        for name in set(dir(model)) - {"estimators_", "estimator_", "trees_"}:
            if name.endswith("_") and name[0] != "_":
                np.testing.assert_equal(getattr(copy, name, None), getattr(model, name, None))


def damaged_copies(array):
    yield array[:-1]
    yield array[None]
    if array.dtype.kind != "b":
        yield np.full(array.shape, np.nan if array.dtype.kind == "f" else -(2**40))
    if array.dtype.kind in "iu":
        yield np.full(array.shape, 2**40)


@pytest.mark.parametrize("fitted", ["values", "blended classes"], indirect=True)
def test_every_damaged_array_is_refused(fitted):
    contents = to_contents(model_of(fitted[0]))
    keys = [key for key in contents.arrays if key.startswith(("boosting/", "calibration/floors"))]
    assert len(keys) > 15
    for key in keys:
        for array in damaged_copies(contents.arrays[key]):
            with pytest.raises(ValueError, match="damaged"):
                from_contents(contents._replace(arrays=contents.arrays | {key: array}), "It")


@pytest.mark.parametrize("fitted", ["blended values"], indirect=True)
@pytest.mark.parametrize("weight", [-0.1, 1.5, np.nan, "1"])
def test_a_damaged_weight_is_refused(fitted, weight):
    contents = to_contents(model_of(fitted[0]))
    contents.description["blend"]["weight"] = weight
    with pytest.raises(ValueError, match="damaged"):
        from_contents(contents, "It")


@pytest.mark.parametrize("name", ["boosted", "blended"])
def test_a_stored_sample_predicts_as_it_did(name):
    model = fastbag.load(SAMPLES / f"version-6-{name}.fastbag")
    expected = json.loads((SAMPLES / "version-6-boosting.json").read_text())
    rows = expected["rows"]
    assert_allclose(answers(model, rows), expected[name], rtol=1e-14)
    assert model.n_rounds_.sum() > 0
