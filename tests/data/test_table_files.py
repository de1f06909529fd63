"""Table files as people save them."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fastbag.data.problem import ColumnRoles, read_problem
from fastbag.data.tables import delimited
from fastbag.data.tables.source import TableSource
from tests.helpers import slow_except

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
    return read_problem(TableSource(tmp_path / name, **source), roles or ColumnRoles())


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
        *(with_dates(p) for p in ("%d-%b-%y", "%b %d %Y", "%d%b%Y", "%Y-%m-%d 00:00:00 UTC")),
        *(
            CLEAN + notes
            for notes in (
                "Total,,,1240,121.5\n",
                "14.25,Alle zusammen,,1240,121.5\n",
                "-----\nSource: the till, as of March\n* rounded\n",
                "\n(5 rows)\n",
                ",,,,\nPrinted by Ann,,,,\n",
                "=====,,,,\nSum,,,1240,121.5\nAverage,,,248,30.375\n\nRows:,5\n",
                "\x1a",
            )
        ),
        *(top + CLEAN for top in ("1,2,3,4,5\n", "0,1,2,3,4\n", "A,B,C,D,E\n", "# a, b\n# c\n")),
        *(CLEAN.replace("price\n", f"price\n{below}\n") for below in ("m,,,pcs,EUR", "---,---")),
        "# " + CLEAN,
        f"```\n{CLEAN}```\n",
        CLEAN.replace("12", "\uff11\uff12"),
        CLEAN.replace("4.0,", CLEAN.split()[0] + "\n4.0,"),
        "\n".join(
            "  \t ".join(cell or "NA" for cell in row.split(",")) + " " for row in CLEAN.split()
        ),
        "\n".join(",".join(f"'{cell}'" for cell in row.split(",")) for row in CLEAN.split()),
        "".join(
            f"{f'r{number},' * bool(number)}{row}\n" for number, row in enumerate(CLEAN.split())
        ),
        "".join(f"{number or 'Unnamed: 0'},{row}\n" for number, row in enumerate(CLEAN.split())),
        EUROPEAN.replace("10,25", "10,25 €").replace("20,5", "20,50 €"),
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


def test_gzip_parquet_and_small_chunks(tmp_path, small_chunks):
    assert_frame_equal(read(tmp_path, gzip.compress(CLEAN.encode()), "t.CSV.GZ").X, EXPECTED)
    EXPECTED.with_columns(y=pl.Series([1.0, 2, 3, 4])).write_parquet(tmp_path / "t[1].parquet")
    assert_frame_equal(
        read_problem(TableSource(tmp_path / "t[1].parquet"), ColumnRoles()).X, EXPECTED
    )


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
        ("0,1\n0,0\n1,1\n0,1\n", "--header or --no-header"),
        ("1,five,7\n2,4,9\n5,3,1\n4,8,2\n", "--header or --no-header"),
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
    roles = ColumnRoles("-2", drop=["SIZE,2"], categorical=["price"], task="classification")
    problem = read(tmp_path, CLEAN.replace("20.5", "free"), roles=roles)
    assert problem.column_kinds() == {"café": "text", "price": "text"}
    assert problem.y.tolist() == [1200, 7, 9, 11, 13]
    ordered = read(tmp_path, CLEAN, roles=ColumnRoles(order_by="count"))
    assert ordered.y.tolist() == [20.5, 40.75, 50.0, 10.25]


def long_table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": random.normal(size=1000).round(4),
            "kind": random.choice(["good", "fair", "poor"], 1000),
            "y": random.integers(1, 500, 1000) / 4,
            "remark": random.choice(["fine", "so so"], 1000),
        }
    )


LONG = long_table()
Y = ColumnRoles("y")


def assert_is_long(problem):
    assert problem.X.to_dict(as_series=False) == LONG.drop(columns="y").to_dict("list")
    assert problem.y.tolist() == LONG.y.tolist()


@pytest.mark.parametrize("quotes", [[300], [300, 700], [999], [300, 301], [1]])
@pytest.mark.parametrize("column", [1, 3])
@pytest.mark.parametrize("closed", [False, True])
def test_a_stray_quote_is_refused_with_its_line(tmp_path, small_chunks, quotes, column, closed):
    rows = [row.split(",") for row in LONG.to_csv(index=False).splitlines()]
    for count, row in enumerate(quotes):
        rows[row][column] = 'the best"' if count and closed else '"Best ever'
    with pytest.raises(ValueError, match=f"Line {quotes[0] + 1} of table.csv opens a quote"):
        read(tmp_path, "\n".join(map(",".join, rows)), roles=Y)


def test_cells_may_hold_quotes_separators_and_lines(tmp_path, small_chunks):
    texts = ['5" pipe', "one, two\nthree, four", 'a "b"\n\nc', "Hello, you\nbye", "x\n" * 90 + "x"]
    frame = pd.DataFrame({"text": texts * 9, "y": np.arange(45.0) % 7})
    content = frame.to_csv(index=False).replace('"5"" pipe"', '5" pipe')
    assert read(tmp_path, content).X["text"].to_list() == frame.text.tolist()
    with pytest.raises(ValueError, match=f"line {content.count(chr(10)) + 1} "):
        read(tmp_path, content + "last,word\nend,1\n")


@pytest.mark.parametrize("label", slow_except(["Total", "Zusammen", "", "good"], "Zusammen"))
@pytest.mark.parametrize("conventions", [{}, {"sep": ";", "decimal": ","}])
def test_a_row_of_sums_is_left_out_whatever_its_label(tmp_path, small_chunks, label, conventions):
    sums = pd.DataFrame([{"x": round(LONG.x.sum(), 2), "kind": label, "y": LONG.y.sum()}])
    problem = read(tmp_path, pd.concat([LONG, sums]).to_csv(index=False, **conventions), roles=Y)
    assert_is_long(problem)
    assert problem.notes == ["left out the totals in line 1002"]


@pytest.mark.parametrize(
    "rows",
    [
        "a,b\n1,10\n2,20\n3,30\n",
        "a,b\n1,2\n2,3\n1,4\n5,6\n900,8000\n",
        "firm,b\nShell,2\nEni,3\nBP,9\nTotal,7\n",
        "a,b,c\nLyon,1,2\nOslo,2,5\nBern,4,1\nNew York City,NA,8\n",
    ],
)
def test_a_last_row_that_only_looks_odd_is_kept(tmp_path, rows):
    assert len(read(tmp_path, rows).y) == rows.count("\n") - 1


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", lambda frame, path: frame.to_parquet(path)),
        ("t.parquet", lambda frame, path: frame.rename_axis("row").to_parquet(path)),
        ("t.csv", lambda frame, path: frame.to_csv(path)),
        ("t.csv", lambda frame, path: frame.reset_index().to_csv(path)),
        ("t.csv", lambda frame, path: frame.set_index([frame.index % 9, frame.index]).to_csv(path)),
        ("t.csv", lambda frame, path: frame.to_csv(path, index_label=False)),
        ("t.txt", lambda frame, path: frame.to_csv(path, sep=" ", index_label=False, quoting=2)),
        ("t.xlsx", lambda frame, path: frame.to_excel(path)),
        ("t.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
    ],
)
def test_row_numbers_are_left_out(tmp_path, name, write):
    write(LONG.set_axis(np.random.default_rng(0).permutation(1000)), tmp_path / name)
    assert_is_long(read_problem(TableSource(tmp_path / name), Y))
    assert read_problem(TableSource(tmp_path / name), ColumnRoles()).target == "remark"


def test_row_numbers_without_a_header_are_left_out(tmp_path):
    problem = read(tmp_path, LONG.sample(frac=1, random_state=0).to_csv(header=False))
    assert problem.X.columns == ["column_1", "column_2", "column_3"]
    assert 'left out the row numbers in "column_0"' in problem.notes


@pytest.mark.parametrize("top", ["2019,2020,2021", "400,450,600", "10,20,30"])
def test_names_that_look_like_data_are_not_taken_for_it(tmp_path, top):
    rows = pd.DataFrame(np.random.default_rng(0).random((50, 3)).round(4)).to_csv(
        index=False, header=False
    )
    with pytest.raises(ValueError, match="--header"):
        read(tmp_path, f"{top}\n{rows}")
    assert read(tmp_path, f"{top}\n{rows}", header=True).target == top.split(",")[-1]
    assert len(read(tmp_path, rows).y) == 50


@pytest.mark.parametrize("header", [True, False])
def test_a_column_may_be_empty_for_thousands_of_rows(tmp_path, header):
    frame = pd.concat([LONG[["y", "x", "kind"]]] * 6, ignore_index=True)
    frame.loc[:5000, ["x", "kind"]] = None
    problem = read(tmp_path, frame.to_csv(index=False, header=header), roles=ColumnRoles("0"))
    assert problem.X.shape == (6000, 2)
    assert list(problem.column_kinds().values()) == ["number", "text"]


def test_the_separator_is_the_one_that_fits_the_header(tmp_path):
    tags = "x0,tags\n" + "".join(
        f"{k}.5,{';'.join('abcdefgh'[k % 2 :] + 'z' * (k % 2))}\n" for k in range(9)
    )
    assert read(tmp_path, tags, roles=ColumnRoles("x0")).X["tags"][0] == "a;b;c;d;e;f;g;h"
    prices = "a;b\n12,50 €;3,20 €\n7,25 €;1,00 €\n1,10 €;9,90 €\n"
    assert read(tmp_path, prices).y.tolist() == [3.2, 1, 9.9]
    assert read(tmp_path, prices.replace(";", "~"), separator="~").y.tolist() == [3.2, 1, 9.9]
    assert read(tmp_path, "n,y\n'a, b',1\n'c',2\n'd',4\n").X["n"].to_list() == ["a, b", "c", "d"]


def test_skip_missing_and_date_format(tmp_path):
    rows = "".join(
        f"0{k}/02/2024,{k:02}012024,{['-999.0', 'kein', k][min(k - 1, 2)]},{k * k}\n"
        for k in range(1, 9)
    )
    content = f'x,"\n1,2,3,4\nday,packed,depth,y\n{rows}'
    options = {"skip": 2, "missing": ["-999,kein"], "date_format": "%d%m%Y"}
    X = read(tmp_path, content, **options).X
    assert X.row(2) == (datetime.datetime(2024, 2, 3), datetime.datetime(2024, 1, 3), 3)
    assert X["depth"].null_count() == 2
    for name, cause in [("date_format", "--date-format"), ("missing", '--missing "kein"')]:
        with pytest.raises(ValueError, match=cause):
            read(tmp_path, content, **{key: v for key, v in options.items() if key != name})
    for wrong in ({"date_format": "dd/mm"}, {"separator": "ab"}, {"encoding": "klingon"}):
        with pytest.raises(ValueError, match=f"--{next(iter(wrong)).replace('_', '-')} takes"):
            read(tmp_path, CLEAN, **wrong)


def test_a_workbook_keeps_its_types(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Sales")
    for row in [["Sales"], [], ["size", "when", "at", "open", "note", "y"]]:
        sheet.append(row)
    for k in range(1, 6):
        times = [datetime.datetime(2024, 1, k), datetime.time(k, 30)]
        sheet.append([k + 0.125, *times, k > 2, f"{k},5", k * k])
    sheet.append(["Total", None, None, None, None, 55])
    book.create_sheet("Other").append([1])
    book.save(tmp_path / "t.xlsx")
    problem = read_problem(TableSource(tmp_path / "t.xlsx"), ColumnRoles())
    first = (1.125, datetime.datetime(2024, 1, 1), datetime.timedelta(hours=1.5), 0, 1.5)
    assert (problem.X.row(0), problem.y.tolist()) == (first, [1, 4, 9, 16, 25])
    assert 'read the sheet "Sales", one of 3' in problem.notes
    with pytest.raises(ValueError, match="as a workbook"):
        read(tmp_path, CLEAN, "text.xlsx")


def test_variants_of_a_level_or_a_label_are_merged_and_reported(tmp_path):
    rows = ["Lyon,a,Yes", "lyon ,A,yes", "LYON,a,No", "Lyon,A,Yes", "Oslo,b,No", "Oslo,b,NO"]
    problem = read(tmp_path, "\n".join(["town,mark,y", *rows]))
    assert problem.X["town"].to_list() == ["Lyon"] * 4 + ["Oslo"] * 2
    assert (set(problem.X["mark"]), set(problem.y)) == ({"a", "A", "b"}, {"Yes", "No"})
    assert 'read "LYON" as "Lyon" in column "town", and 1 more alike' in problem.notes
    kept = read(
        tmp_path, "\n".join(["town,mark,y", *rows]), roles=ColumnRoles(categorical=["town"])
    )
    assert kept.X["town"].n_unique() == 4


@pytest.mark.parametrize("row", ["7" * 5000, '"' + "7\n" * 3000])
def test_a_row_past_the_limit_is_refused(tmp_path, small_chunks, monkeypatch, row):
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(ValueError, match=r"line 7 of table\.csv is longer than the limit of 1,000"):
        read(tmp_path, CLEAN + row)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("header", ["a b y\n", "#~a b y\n", ""])
@pytest.mark.parametrize(
    "comments",
    ["# Measured here\n", "# station 12\n", '# a 5" pipe, bent\n#\n', "# 1 2 3\n# by us\n\n"],
)
def test_comments_are_left_out_however_many_words_they_have(tmp_path, separator, header, comments):
    table = (header + "".join(f"{k / 7:.2f} w{k % 2} {k * k}\n" for k in range(9))).replace(
        " ", separator
    )
    clean, found = (read(tmp_path, top + table.replace("~", " ")) for top in ("", comments))
    assert_frame_equal(found.X, clean.X)
    assert (found.X.height, found.X.columns[0]) == (9, "a" if header else "column_0")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("#,a,y\n17,x,1.5\n4,z,2.5\n9,x,4\n", ["#", "a"]),
        ("# a y\n1 x 1.5\n2 z 2.5\n3 x 4\n", ["#", "a"]),
        ("#ff0000,1.5\n#00ff00,2.5\n#ff0000,4\n", ["column_0"]),
    ],
)
def test_a_hash_may_also_be_a_name_or_data(tmp_path, content, names):
    problem = read(tmp_path, content)
    assert (problem.X.columns, problem.y.tolist()) == (names, [1.5, 2.5, 4])


@pytest.mark.parametrize("units", ["%,,,$,$", "(%),-,-,[-],€", "°,,,,", "kg,,,,£"])
def test_a_row_of_unit_symbols_is_left_out(tmp_path, units):
    problem = read(tmp_path, CLEAN.replace("price\n", f"price\n{units}\n"))
    assert_frame_equal(problem.X, EXPECTED, check_dtypes=False)
    assert (problem.dropped_rows, problem.notes) == (
        1,
        ["skipped line 2, a second line of headings"],
    )


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("stripped", [range(30), [4], range(0, 30, 2)])
def test_rows_may_omit_last_cells_that_are_mostly_empty(
    tmp_path, small_chunks, separator, stripped
):
    rows = [f"{k / 4},{k % 7},{'late' * (k % 3 == 0)},{'9' * (k % 10 == 5)}" for k in range(30)]

    def table(lines):
        return "\n".join(["y,a,note,extra", *lines, ""]).replace(",", separator)

    short = [row.rstrip(",") if k in stripped else row for k, row in enumerate(rows)]
    whole, found = (read(tmp_path, table(own), roles=ColumnRoles("y")) for own in (rows, short))
    assert_frame_equal(found.X, whole.X)
    assert found.notes == ["read the cells that some rows lack at their end as empty"]
    for row in (9, 29):
        with pytest.raises(ValueError, match=f"Line {row + 2} of table.csv has 1 cell"):
            read(tmp_path, table([*short[:row], "7.2", *short[row + 1 :]]), roles=ColumnRoles("y"))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["038", "041", "038", "102", "38"], "number"),
        ([f"{k:03}" for k in range(30)] + [f"{k}" for k in range(30)], "number"),
        (["007", "7", "012", "12"] * 5, "text"),
        (["038.9", "041.1", "038.9", "102.0", "38.9"], "text"),
    ],
)
def test_leading_zeros_make_codes_only_where_they_tell_cells_apart(tmp_path, cells, kind):
    content = "x,y\n" + "".join(f"{cell},{k / 2}\n" for k, cell in enumerate(cells))
    assert read(tmp_path, content).column_kinds() == {"x": kind}
