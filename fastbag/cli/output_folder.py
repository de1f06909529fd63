"""The folder of a sweep, a study or an explanation, and the manifest that says how it was made."""

import hashlib
import json
import platform
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import polars as pl

from fastbag.cli.options import ARGUMENTS
from fastbag.data.tables.writing import as_csv
from fastbag.files import atomic_write
from fastbag.version import __version__

CHECKPOINT, PARTIAL_RESULTS = "fits", "partial-results.csv"
PLOT_FORMATS = ("png", "pdf", "svg")
_DEFAULT_PARENT = Path("fastbag-results")
_FORMAT = 2
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "polars")

Manifest = dict[str, Any]


class OutputFolder:
    """A folder of one command's results, which later runs on the same data may extend.

    Parameters
    ----------
    manifest_name, tables, plots
        The names of all the files that the command can write. Those of plots have no suffix.
    """

    def __init__(self, manifest_name: str, tables: Sequence[str], plots: Sequence[str]) -> None:
        self._manifest_name = manifest_name
        images = [f"{plot}.{suffix}" for plot in plots for suffix in PLOT_FORMATS]
        self._names = [*tables, *images, PARTIAL_RESULTS]
        self.path = Path()

    def choose(
        self, given: Path | None, default_name: str, is_own: Callable[[Manifest], bool]
    ) -> None:
        """Set `path`, and raise if it holds other results. `is_own` recognises an earlier run's.

        Without a given folder, an earlier run's is taken, whatever its name.
        """
        earlier = (path.parent for path in sorted(_DEFAULT_PARENT.glob(f"*/{self._manifest_name}")))
        own = (folder for folder in earlier if is_own(self._read_manifest(folder)))
        self.path = path = given or next(own, _DEFAULT_PARENT / default_name.replace(" ", "-"))
        if path.is_file():
            raise FileExistsError(f"Cannot make {path}: it is a file. Choose another --out.")
        if (path / self._manifest_name).exists():
            if not is_own(self._read_manifest(path)):
                raise FileExistsError(
                    f"{path} holds results of other data or settings. Choose another --out."
                )
            return
        for name in self._names:
            if (path / name).exists():
                raise FileExistsError(f"{path} already holds a {name}. Choose another --out.")

    def _read_manifest(self, folder: Path) -> Manifest:
        with suppress(ValueError, TypeError):
            return dict(json.loads((folder / self._manifest_name).read_bytes()))
        return {}

    def check_model_path(self, model_path: Path | None, folder: Path | None) -> None:
        """Raise if saving the model would replace the folder, or anything that is written there."""
        if model_path is None or folder is None:
            return
        path, folder = model_path.resolve(), folder.resolve()
        names = ("", self._manifest_name, CHECKPOINT, *self._names)
        # File systems may ignore case.
        reserved = {str(folder / name).casefold() for name in names}
        if str(path).casefold() in reserved or path.is_relative_to(folder / CHECKPOINT):
            raise FileExistsError(
                f"{model_path} is where the sweep keeps its results. Choose another --save."
            )

    def create(self, manifest: Manifest) -> None:
        """Make the folder. An earlier manifest stays for now, as it describes the files there."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Cannot make {self.path}: {error.strerror}. Choose another --out."
            raise OSError(message) from None
        if not (self.path / self._manifest_name).exists():
            self._write_manifest(manifest)

    def remove_all_but(self, files: Collection[Path]) -> None:
        """Remove the files of an earlier run that this one has not replaced."""
        for name in self._read_manifest(self.path).get("files", ()):
            if name in self._names and self.path / name not in files:
                (self.path / name).unlink(missing_ok=True)

    def finish(self, manifest: Manifest, files: Iterable[Path]) -> Path:
        """Record the run that wrote these files, and return the manifest's path."""
        (self.path / PARTIAL_RESULTS).unlink(missing_ok=True)
        return self._write_manifest(manifest | {"files": [file.name for file in files]})

    def _write_manifest(self, manifest: Manifest) -> Path:
        versions = {"fastbag": __version__, "python": platform.python_version()}
        versions |= {name: metadata.version(name) for name in _LIBRARIES}
        head = {"format": _FORMAT, "command": shlex.join(["fastbag", *ARGUMENTS.get()])}
        text = json.dumps(head | manifest | {"versions": versions}, indent=1)
        with atomic_write(self.path / self._manifest_name) as file:
            file.write(text.encode())
        return self.path / self._manifest_name

    def write_records(
        self, name: str, records: Sequence[dict[str, Any]], params: Iterable[str]
    ) -> Path:
        """Write records as a CSV file, with the parameters as text, and return its path."""
        columns: dict[str, Any] = {key: [record[key] for record in records] for key in records[0]}
        for param in columns.keys() & params:
            columns[param] = pl.Series("cells", list(map(str, columns[param])))
        with atomic_write(self.path / name) as file:
            file.write(as_csv(columns))
        return self.path / name


def describe_file(path: Path) -> dict[str, str]:
    """Return a data file's entry in a manifest."""
    with path.open("rb") as file:
        return {"file": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
