"""`fastbag fit` and `fastbag predict`."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import fastbag


@pytest.fixture
def table(cli):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "id": [f"{number:04}" for number in range(300)],
            "size": random.random(300).round(4),
            "zone": random.choice(["1", "2", "3", "north", "south", "east", "west", "top"], 300),
            "day": np.datetime64("2024-01-01") + random.integers(0, 300, 300),
        }
    )
    price = frame["size"] * 5 + (frame["zone"] == "2").cast(int) * 3 + random.normal(size=300) / 4
    frame = frame.with_columns(price=price, grade=np.where(price > 3, "=high", "low"))
    frame.write_csv("train.csv")
    return frame


def predictions(cli, *arguments):
    status, out, err = cli("predict", "model", *arguments)
    assert status == 0, err
    return pl.read_csv(io.StringIO(out), schema_overrides={"id": pl.String})


def fit_price(cli, *options):
    return cli(
        "fit", "train.csv", "--target", "price", "--drop", "grade,id", "--save", "model", *options
    )


def test_fit_saves_explains_and_predicts_with_intervals(cli, table, small_chunks):
    status, out, _ = fit_price(cli, "--intervals", "--set", "min_samples_leaf=2")
    assert status == 0
    ranking = out.split("standard error")[1]
    assert ranking.index("size") < ranking.index("zone") < ranking.index("day")
    assert Path("model.importance.png").stat().st_size > 5000
    model = fastbag.load("model")
    assert model.min_samples_leaf == 2

    table.select(table.columns[::-1]).write_csv("new.csv", separator=";", decimal_comma=True)
    table.write_parquet("new.parquet")
    for name in ("new.csv", "new.parquet"):
        found = predictions(cli, name, "--keep", "id", "--interval", "0.8")
        assert found.columns == ["id", "prediction", "lower", "upper"]
        assert found["id"].equals(table["id"])
        assert_array_equal(found["prediction"], model.predict(table))
        assert_array_equal([found["lower"], found["upper"]], model.predict_interval(table, 0.8))


def test_cells_are_read_as_in_training_and_every_row_is_answered(cli, table):
    fit_price(cli)
    Path("new.csv").write_text("day,Zone,size\n2024-02-01,2,0.5\n,,\n\nNA,2.0,?\n")
    day = np.array(["2024-02-01", "NaT", "NaT"], "M8[ms]")
    rows = pl.DataFrame({"day": day, "zone": ["2", None, "2"], "size": [0.5, None, None]})
    assert_array_equal(
        predictions(cli, "new.csv")["prediction"], fastbag.load("model").predict(rows)
    )


def test_a_model_from_python_finds_its_untidy_levels(cli):
    X = pl.DataFrame({"country": [" DE", "NA", "FR", None]})
    fastbag.RandomForestRegressor(1, bootstrap=False).fit(X, [1, 2, 3, 4]).save("model")
    X.with_columns(other=0).write_csv("new.csv")
    assert predictions(cli, "new.csv")["prediction"].to_list() == [1, 2, 3, 4]


def test_a_sweep_saves_its_best_classifier(cli, table):
    options = ["--drop", "id,price", "--trees", "9", "--save", "model", "--json"]
    best = json.loads(cli("sweep", "train.csv", *options)[1])["best_params"]
    model = fastbag.load("model")
    assert best.items() <= model.get_params().items()
    found = predictions(cli, "train.csv", "--proba")
    assert_array_equal(found["proba_=high", "proba_low"], model.predict_proba(table))
    assert set(found["prediction"]) == {"'=high", "low"}


def test_files_without_names_match_by_position(cli, table):
    table["price", "size", "zone"].write_csv("bare.csv", include_header=False)
    table["size", "zone"].write_csv("features.csv", include_header=False)
    assert cli("fit", "bare.csv", "--target", "0", "--save", "model")[0] == 0
    found = predictions(cli, "bare.csv")
    assert found.equals(predictions(cli, "features.csv"))
    assert np.corrcoef(found["prediction"], table["price"])[0, 1] > 0.98


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict model short.csv -o out.csv", 'No column "zone" in short.csv'),
        ("predict model late.csv -o out.csv", '"big" in column "size", line 302'),
        ("predict model train.csv --proba", "--proba needs a classifier"),
        ("predict model train.csv --interval 0.9", "fitted with --intervals"),
        ("predict model train.csv -o train.csv", "is an input"),
        ("predict train.csv model", "not a fastbag model"),
        ("fit train.csv --save train.csv", "is an input"),
        ("fit train.csv --save nowhere/model", "no folder"),
        ("fit train.csv --save model --intervals", "for regression"),
        (
            "sweep train.csv --target price --save m --intervals --grid bootstrap=false",
            "out of bag",
        ),
        ("fit train.csv --save model --set max_features=1,2", "one value"),
    ],
)
def test_a_mistake_gives_one_line_and_loses_nothing(cli, table, small_chunks, command, cause):
    fit_price(cli, "--trees", "30")
    table.drop("zone").write_csv("short.csv")
    Path("late.csv").write_text(table.write_csv() + "1,big,1,,,\n")
    Path("out.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = cli(*command.split())
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
