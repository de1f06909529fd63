"""The folders that hold cached machine code.

A wheel contains a folder for each CPU target that it was built for, with a label file that names
the target and the toolchain. Kernels that are compiled at run time go to a writable folder.
"""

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

from fastbag.files import atomic_write
from fastbag.kernels.code_cache.cpu_targets import CpuTarget, host_target

_KERNELS = Path(__file__).parent.parent
BUILT = _KERNELS / "built"  # It exists only in a wheel.
_LABEL = "target.json"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _toolchain() -> str:
    """Describe the compiler, the interpreter and the platform, which cached code must match.

    The vendor and the system's version in the target triple are left out. They do not affect code.
    """
    python = sys.implementation.cache_tag + getattr(sys, "abiflags", "")
    versions = f"numba {numba.__version__}, llvmlite {llvmlite.__version__}, {python}"
    checks = ", with bounds checks" if numba.config.BOUNDSCHECK else ""
    triple = llvmlite.binding.get_triple_parts(llvmlite.binding.get_process_triple())
    return f"{versions}, {triple.Arch}-{triple.OS}-{triple.Env}{checks}"


@functools.cache
def _sources_digest() -> str:
    """Return a hash of the source of all kernels.

    Numba's cache watches only the file that defines a kernel, and so misses changes to its callees.
    """
    sources = sorted(_KERNELS.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class CodeCache(NamedTuple):
    """A folder with one file of machine code for each kernel and signature.

    A file's name includes a hash of all that determines its code, and its contents begin with a
    checksum. Numba's own cache has neither. It numbers its files through an index, so two processes
    can take the same number, and it would run damaged machine code.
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
        with atomic_write(path) as file:
            file.write(_checksum(path, contents) + contents)

    def load(self, kernel: str, signature: Any) -> Any:
        """Return what `save` stored. Raise if the file is missing or damaged."""
        path = self.path(kernel, signature)
        stored = path.read_bytes()
        checksum, contents = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, contents):
            raise ValueError(f"{path} is damaged.")
        return pickle.loads(contents)

    def unmet_requirements(self) -> str:
        """Return the toolchain or CPU features that this process lacks to run the code, or ""."""
        if self.toolchain != _toolchain():
            return self.toolchain
        return ", ".join(host_target().lacks(self.target))


def _checksum(path: Path, contents: bytes) -> bytes:
    """Hash a file's name with its contents, so that an intact file under a wrong name fails too."""
    return hashlib.sha256(path.name.encode() + contents).digest()


def write_label(folder: Path, target: CpuTarget) -> None:
    """Record the target and the toolchain that the code in a folder was compiled with."""
    (folder / _LABEL).write_text(json.dumps([*target, _toolchain()]), "utf-8")


@functools.cache
def installed_caches() -> list[CodeCache]:
    """Return the caches that came with the wheel, from the most CPU features to the fewest."""
    caches = []
    for label in sorted(BUILT.glob(f"*/{_LABEL}")):
        with suppress(OSError, ValueError, TypeError):
            cpu, features, toolchain = map(str, json.loads(label.read_bytes()))
            caches.append(CodeCache(label.parent, CpuTarget(cpu, features), toolchain))
    return sorted(caches, key=lambda cache: -len(cache.target.enabled()))


@functools.cache
def writable_cache() -> CodeCache:
    """Return the cache in the first of Numba's cache folders that is writable, or raise.

    Numba chooses that folder from the source file of a function. Any function here would serve.
    """
    folder = CompileResultCacheImpl(write_label).locator.get_cache_path()
    return CodeCache(Path(folder), host_target(), _toolchain())
