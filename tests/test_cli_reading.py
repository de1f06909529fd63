"""Table files as people save them."""

import datetime
import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fastbag.data import reading
from fastbag.data.problem import Roles, Source, read_problem

CLEAN = """size,café,day,count,price
1.5,crème,2024-01-31,1200,10.25
,thé,2024-02-01,7,20.5
3.25,,2024-02-13,9,
4.0,thé,,11,40.75
5.5,crème,2024-03-02,13,50.0
"""
EXPECTED = pl.DataFrame(
    {
        "size": [1.5, None, 4.0, 5.5],
        "café": pl.Series(["crème", "thé", "thé", "crème"], dtype=pl.Categorical),
        "day": [
            datetime.datetime(2024, *day) if day else None for day in [(1, 31), (2, 1), (), (3, 2)]
        ],
        "count": [1200, 7, 11, 13],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, name="table.csv", roles=None, **source):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_problem(Source(tmp_path / name, **source), roles or Roles())


def with_dates(pattern):
    text = CLEAN
    for day in ("2024-01-31", "2024-02-01", "2024-02-13", "2024-03-02"):
        text = text.replace(day, datetime.date.fromisoformat(day).strftime(pattern))
    return text


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,,,\n", "\n  \n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(
            CLEAN.replace("\n,", f"\n{marker},").replace(",,", f",{marker},")
            for marker in ("NA", "?")
        ),
        *(
            title + CLEAN
            for title in ("Sales, by day\n\n", "Sales,,,,\n,,,,\n", "Exported:,today\n")
        ),
        *(
            with_dates(p)
            for p in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y-%m-%dT00:00:00Z")
        ),
        EUROPEAN,
        CLEAN.replace("crème", "crème\0", 1),
        EUROPEAN.replace("1200", "1.200"),
        "sep=;\n" + EUROPEAN,
        CLEAN.replace("1200", '"1,200"').replace("10.25", "$10.25"),
        CLEAN.replace("é", "e\u0301", 2),
        "\n".join(",".join(f'"{cell}"' for cell in row.split(",")) for row in CLEAN.split()),
        "".join(f"{number or ''},{row}\n" for number, row in enumerate(CLEAN.split())),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    problem = read(tmp_path, content)
    assert_frame_equal(problem.X, EXPECTED, check_dtypes=False)
    assert problem.y.tolist() == [10.25, 20.5, 40.75, 50.0]
    assert (problem.task, problem.dropped_rows) == ("regression", 1)


def test_gzip_parquet_and_small_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CELLS_PER_CHUNK", 10)
    assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "t.CSV.GZ").X, EXPECTED)
    EXPECTED.with_columns(y=pl.Series([1.0, 2, 3, 4])).write_parquet(tmp_path / "t[1].parquet")
    assert_frame_equal(read_problem(Source(tmp_path / "t[1].parquet"), Roles()).X, EXPECTED)


def test_an_accent_far_down_a_windows_file(tmp_path):
    content = ("name,y\n" + "plain,1\nother,2\n" * 30_000 + "Zürich,3\n").encode("cp1252")
    assert read(tmp_path, content).X["name"][-1] == "Zürich"
    assert read(tmp_path, "я,y\nа,1\nб,2\n".encode("cp1251"), encoding="cp1251").X.columns == ["я"]  # noqa: RUF001


@pytest.mark.parametrize("header", [None, False])
def test_a_file_without_names_keeps_its_first_row(tmp_path, header):
    problem = read(tmp_path, "|a title\n1, a, 2.5\n2, a, 3.5\n3, ?, 9\n", header=header)
    assert problem.y.tolist() == [2.5, 3.5, 9]
    assert problem.X.to_dict(as_series=False) == {
        "column_0": [1, 2, 3],
        "column_1": ["a", "a", None],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        (CLEAN.replace(",11,", ",eleven,"), r'"eleven" in column "count", line 5 .* --categorical'),
        (CLEAN.replace("5.5,", ""), "Line 6 of table.csv has 4 cells"),
        (CLEAN.replace("5.5,", "5,5,"), "Line 6 of table.csv has 6 cells"),
        (CLEAN.replace("5.5", '"5,5"'), '"5,5" in column "size", line 6'),
        (CLEAN.replace("5.5", "inf"), "infinity, in line 6"),
        (CLEAN.replace("2024-02-01", "soon"), '"soon" in column "day", line 3'),
        (CLEAN.replace("count", "size"), 'more than one column named "size"'),
        ("a;y\n1.200;1\n2.500;2\n7;3\n", "--decimal"),
        ('a,y\n"1,200",1\n"2,500",2\n7,3\n', "--decimal"),
        ("a,y\n01/02/2024,1\n03/04/2024,2\n", "day or the month first"),
        ("place,2023\nRome,1\nOslo,2\nBern,3\n", "--header or --no-header"),
        ("a,y\n1,x\n2,x\n", "1 classes"),
        ("y\n1\n2\n3\n", "no column to predict"),
        (b"PK\x03\x04" + bytes(range(32)) * 9, "not text"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content)


def test_options_settle_what_is_unclear(tmp_path):
    unclear = "a;y\n1.200;1\n2.500;2\n7;3\n"
    assert read(tmp_path, unclear, decimal=",").X["a"].to_list() == [1200, 2500, 7]
    assert read(tmp_path, unclear, decimal=".").X["a"].to_list() == [1.2, 2.5, 7]
    roles = Roles("-2", drop=["SIZE,2"], categorical=["price"], task="classification")
    problem = read(tmp_path, CLEAN.replace("20.5", "free"), roles=roles)
    assert problem.column_kinds() == {"café": "text", "price": "text"}
    assert problem.y.tolist() == [1200, 7, 9, 11, 13]
    ordered = read(tmp_path, CLEAN, roles=Roles(order_by="count"))
    assert ordered.y.tolist() == [20.5, 40.75, 50.0, 10.25]
