"""Named arrays and a JSON description in one safetensors file, with a version and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from fastbag.files import replacing
from fastbag.kernels.layout import Array

VERSION = 6


class ModelContents(NamedTuple):
    """A model with no class of ours in it: what a model file and a pickle both hold."""

    format: int
    description: dict[str, Any]
    arrays: dict[str, Array]


def check_version(version: int, source: object) -> None:
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"{source} has format version {version}, but this fastbag reads up to {VERSION}. "
            "Upgrade it."
        )


@contextmanager
def reporting_damage(source: object) -> Iterator[None]:
    """Report whatever goes wrong in reading stored values as damage to their source."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        raise ValueError(f"{source} is damaged: {e}") from None


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.name}{list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_container(path: Path, contents: ModelContents) -> None:
    text = json.dumps(contents.description)
    arrays = {name: np.ascontiguousarray(array) for name, array in contents.arrays.items()}
    metadata = {"fastbag": str(contents.format), "model": text, "sha256": _checksum(text, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read_container(path: Path) -> ModelContents:
    """Return what was written. safetensors checks every size against the file's before reading."""
    if not path.is_file():
        raise FileNotFoundError(f'There is no file "{path}".')
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if not metadata.get("fastbag", "").isdecimal():
                raise ValueError(f"{path} is not a fastbag model.")
            check_version(version := int(metadata["fastbag"]), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a fastbag model, or is damaged: {error}") from None
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    with reporting_damage(path):
        return ModelContents(version, json.loads(metadata["model"]), arrays)
