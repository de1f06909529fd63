"""Read a Parquet file, whose columns have types of their own."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

from fastbag.data.arrays import slices
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.hints import Hints
from fastbag.data.tables import body
from fastbag.data.tables.rows import Chunk
from fastbag.data.tables.table import TableFile
from fastbag.warning import warn

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetFile(TableFile):
    place = "row"

    def __init__(self, path: Path, hints: Hints) -> None:
        self.name, self.hints, self._path = path.name, hints, path.resolve()
        self._table = pl.scan_parquet(self._path, glob=False)
        self.names = self._table.collect_schema().names()
        with self._path.open("rb") as file:
            self._pandas = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
        self.index = [name for name in self.names if name in self._pandas.get("index_columns", ())]

    def _chunks(self, empty_rows: bool) -> Iterator[Chunk]:
        n_rows = self._table.select(pl.len()).collect().item()
        for rows in slices(n_rows, max(body.CELLS_PER_CHUNK // max(len(self.names), 1), 1)):
            frame = self._table.slice(rows.start, rows.stop - rows.start).collect()
            yield Chunk(frame, np.arange(rows.start, rows.stop) + 1)

    def order_of(self, name: str) -> list[str] | None:
        """Polars reads an ordered dictionary without its order, so that takes Arrow."""
        if find_spec("pyarrow"):
            from pyarrow import parquet

            return Cells.of_series(parquet.ParquetFile(self._path).read([name])[0]).order
        described = {column["field_name"]: column for column in self._pandas.get("columns", ())}
        if (described.get(name, {}).get("metadata") or {}).get("ordered"):
            warn(f'The order of the levels of "{name}" needs pyarrow.')
        return None
