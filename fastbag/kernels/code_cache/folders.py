"""Folders of machine code: those built at install, and the one for what compiles later."""

import functools
import hashlib
import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding
import numba
from numba.core.caching import CompileResultCacheImpl
from numba.core.serialize import dumps

from fastbag.files import replacing
from fastbag.kernels.code_cache.cpu_targets import CpuTarget, host_target

_KERNELS = Path(__file__).parent.parent
BUILT = _KERNELS / "built"  # Only a wheel has it, with a folder for each target.
_LABEL = "target.json"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _toolchain() -> str:
    python = sys.implementation.cache_tag + getattr(sys, "abiflags", "")
    versions = f"numba {numba.__version__}, llvmlite {llvmlite.__version__}, {python}"
    checks = ", with bounds checks" * bool(numba.config.BOUNDSCHECK)
    # The rest of the target triple, a vendor and the system's version, does not affect the code.
    triple = llvmlite.binding.get_triple_parts(llvmlite.binding.get_process_triple())
    return f"{versions}, {triple.Arch}-{triple.OS}-{triple.Env}{checks}"


@functools.cache
def _sources_digest() -> str:
    """It covers all kernel sources, where Numba watches only the file that defines a function."""
    sources = sorted(_KERNELS.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class CodeCache(NamedTuple):
    """One checked file for each kernel and signature, named after all that decides its code.

    Numba's own files are numbered through an index, so two processes can take the same number.
    They also have no checksum, and damaged machine code would be run.
    """

    folder: Path
    target: CpuTarget
    toolchain: str

    def path(self, kernel: str, signature: Any) -> Path:
        key = repr((_sources_digest(), _toolchain(), self.target, signature))
        return self.folder / f"{kernel}.{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def save(self, kernel: str, signature: Any, compiled: Any) -> None:
        path, contents = self.path(kernel, signature), dumps(compiled)
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_checksum(path, contents) + contents)

    def load(self, kernel: str, signature: Any) -> Any:
        stored = (path := self.path(kernel, signature)).read_bytes()
        checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, contents):
            raise ValueError(f"{path} is damaged.")
        return pickle.loads(contents)

    def needs(self) -> str:
        """Return what this process lacks to use the code, if anything."""
        if self.toolchain != _toolchain():
            return self.toolchain
        return ", ".join(host_target().lacks(self.target))


def _checksum(path: Path, contents: bytes) -> bytes:
    """With the name in it, a whole file in another's place fails too."""
    return hashlib.sha256(path.name.encode() + contents).digest()


def write_label(folder: Path, target: CpuTarget) -> None:
    (folder / _LABEL).write_text(json.dumps([*target, _toolchain()]), "utf-8")


@functools.cache
def installed_caches() -> list[CodeCache]:
    """Return those of the install, beginning with the one that uses the most features."""
    shelves = []
    for label in sorted(BUILT.glob(f"*/{_LABEL}")):
        with suppress(OSError, ValueError, TypeError):
            cpu, features, toolchain = map(str, json.loads(label.read_bytes()))
            shelves.append(CodeCache(label.parent, CpuTarget(cpu, features), toolchain))
    return sorted(shelves, key=lambda shelf: -len(shelf.target.enabled()))


@functools.cache
def writable_cache() -> CodeCache:
    """Return the one in the first of Numba's cache folders that is writable, or raise."""
    folder = CompileResultCacheImpl(write_label).locator.get_cache_path()
    return CodeCache(Path(folder), host_target(), _toolchain())
