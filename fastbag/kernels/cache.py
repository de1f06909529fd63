"""Keep compiled kernels on disk. Whatever is wrong with a file or a folder, a kernel compiles."""

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from fastbag.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _DiskCache(function)
    except (RuntimeError, OSError):  # No folder is writable.
        return _NoCache()


@functools.cache
def _toolchain_digest() -> str:
    """It covers all kernel sources, where Numba watches only the file that defines a function."""
    settings = numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("fastbag").warning("fastbag is compiling its kernels for this machine...")


class _Files:
    """One checked file for each signature and CPU, named after those.

    Numba's own files are numbered through an index, so two processes can take the same number.
    They also have no checksum, and damaged machine code would be run.
    """

    def __init__(self, folder: str, kernel: str) -> None:
        self._folder, self._kernel = Path(folder), kernel

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(f"{_toolchain_digest()}{key!r}".encode()).hexdigest()
        return self._folder / f"{self._kernel}.{digest[:32]}.nbc"

    def save(self, key: Any, compiled: Any) -> None:
        path, contents = self._path(key), dumps(compiled)
        with replacing(path) as file:
            file.write(_checksum(path, contents) + contents)

    def load(self, key: Any) -> Any:
        stored = (path := self._path(key)).read_bytes()
        checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(contents) if checksum == _checksum(path, contents) else None


def _checksum(path: Path, contents: bytes) -> bytes:
    """With the name in it, a whole file in another's place fails too."""
    return hashlib.sha256(path.name.encode() + contents).digest()


class _DiskCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self._cache_path, self._impl.filename_base)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):
            if (compiled := super().load_overload(sig, target_context)) is not None:
                return compiled
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling()
