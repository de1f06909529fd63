"""Named arrays and a JSON description in one safetensors file, with a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fastbag.files import replacing
from fastbag.kernels.layout import Array

VERSION = 1


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.name}{list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_container(path: Path, description: Any, arrays: dict[str, Array]) -> None:
    text = json.dumps(description)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {"fastbag": str(VERSION), "model": text, "sha256": _checksum(text, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read_container(path: Path) -> tuple[Any, dict[str, Array]]:
    """Return what was written. safetensors checks every size against the file's before reading."""
    if not path.is_file():
        raise FileNotFoundError(f'There is no file "{path}".')
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("fastbag", "")
            names = file.keys() if version == str(VERSION) else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a fastbag model, or is damaged: {error}") from None
    if not version.isdecimal():
        raise ValueError(f"{path} is not a fastbag model.")
    if version != str(VERSION):
        raise ValueError(
            f"{path} has format version {version}, but this fastbag reads {VERSION}. Upgrade it."
        )
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), arrays):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return metadata["model"], arrays
