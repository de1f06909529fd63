"""The container of a model file: a safetensors file with a format version and a checksum.

Its tensors are the model's arrays, and its metadata holds the model's description as JSON.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fastbag.files import atomic_write
from fastbag.kernels.layout import Array

VERSION = 6
# The stored keys of a `Column`, in the order of its fields. A key is left out if it has this value.
COLUMN_DEFAULTS = {
    "kind": "number",
    "offset": 0,
    "levels": (),
    "ordered": False,
    "style": "",
    "pattern": "",
    "literal": False,
    "zone": "",
    "level_kind": "",
    "largest_percentage": 0.0,
}


class ModelContents(NamedTuple):
    """A model as plain values and arrays, which is what both a model file and a pickle store.

    It refers to no fastbag class, so it can be read after those change. Pickles store the names
    of these three fields, which must therefore stay as they are.
    """

    format: int
    description: dict[str, Any]
    arrays: dict[str, Array]


def check_version(version: int, source: object) -> None:
    """Raise a `ValueError` that names `source` unless this release reads the format version."""
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"{source} has format version {version}, but this fastbag reads up to {VERSION}. "
            "Upgrade it."
        )


@contextmanager
def reporting_damage(source: object) -> Iterator[None]:
    """Turn any error that invalid stored values cause into a `ValueError` that names `source`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        raise ValueError(f"{source} is damaged: {e}") from None


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    """Return the SHA-256 of the description, and of each array's name, dtype, shape and bytes."""
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.name}{list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_container(path: Path, contents: ModelContents) -> None:
    """Write a model file atomically, so that a failure leaves any earlier file as it was."""
    text = json.dumps(contents.description)
    arrays = {name: np.ascontiguousarray(array) for name, array in contents.arrays.items()}
    metadata = {"fastbag": str(contents.format), "model": text, "sha256": _checksum(text, arrays)}
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read_container(path: Path) -> ModelContents:
    """Return the contents of a model file, after checking its version and its checksum.

    safetensors checks each array's size against the size of the file before it reads the array.
    """
    if not path.is_file():
        raise FileNotFoundError(f'There is no file "{path}".')
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if not metadata.get("fastbag", "").isdecimal():
                raise ValueError(f"{path} is not a fastbag model.")
            version = int(metadata["fastbag"])
            check_version(version, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a fastbag model, or is damaged: {error}") from None
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    with reporting_damage(path):
        return ModelContents(version, json.loads(metadata["model"]), arrays)
