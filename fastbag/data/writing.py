"""Write tables, keeping users' text as text."""

import polars as pl


def as_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """Return a frame as CSV. A quote goes before any text that a spreadsheet would run."""
    texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.with_columns(*map(_defused, texts))
    frame.columns = _defused(pl.Series(frame.columns)).to_list()
    return frame.write_csv(include_header=header).encode()


def _defused(cells: pl.Series) -> pl.Series:
    is_number = cells.str.contains(r"^[+-][0-9.,]+([eE][+-]?[0-9]+)?$")
    risky = cells.str.contains(r"^\s*[=@+-].|^[\t\r]") & ~is_number
    return ("'" + cells).zip_with(risky.fill_null(False), cells).alias(cells.name)
