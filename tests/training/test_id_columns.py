"""Columns that only identify their rows are left out of a fit."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor

import fastbag
from benchmarks import traps
from fastbag import AutoForestRegressor, BaggingRegressor, RandomForestRegressor
from tests.export.helpers import assert_same_answers


@pytest.mark.parametrize("kind", [RandomForestRegressor, AutoForestRegressor])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_an_id_column_is_named_and_is_not_needed_at_predict(cli, kind, dtype):
    X, y, new, *_ = traps.sorted_ids(np.random.default_rng(0), 100)
    X, new = X[["x0", "id", "x1"]].astype({"id": dtype}), new[["x0", "id", "x1"]][:20]
    with pytest.warns(UserWarning, match='left out the id column "id"') as caught:
        kind(10, random_state=0).fit(X, y).save("model")
    assert [warning.filename for warning in caught] == [__file__]
    model, without = fastbag.load("model"), new.drop(columns="id")
    expected = model.predict(new)
    assert_array_equal(model.predict(without), expected)
    assert_array_equal(model.predict(without.to_dict("records")[:1]), expected[:1])
    assert_array_equal(model.shap_values(without)[:, 1], 0)
    assert_same_answers(model, without)
    for frame, header in (without, True), (new, True), (without, False):
        frame.to_csv("new.csv", index=False, header=header)
        _, printed, note = cli("predict", "model", "new.csv")
        np.testing.assert_allclose([*map(float, printed.split()[1:])], expected)
        assert "new level" not in note
    with pytest.raises(ValueError, match=r"fitted on: 'x1'\."):
        model.predict(new[["x0"]])


def test_members_that_refuse_missing_cells_keep_every_level():
    X, y, *_ = traps.sorted_ids(np.random.default_rng(0), 60)
    model = BaggingRegressor(GradientBoostingRegressor(n_estimators=2), 20, oob_score=True)
    assert np.isfinite(model.fit(X, y).encode(X)).all()


@pytest.mark.parametrize(
    ("name", "is_id"), [("id", 1), ("Patient ID", 1), ("userId", 1), ("paid", 0)]
)
def test_integers_that_are_named_as_ids_are_left_out_by_commands_and_tuning(cli, name, is_id):
    X, y, *_ = traps.sorted_ids(np.random.default_rng(0), 100)
    X = X[["x0"]].assign(**{name: np.arange(100) + 5000})
    X.assign(y=y).to_csv("table.csv", index=False)
    assert ("id column" in cli("fit", "table.csv", "--save", "model")[2]) == is_id
    with warnings.catch_warnings(action="ignore"):
        models = fastbag.load("model"), AutoForestRegressor(random_state=0).fit(X, y)
    for model in models:
        assert (model.oob_score_ < 0.5) == np.isnan(model.encode(X)[:, 1]).all() == is_id


def test_very_large_ids_with_a_missing_one_are_left_out_by_the_commands(cli, tmp_path):
    ids = ["", *(2**60 + row for row in range(1, 200))]
    rows = (f"{number},{row % 7},{row}" for row, number in enumerate(ids))
    (tmp_path / "table.csv").write_text("\n".join(["id,x,y", *rows]))
    status, _, err = cli("fit", "table.csv", "--trees", 30, "--save", "model")
    assert status == 0
    assert 'left out the id column "id"' in err
