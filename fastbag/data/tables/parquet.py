"""Read a Parquet file, whose columns already have names and types."""

import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

from fastbag.data.arrays import slices
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.tables import body
from fastbag.data.tables.table import TableChunk, TableFile
from fastbag.warning import warn

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetFile(TableFile):
    """A Parquet file. If pandas wrote it, its metadata says which columns are the index."""

    line_noun = "row"

    def __init__(self, path: Path, options: ParseOptions) -> None:
        self.name, self.options, self._path = path.name, options, path.resolve()
        self._scan = pl.scan_parquet(self._path, glob=False)
        self.names = self._scan.collect_schema().names()
        with self._path.open("rb") as file:
            self._metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
        self.index_columns = [n for n in self.names if n in self._metadata.get("index_columns", ())]

    def _chunks(self, keep_empty_rows: bool) -> Iterator[TableChunk]:
        n_rows = self._scan.select(pl.len()).collect().item()
        for rows in slices(n_rows, max(body.CELLS_PER_CHUNK // max(len(self.names), 1), 1)):
            frame = self._scan.slice(rows.start, rows.stop - rows.start).collect()
            yield TableChunk(frame, np.arange(rows.start, rows.stop) + 1)

    def level_order(self, name: str) -> list[str] | None:
        """Return the order of a column's levels, which takes pyarrow because Polars drops it."""
        if find_spec("pyarrow"):
            from pyarrow import parquet

            return Cells.from_series(parquet.ParquetFile(self._path).read([name])[0]).order
        columns = {column["field_name"]: column for column in self._metadata.get("columns", ())}
        if (columns.get(name, {}).get("metadata") or {}).get("ordered"):
            warn(f'The order of the levels of "{name}" needs pyarrow.')
        return None
