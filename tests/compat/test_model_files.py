"""Model files of every earlier format still open, and predict as they did."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastbag
from fastbag import RandomForestRegressor as Regressor
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.source import TableSource
from fastbag.estimators.base import model_of
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from tests import column_samples
from tests.compat.helpers import VERSION_1, VERSION_2, VERSION_3, VERSION_4, VERSION_5
from tests.data.helpers import write_workbook
from tests.released import ROWS, X, Y

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
SKUS = [f"P{number:02}" for number in ROWS]


def tuned_models():
    """Those of the format 4 samples."""
    rows = X.iloc[np.arange(240) % 60].assign(x=np.arange(240) * 7 % 241)
    y = np.tile(Y, 4) + np.arange(240) * 13 % 17 / 8
    settings = {"derive": ("calendar", "target_means"), "shrinkage": 4, "max_depth": 3}
    return {
        "derived": Regressor(4, quantiles=True, random_state=0, **settings).fit(rows, y),
        "line": fastbag.AutoForestRegressor(2, random_state=0).fit(rows, y),
        "power": fastbag.AutoForestClassifier(2, random_state=0).fit(rows, y // 2),
    }


def outputs_of(model):
    outputs = {"names": model.encoded_names_, "best": str(getattr(model, "best_params_", None))}
    outputs["answers"] = getattr(model, "predict_proba", model.predict)(X[:9])
    if model.get_params().get("quantiles"):
        outputs["bounds"] = model.predict_interval(X[:9], 0.8)
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


@pytest.mark.parametrize("name", ["derived", "line", "power"])
def test_a_stored_file_keeps_its_derived_columns_shrinkage_and_calibration(name):
    found = outputs_of(fastbag.load(VERSION_4.with_name(f"version-4-{name}.fastbag")))
    expected = json.loads(VERSION_4.with_name("version-4.json").read_text())[name]
    # A power's last bit depends on the machine.
    np.testing.assert_allclose(found.pop("answers"), expected.pop("answers"), rtol=1e-14)
    assert found == expected


@pytest.mark.parametrize(("version", "form"), [(5, ""), (6, ""), (6, "-packed")])
def test_a_stored_tuned_forest_keeps_its_ids_and_intervals(version, form, tmp_path):
    sample = VERSION_1.with_name(f"version-{version}-intervals{form}.fastbag")
    expected = json.loads(sample.with_name(f"version-{version}-intervals.json").read_text())
    rows = X.assign(sku=SKUS)[:9]
    fastbag.load(sample).save(tmp_path / "again")
    for model in fastbag.load(sample), fastbag.load(tmp_path / "again"):
        assert model.predict(rows).tolist() == expected["answers"]
        assert_array_equal(model.predict_interval(rows, 0.6), expected["bounds"])
        assert np.isnan(model.encode(rows)[:, 4]).all() == (version == 6)
        assert len(model_of(model).zero_weight_rows) == (6 if version == 6 else 0)


def test_a_stored_file_knows_where_float32_is_too_coarse():
    model = fastbag.load(VERSION_5)  # It was fitted on these rows.
    assert model.predict(X.assign(x=1 + (Y > 2) * 1e-12)).tolist() == (Y > 2).tolist()
    with pytest.raises(ValueError, match="values of 'x' across"):
        model.to_sklearn()


@pytest.mark.parametrize("sample", [VERSION_1, VERSION_2, VERSION_3], ids=["1", "2", "3"])
def test_a_stored_file_opens_intact(sample):
    model, expected = (
        fastbag.load(sample),
        json.loads(sample.with_suffix(".json").read_text()),
    )
    assert model.predict(X).tolist() == expected["predictions"]
    assert model.predict_interval(X, 0.8)[0].tolist() == expected["lower"]
    assert model.estimators_samples_[3].tolist() == expected["bag"]
    assert model.oob_score_ == expected["oob_score"]


@pytest.mark.parametrize("name", ["two", "many"])
def test_a_stored_classifier_opens_intact(name):
    model = fastbag.load(VERSION_3.with_name(f"version-3-{name}-classes.fastbag"))
    expected = json.loads(VERSION_3.with_suffix(".json").read_text())[name]
    assert model.predict_proba(X).tolist() == expected["probabilities"]
    assert model[1].tree_.value.tolist() == expected["values"]
    assert model[1].tree_.impurity.tolist() == expected["impurities"]


def test_a_version_1_model_still_matches_levels_by_the_letter(tmp_path):
    fastbag.load(VERSION_1).save(tmp_path / "again")
    rows = X[:1].assign(colour="RED")
    for path, code in [(VERSION_1, np.nan), (tmp_path / "again", np.nan), (VERSION_2, 2)]:
        assert_array_equal(fastbag.load(path).encode(rows)[0, 1], code)


@pytest.mark.parametrize(("version", "rate"), [(5, 7), (6, 0.07)])
def test_a_stored_model_reads_cells_as_it_did(cli, version, rate):
    sample = VERSION_1.with_name(f"version-{version}-columns.fastbag")
    fastbag.load(sample).save("again")
    for model in map(fastbag.load, [sample, "again"]):
        assert column_samples.answers(model) == sample.with_suffix(".json").read_text()
        assert model.encode(column_samples.X)[7, 0] == rate
    # A workbook's 7% was 0.07 for either.
    write_workbook(pd.DataFrame({"percent": [0.07] * 3}), "rates.xlsx")
    schema = replace(model_of(model).schema, derived=()).take([0])
    [(_, found)] = ModelInput(TableSource(Path("rates.xlsx")), schema).chunks()
    assert found.tolist() == [[0.07]] * 3


def test_a_negative_impurity_that_was_saved_loads_as_zero():
    contents = to_contents(model_of(Regressor(1).fit(X, Y)))
    contents.arrays["forest/impurities"] = np.full_like(contents.arrays["forest/impurities"], -1e-9)
    assert not from_contents(contents, "It").forest.impurities.any()
