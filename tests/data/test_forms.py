"""A table means the same in every form: a model is fitted on one, and predicts from each other."""

import datetime
import os
import shutil
import subprocess
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from numpy import nan
from numpy.testing import assert_array_equal

import fastbag
from fastbag import RandomForestRegressor
from tests.data.helpers import as_records, plain, without_zones, write_workbook
from tests.helpers import NEW_YORK, SEEDS, examples, run_python, slow_except

HOUR = 3600e9
EXACT = ("--trees", 1, "--set", "bootstrap=false", "--task", "regression")


def _times(random, n):
    """They span changes of the clock, but avoid the hours that those skip or repeat."""
    days = pd.to_datetime(random.integers(0, 900, n), unit="D", origin="2021")
    return pd.Series(days + pd.to_timedelta(random.integers(4 * 60, 24 * 60, n), unit="m"))


def _few(random, values, n):
    return pd.Series(values).iloc[random.integers(0, len(values), n)].reset_index(drop=True)


KINDS = {
    "number": lambda random, n: pd.Series(random.integers(-9999, 9999, n) / 16),
    "integer": lambda random, n: pd.Series(random.integers(0, 5000, n), dtype="Int64"),
    "boolean": lambda random, n: pd.Series(random.random(n) < 0.5, dtype="boolean"),
    "percent": lambda random, n: pd.Series(random.integers(-200, 1300, n) / 1000),
    "text": lambda random, n: _few(random, ["Lyon", "Zürich", "New York", "서울"], n),
    "date": lambda random, n: _times(random, n).dt.floor("D"),
    "time": _times,
    "local": lambda random, n: _times(random, n).dt.tz_localize(NEW_YORK),
    "clock": lambda random, n: _times(random, n).dt.time,
    "duration": lambda random, n: pd.Series(pd.to_timedelta(random.integers(1, 9999, n), "m")),
    "numbers as levels": lambda random, n: _few(random, [40, 2.5, 100, -3], n).astype("category"),
    "dates as levels": lambda r, n: _few(r, _times(r, 6).dt.floor("D"), n).astype("category"),
    "local levels": lambda r, n: _few(r, _times(r, 6).dt.tz_localize(NEW_YORK), n).astype(
        "category"
    ),
    "durations as levels": lambda r, n: _few(r, pd.to_timedelta([1, 9, 50], "h"), n).astype(
        "category"
    ),
}


def in_utc(frame):
    return plain(frame).apply(lambda c: c.dt.tz_convert("UTC") if hasattr(c.dtype, "tz") else c)


def as_text(frame):
    texts = frame.astype(object).map(str, na_action="ignore")
    if "percent" in frame:
        texts["percent"] = frame["percent"].map("{:.1%}".format, na_action="ignore")
    return texts


IN_MEMORY = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.from_pandas(plain(frame)),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow in pandas": lambda frame: pa.Table.from_pandas(frame).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "records": as_records,
    "text": as_text,
}
FILES = {
    "table.csv": lambda frame, path: as_text(frame).to_csv(path, index=False),
    "table.parquet": lambda frame, path: plain(frame).to_parquet(path, index=False),
    "table.xlsx": write_workbook,
}


def predict_file(cli, path, *options):
    status, out, err = cli("predict", "model", path, *options)
    assert status == 0, err
    assert "new level" not in err
    return [float(line) for line in out.split()[1:]]


@pytest.mark.parametrize("form", slow_except([*IN_MEMORY, *FILES], "pandas", "table.csv"))
@examples(3)
@given(seed=SEEDS)
def test_a_model_from_one_form_predicts_the_same_from_every_other(cli, form, seed):
    random, n = np.random.default_rng(seed), 60
    X = pd.DataFrame({name: make(random, n) for name, make in KINDS.items()})
    X = X.mask(random.random(X.shape) < 0.1)
    if form == "table.xlsx":  # A workbook has no zones.
        X = without_zones(X)
    y = random.permutation(n) + 0.5
    if form in FILES:
        FILES[form](X.assign(y=y), form)
        status, _, err = cli("fit", form, "--save", "model", *EXACT, "--set", "max_features=1")
        assert status == 0, err
    else:
        settings = {"bootstrap": False, "max_features": 1, "derive": "calendar", "random_state": 0}
        RandomForestRegressor(1, **settings).fit(IN_MEMORY[form](X), y).save("model")
    model = fastbag.load("model")
    expected = model.encode(X)
    assert_array_equal(np.isnan(expected[:, : X.shape[1]]), X.isna())
    assert_array_equal(expected[:, 3], X["percent"])
    hours = expected[:, list(model.encoded_names_).index("local (time of day)")]
    np.testing.assert_allclose(hours, X["local"].dt.hour + X["local"].dt.minute / 60)
    for later in (X, plain(X), without_zones(X), in_utc(X)):
        for name, convert in IN_MEMORY.items():
            assert_array_equal(model.encode(convert(later)), expected, name)
        for record, row in zip(as_records(later[:5]), expected, strict=False):
            assert_array_equal(model.encode([record])[0], row)
    for path, write in FILES.items():
        write(X, path)
        assert predict_file(cli, path) == y.tolist(), path


def encoded(column, new):
    model = RandomForestRegressor(1).fit(pd.DataFrame({"x": column}), np.arange(len(column)))
    return model.encode(pd.DataFrame({"x": new}))[:, 0]


@pytest.mark.parametrize(
    ("column", "new", "expected"),
    [
        (["45%", "7.3 %"], ["45.3%", "(5%)", "0.2", "1e1%"], [0.453, -0.05, 0.2, 0.1]),
        (["450%", "730%"], [4.5], [4.5]),
        ([0.45, 1.2, 0.0, 0.0], ["45%"], [0.45]),
        ([45, 80, 1, 0, 0, 0], ["45%"], [45]),
        (["45", "80", "62%"], ["45%", "62"], [45, 62]),
        (["0.45", "0.8", "62%"], ["45%"], [0.45]),
    ],
)
def test_a_percentage_is_a_fraction_unless_the_column_held_points(column, new, expected):
    assert_array_equal(encoded(column, new), expected)


@pytest.mark.parametrize(("column", "new"), [(["45%", "9%"], [45]), (["45%", "9%", "60"], ["1%"])])
def test_a_percentage_that_lost_its_sign_is_refused(column, new):
    with pytest.raises(ValueError, match="may lack its percent sign"):
        encoded(column, new)


@pytest.mark.parametrize(
    "localize",
    [
        lambda times: times.dt.tz_localize(NEW_YORK),
        lambda times: times.dt.tz_localize(f"dateutil/{NEW_YORK}"),
        lambda times: times.dt.tz_localize(NEW_YORK).astype(object),
        lambda times: times.dt.tz_localize(NEW_YORK).astype(str),
        lambda times: times.dt.tz_localize(NEW_YORK).dt.strftime("%m/%d/%Y %I:%M %p %Z"),
        lambda times: times.dt.tz_localize(datetime.timezone(datetime.timedelta(minutes=330))),
    ],
)
def test_a_time_without_a_zone_is_in_that_of_the_fit(localize):
    times = pd.Series(pd.date_range("2024-01-30 10:00", periods=40, freq="7D"))
    expected = encoded(localize(times), localize(times))
    for local in times, times.dt.strftime("%Y-%m-%d %H:%M"), times.dt.strftime("%d %b %Y %H:%M"):
        assert_array_equal(encoded(localize(times), local), expected)


def test_an_hour_that_comes_twice_is_the_first_and_the_calendar_is_local():
    times = pd.DataFrame({"x": pd.date_range("2024-11-03", periods=4, freq="h", tz=NEW_YORK)})
    model = RandomForestRegressor(1, derive="calendar").fit(times, range(4))
    assert model.encode(times)[:, 1].tolist() == [0, 1, 1, 2]
    later = [{"x": f"2024-11-03 0{hour}:00"} for hour in range(3)] + [{"x": None}]
    assert_array_equal(model.encode(later)[:, 0], [0, HOUR, 3 * HOUR, nan])


@pytest.mark.parametrize(
    ("levels", "new", "expected"),
    [
        (
            pd.to_datetime(["2020-01-31", "2020-02-01"]),
            ["1 Feb 2020", "2021-01-01", "x"],
            [1, nan, nan],
        ),
        (["2020-01-31", "2020-02-01"], pd.to_datetime(["2020-02-01", "2021-01-01"]), [1, nan]),
        (["01/02/2020", "31/01/2020"], ["1/2/2020", "2/1/2020"], [0, nan]),
        (pd.period_range("2020-01", periods=2, freq="M"), [datetime.date(2020, 2, 1)], [1]),
        ([datetime.time(18, 30), datetime.time(7)], ["6:30 PM", "07:00"], [1, 0]),
        ([Decimal("10.50"), Decimal("2.25")], ["10,5", "2,25"], [1, 0]),
        ([True, False], ["1", "FALSE"], [1, 0]),
        (["1", "2"], ["2.00", "1,5", "2.5"], [1, nan, nan]),
        (["038.9", "38.9", "250.1"], ["38.90", "250.10"], [nan, 1]),
    ],
)
def test_levels_that_are_values_are_found_by_value(levels, new, expected):
    assert_array_equal(encoded(pd.Categorical(levels), new), expected)


@pytest.mark.parametrize(
    "category",
    [
        pd.Categorical([100, 9, 9, None, 20]),
        pd.Categorical(["b", "a", None, "b"], ["c", "b", "a"], ordered=True),
        pd.cut([5, 25, 15, 99, 25], [0, 10, 20, 30]),
    ],
)
def test_an_arrow_dictionary_reads_as_the_pandas_category(category):
    frame = pd.DataFrame({"x": category})
    table = pa.Table.from_pandas(frame)
    forms = [frame, table, pa.concat_tables([table[:2], table[2:]])]
    forms.append(table.to_pandas(types_mapper=pd.ArrowDtype))
    for fitted in forms:
        model = RandomForestRegressor(1).fit(fitted, range(len(frame)))
        for later in forms:
            assert_array_equal(model.encode(later)[:, 0], encoded(category, category))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["top", "low", "none"])])
def test_a_polars_category_reads_the_same_through_arrow(dtype):
    frame = pl.DataFrame({"x": ["low", None, "top", "low"]}, {"x": dtype})
    first, second = (RandomForestRegressor(1).fit(X, range(4)) for X in (frame, frame.to_arrow()))
    assert_array_equal(first.encode(frame.to_arrow()), second.encode(frame))


def test_a_record_reads_the_same_in_any_batch():
    model = RandomForestRegressor(1).fit([{"age": 1, "a": 2, "A": 3}] * 2, [0, 1])
    records = [
        {"age": 81, "Age": 0, "a": 1, "A": 2},
        {"Age": 82, "a": 1, "A": 2},
        {"AGE ": 83, "A": 2, "a": 1},
    ]
    expected = [[81, 1, 2], [82, 1, 2], [83, 1, 2]]
    assert [model.encode([record])[0].tolist() for record in records] == expected
    assert model.encode(records).tolist() == expected
    assert model.encode(records[1:]).tolist() == expected[1:]
    assert_array_equal(model.encode([{"age": 1, "a": 5}, {"age": 1, "A": 6}])[:, 1], [5, nan])
    mixed = RandomForestRegressor(1).fit([{"age": 1}, {"Age": 2}], [0, 1])
    assert list(mixed.feature_names_in_) == ["age"]


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp949", ["서울", "부산", "대구"]),
        ("shift_jis", ["東京", "大阪", "札幌"]),
        ("gbk", ["北京", "上海", "深圳"]),
        ("cp1251", ["Москва", "Омск", "Уфа"]),
        ("cp1250", ["Łódź", "Plzeň", "Győr"]),
    ],
)
def test_the_model_keeps_the_encoding_for_files_that_are_not_unicode(cli, encoding, towns):
    text = f"{towns[0] * 2},y\n" + "".join(f"{towns[k % 3]},{k % 3}\n" for k in range(12))
    Path("table.csv").write_text(text, encoding)
    assert cli("fit", "table.csv", "--encoding", encoding, "--save", "model", *EXACT)[0] == 0
    for own in (encoding, "utf-8", "utf-8-sig", "utf-16"):
        for n_rows in (1, 12):
            Path("new.csv").write_text("".join(text.splitlines(True)[: n_rows + 1]), own)
            assert predict_file(cli, "new.csv") == [k % 3 for k in range(n_rows)], own


def test_a_formula_without_a_value_is_refused_where_its_column_is_read(cli):
    book = openpyxl.Workbook()
    for row in [("x", "twice", "y"), *((k, f"=A{k + 2}*2", k % 3) for k in range(9))]:
        book.active.append(row)
    book.active.append(("Total", "=SUM(B2:B10)", "=SUM(C2:C10)"))
    book.active["A4"].value, book.active["A4"].number_format = None, "0.00"
    book.save("table.xlsx")
    with zipfile.ZipFile("table.xlsx") as saved:
        parts = {name: saved.read(name) for name in saved.namelist()}
    # XlsxWriter stores a zero, and a spreadsheet program the value and no wish to calculate.
    for name, value, wish in [("zeros.xlsx", b"0", b"1"), ("values.xlsx", b"0", b"0")]:
        with zipfile.ZipFile(name, "w") as copy:
            for part, data in parts.items():
                data = data.replace(b"<v />", b"<v>%s</v>" % value).replace(b"<v></v>", b"<v>0</v>")
                copy.writestr(part, data.replace(b'OnLoad="1"', b'OnLoad="%s"' % wish))
    for name in ("table.xlsx", "zeros.xlsx"):
        status, _, err = cli("fit", name, "--save", "model", *EXACT)
        assert status == 2
        assert f'Cell B2 of sheet "Sheet" in {name} holds a formula' in err
        assert "Read 9 rows" in cli("fit", name, "--drop", "twice", "--save", "model", *EXACT)[1]
    assert cli("fit", "values.xlsx", "--save", "model", *EXACT)[0] == 0


def german_locale(folder):
    """Build one, since few machines have any but their own."""

    def quoted(words):
        return ";".join(f'"{word}"' for word in words.split())

    days = quoted("So Mo Di Mi Do Fr Sa")
    months = quoted("Jaen Feber Mrz Apr Mai Jun Jul Aug Sep Okt Nov Dez")
    formats = 'd_t_fmt "%d.%m.%Y %T"\nd_fmt "%d.%m.%Y"\nt_fmt "%T"\nam_pm "";""\nt_fmt_ampm ""'
    names = f"abday {days}\nday {days}\nabmon {months}\nmon {months}"
    (folder / "source").write_text(f"LC_TIME\n{names}\n{formats}\nEND LC_TIME\n")
    letters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (folder / "ascii").write_text(f"<code_set_name> ASCII\nCHARMAP\n{letters}END CHARMAP\n")
    command = ["localedef", "-c", "-f", "./ascii", "-i", "./source", "./de"]
    subprocess.run(command, cwd=folder, capture_output=True)
    return folder


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("localedef") or os.uname().sysname != "Linux", reason="glibc")
def test_the_locale_changes_nothing(cli, tmp_path):
    Path("table.csv").write_text("x,y\nSun 01MAR2020 06PM,1\nMon 02MAR2020 12AM,2\n")
    assert (
        cli("fit", "table.csv", "--date-format", "%a %d%b%Y %I%p", "--save", "model", *EXACT)[0]
        == 0
    )
    code = """
import locale, time, fastbag
locale.setlocale(locale.LC_TIME, "de")
X = [["01-Mar-2020", "6:30 PM"], ["May 1 2020", "12:30 am"]]
found = fastbag.RandomForestRegressor(1).fit(X, [0, 1]).encode(X) / 3600e9
hours = fastbag.load("model").encode([{"x": "Friday 01May2020 01pm"}])[0, 0] / 3600e9
print(time.strftime("%b", (2020, 3, 1, 0, 0, 0, 0, 1, 0)), found.tolist(), hours)
"""
    result = run_python("-c", code, cwd=tmp_path, LOCPATH=german_locale(tmp_path))
    assert result.stdout == "Mrz [[0.0, 18.0], [1464.0, 0.0]] 1459.0\n", result.stderr


@pytest.mark.parametrize("units", ["", "%,$,\n"])
def test_predict_reads_rows_that_omit_empty_cells_below_a_row_of_units(cli, units):
    rows = [f"{k},{k % 5}{',late' * (k % 4 == 0)}" for k in range(20)]
    X = pd.DataFrame([f"{row},".split(",")[:3] for row in rows], columns=["a", "b", "note"])
    model = RandomForestRegressor(3).fit(X, np.arange(20))
    model.save("model")
    Path("new.csv").write_text("a,b,note\n" + units + "\n".join(rows))
    assert predict_file(cli, "new.csv") == model.predict(X).tolist()


def test_times_that_are_read_as_categorical_keep_their_zone(cli):
    days = pd.DataFrame({"x": pd.to_datetime(["2024-01-30", "2024-07-30"] * 5), "y": [1, 2] * 5})
    days.assign(x=days.x.dt.tz_localize(NEW_YORK)).to_parquet("table.parquet")
    assert cli("fit", "table.parquet", "--categorical", "x", "--save", "model", *EXACT)[0] == 0
    assert predict_file(cli, "table.parquet") == days.y.tolist()
    assert fastbag.load("model").predict(days).tolist() == days.y.tolist()
