"""What training learned of a file holds at predict, by command and in Python."""

import csv
import errno
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastbag
from tests.helpers import SEEDS, assert_same_trees, examples

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
EXACT = ("--trees", "1", "--set", "bootstrap=false")


def fit(cli, content, *options, name="train.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    status, _, err = cli("fit", name, "--save", "model", *(options or EXACT))
    assert status == 0, err
    return fastbag.load("model")


def predict(cli, content, *options):
    Path("new.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    status, out, err = cli("predict", "model", "new.csv", *options)
    assert status == 0, err
    return pl.read_csv(io.StringIO(out))["prediction"].to_list()


CONVENTIONS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([",", ";", "\t", "|"]),
        "decimal": st.sampled_from([".", ","]),
        "thousands": st.booleans(),
        "unit": st.sampled_from(["{}", "{} €", "${}"]),
        "date": st.sampled_from(
            ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]
        ),
        "clock": st.sampled_from([" %H:%M", " %H:%M:%S", " %I:%M %p", " %H:%M:%S UTC"]),
        "missing": st.sampled_from(["", "NA", "?", "null"]),
        "case": st.sampled_from([str, str.upper, " {} ".format]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "end": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.sampled_from(["", "Stock, by shop\n\n"]),
        "footer": st.sampled_from(["", "\nSource: the shops\n"]),
        "index": st.booleans(),
    }
)


def random_table(seed, n_rows):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": random.integers(-3_000_000, 3_000_000, n_rows) / 1000,
            "town": random.choice(
                ["Lyon", "Zürich", "New York", 'a, "b"; c', "two\nlines"], n_rows
            ),
            "count": random.integers(0, 30_000, n_rows).astype(float),
            "when": pd.to_datetime(random.integers(0, 9_000_000, n_rows), unit="m", origin="2001"),
        }
    ).mask(random.random((n_rows, 4)) < 0.1)
    frame.iloc[0] = [0.5, "Lyon", 1, pd.Timestamp("2001-01-31")]  # It shows every convention.
    return frame.assign(y=random.integers(0, 8000, n_rows) / 8 + 0.0625)


def written(frame, how):
    def cell(value):
        if pd.isna(value):
            return how["missing"]
        if isinstance(value, str):
            return how["case"](value)
        if isinstance(value, pd.Timestamp):
            return value.strftime(how["date"] + how["clock"])
        text = f"{value:{',' * how['thousands']}}".removesuffix(".0")
        return how["unit"].format(
            text.translate({46: ",", 44: "."} if how["decimal"] == "," else {})
        )

    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=how["separator"], quoting=how["quoting"], lineterminator="\n"
    )
    writer.writerow([""] * how["index"] + list(frame))
    for number, row in enumerate(frame.itertuples(index=False)):
        writer.writerow([number] * how["index"] + [*map(cell, row)])
    content = how["title"] + text.getvalue() + how["footer"]
    return content.replace("\n", how["end"]).encode(how["encoding"])


@pytest.mark.slow
@examples(25)
@given(seed=SEEDS, n_rows=st.sampled_from([12, 70]), training=CONVENTIONS, later=CONVENTIONS)
def test_a_table_in_any_conventions_gives_the_frames_model(
    cli, small_chunks, seed, n_rows, training, later
):
    frame = random_table(seed, n_rows)
    X, training = frame.drop(columns="y"), training | {"case": str}
    from_frame = fastbag.RandomForestRegressor(
        3, bootstrap=False, derive="calendar", random_state=0
    ).fit(X, frame.y)
    model = fit(cli, written(frame, training), "--trees", "3", "--set", "bootstrap=false")
    assert_same_trees(model, from_frame)
    expected = from_frame.predict(X).tolist()
    assert model.predict(X).tolist() == expected
    assert predict(cli, written(frame.iloc[::-1, ::-1], later))[::-1] == expected
    for row in (1, 5):
        assert predict(cli, written(frame[row : row + 1], training)) == expected[row : row + 1]

    bare = training | {"title": "", "footer": "", "index": False, "encoding": "utf-8", "end": "\n"}
    texts = pd.read_csv(
        io.BytesIO(written(X, bare)), sep=bare["separator"], dtype=str, na_filter=False
    )
    assert_same_trees(
        from_frame, fastbag.RandomForestRegressor(**from_frame.get_params()).fit(texts, frame.y)
    )
    assert model.predict(texts[3:4].to_dict("records")).tolist() == expected[3:4]
    from_frame.save("model")
    assert predict(cli, written(frame, later)) == expected


def test_tabs_stay_the_separator_where_spaces_would_give_as_many_cells(cli):
    rows = ["town\tcount\twhen\ty", "\t5\t2012-03-30 10:00\t1", "Lyon\t7\t2012-04-30 11:00\t2"]
    fit(cli, "\n".join(rows), *EXACT, "--task", "regression")
    assert predict(cli, "\n".join(rows[:2])) == [1]


def test_the_decimal_mark_of_training_holds_in_every_chunk(cli, small_chunks):
    model = fit(cli, "a\tb\ty\n3,5\t6\t1\n3,5\t6.000\t2\n3,5\t9.000\t3\n")
    assert predict(cli, "a,b\n" + "3,6.000\n" * 99) == [2] * 99
    assert model.predict([{"a": "3", "b": "6.000"}]) == 2
    # What a file shows of itself wins, even from its last row.
    assert predict(cli, "a,b\n" + "3,6.000\n" * 99 + "3.5,6\n") == [1] * 100
    assert predict(cli, "a,b\n3,6.000\n", "--decimal", ".") == [1]


@pytest.mark.parametrize(("cell", "expected"), [("6.000", 2), ("6,5", 1), ("", 3)])
def test_a_file_of_one_column(cli, cell, expected):
    fit(cli, "a\ty\n3,5\t1\n6.000\t2\n\t3\n")
    assert predict(cli, f"a\n{cell}\n{cell}\n7\n") == [expected, expected, 1]


def test_the_order_of_dates_and_the_options_of_training_hold(cli, small_chunks):
    rows = "day,packed,depth,y\n09-08-2019,01022019,-999,1\n08-09-2019,02012019,-1000,2\n"
    options = ("--missing", "-999", "--date-format", "%d%m%Y", "--task", "regression")
    model = fit(cli, rows, *EXACT, *options)
    assert predict(cli, rows) == [1, 2]
    record = {"day": "09-08-2019", "packed": 1022019, "depth": -999}
    assert_array_equal(model.encode([record])[:, :3], [[0, 30 * 86_400e9, np.nan]])
    rows = "day,y\n13-08-2019,1\n08-09-2019,2\n14-12-2019,3\n"
    fit(cli, rows, *EXACT, "--set", "derive=none")  # So that the nearest date decides.
    assert predict(cli, "day\n" + "09-08-2019\n" * 50) == [1] * 50
    assert predict(cli, "day\n" + "09-08-2019\n" * 50 + "12-14-2019\n") == [2] * 50 + [3]


def test_a_padded_file_without_names_predicts_the_same_from_pandas(cli):
    rows = [
        f"{k * 7 % 31}, {['State-gov', 'Private', '?'][k % 3]}, {k % 5}, {k % 3 + k % 2}"
        for k in range(40)
    ]
    model = fit(cli, "\n".join(rows), "--trees", "9")
    frame = pd.read_csv("train.csv", header=None)
    expected = predict(cli, "\n".join(rows))
    assert model.predict(frame).tolist() == model.predict(frame.iloc[:, 2::-1]).tolist() == expected
    assert predict(cli, rows[4]) == expected[4:5]
    from_frame = fastbag.RandomForestRegressor(9, random_state=0).fit(frame.iloc[:, :3], frame[3])
    assert_same_trees(from_frame, model)
    from_frame.save("model")
    assert predict(cli, "\n".join(rows)) == expected


def test_new_levels_and_skipped_rows_are_reported(cli):
    fit(cli, "town,x,y\nLyon,1,1\nOslo,2,2\nBern,4,3\n")
    Path("new.csv").write_text("town,x\nRome,1\nLYON,2\nNA,2\nRome,4\nTotal,9\n,\n")
    _, out, err = cli("predict", "model", "new.csv")
    assert len(out.split()) == 5
    assert '2 cells held a new level, and counted as missing: 2 in "town"' in err
    assert "left out 1 empty row at the end; left out the totals in line 6" in err


def test_empty_rows_keep_their_positions_across_chunks(cli, small_chunks):
    fit(cli, "a,b,y\n1,1,1\n2,2,2\n,,3\n")
    rows = [",\n" * 90, "1,1\n", ",\n\n" * 3, "2,2\n" * 20, ",\n" * 50, "1,1\n"]
    assert predict(cli, "a,b\n" + "".join(rows)) == [3] * 90 + [1] + [3] * 3 + [2] * 20 + [
        3
    ] * 50 + [1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_that_polars_takes_for_patterns(cli, suffix):
    frame = pd.DataFrame({"*": [1, 2, 3] * 4, "^a$": list("xyz") * 4, "^y.*$": [5.0, 6, 8] * 4})
    getattr(frame, f"to_{suffix}")(name := f"t.{suffix}", index=False)
    for command in (["sweep", "--cv", "2", "--trees", "2"], ["fit", *EXACT]):
        status, _, err = cli(command[0], name, *command[1:], "--save", "model")
        assert status == 0, err
    for out in ("out.csv", "out.parquet"):
        assert cli("predict", "model", name, "--keep", "*,^a$", "-o", out)[0] == 0
        found = getattr(pd, f"read_{out[4:]}")(out)
        assert list(found) == ["*", "^a$", "prediction"]
        assert found["prediction"].tolist() == frame["^y.*$"].tolist()
    assert_array_equal(fastbag.load("model").predict(pl.from_pandas(frame)), frame["^y.*$"])


def test_parquet_output_keeps_any_column(cli, small_chunks):
    model = fit(cli, "x,y\n1,a\n2,b\n3,a\n")
    frame = pl.DataFrame({"x": [1, 2] * 40, "list": [[1], []] * 40}).with_columns(
        wait=pl.duration(hours="x")
    )
    frame.write_parquet("new.parquet")
    cli("predict", "model", "new.parquet", "--keep", "list,wait", "--proba", "-o", "out.parquet")
    found = pl.read_parquet("out.parquet")
    assert found["list", "wait"].equals(frame["list", "wait"])
    assert_array_equal(found["proba_a", "proba_b"], model.predict_proba(frame))
    assert "PT1H,a" in cli("predict", "model", "new.parquet", "--keep", "wait")[1]
    assert "Write to .parquet" in cli("predict", "model", "new.parquet", "--keep", "list")[2]
    assert not list(Path().glob(".*"))


def test_an_ordered_category_keeps_its_order_through_parquet(cli):
    grades = pd.Categorical(["top", "low", "mid", "top"] * 3, ["low", "mid", "top"], ordered=True)
    frame = pd.DataFrame({"grade": grades, "y": [9.0, 1, 4, 9] * 3})
    model = fit(cli, frame.to_parquet(), name="train.parquet")
    assert model.encode(frame)[:3, 0].tolist() == [2, 0, 1]


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_a_full_disk_is_named_and_leaves_nothing(cli, monkeypatch, out):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fit(cli, "x,y\n1,1\n2,2\n3,4\n")
    monkeypatch.setattr(os, "fsync", full)
    status, _, err = cli("predict", "model", "train.csv", "-o", out)
    assert (status, f"{out}: No space left" in err) == (2, True)
    assert sorted(path.name for path in Path().iterdir()) == ["model", "train.csv"]


def test_a_signal_just_after_the_temporary_folder_is_made_leaves_nothing(cli, monkeypatch):
    def make_and_exit(*arguments, make=os.mkdir):
        make(*arguments)
        sys.exit(128 + signal.SIGTERM)

    fit(cli, "x,y\n1,1\n2,2\n3,4\n")
    monkeypatch.setattr(os, "mkdir", make_and_exit)
    assert cli("predict", "model", "train.csv", "-o", "out.parquet")[0] == 128 + signal.SIGTERM
    assert sorted(path.name for path in Path().iterdir()) == ["model", "train.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_a_terminated_prediction_leaves_no_partial_file(cli, out):
    fit(cli, "x,y\n1,1\n2,2\n3,4\n")
    Path("new.csv").write_text("x\n" + "1\n" * 20_000_000)
    process = subprocess.Popen(
        [sys.executable, "-m", "fastbag", "predict", "model", "new.csv", "-o", out]
    )
    while process.poll() is None and not list(Path().glob(".*.part")):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 128 + signal.SIGTERM
    assert sorted(path.name for path in Path().iterdir()) == ["model", "new.csv", "train.csv"]
