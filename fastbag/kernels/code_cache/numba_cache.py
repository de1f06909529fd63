"""Plug the code cache into Numba.

A missing, damaged or unwritable file or folder is never an error. The kernel is then compiled.
"""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from llvmlite.binding import parse_assembly
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from fastbag.kernels.code_cache.folders import CodeCache, installed_caches, writable_cache


class KernelCache(NullCache):
    """The cache of one kernel. Unlike Numba's, it loads code without initialising the compiler."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the compiled kernel for a signature, or None to make Numba compile it."""
        for cache in _usable_caches():
            with suppress(Exception):
                return CompileResult._rebuild(target_context, *cache.load(self.name, sig))
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store a compiled kernel, unless it holds addresses that only this process can use."""
        with suppress(Exception):
            if not cres.library.has_dynamic_globals:
                writable_cache().save(self.name, sig, _without_bitcode(*cres._reduce()))


def _without_bitcode(library: Any, function: Any, *others: Any) -> tuple[Any, ...]:
    """Return a serialised compilation result with its LLVM bitcode replaced by a stub.

    Bitcode takes most of the loading time. It is needed only to link a function into a compiled
    caller, and a kernel has none. Numba also looks up the entry point's name in the bitcode, so the
    stub defines that name.
    """
    name, kind, (machine_code, _) = library
    stub = parse_assembly(f'@"{function.llvm_cpython_wrapper_name}" = global i8 0')
    return (name, kind, (machine_code, stub.as_bitcode())), function, *others


def _usable_caches() -> Iterator[CodeCache]:
    yield from (cache for cache in installed_caches() if not cache.unmet_requirements())
    with suppress(RuntimeError, OSError):  # No folder is writable.
        yield writable_cache()


@functools.cache
def _announce_compiling() -> None:
    """Log once that kernels are being compiled, and why if no installed cache is usable."""
    unmet = [cache.unmet_requirements() for cache in installed_caches()]
    cause = f" (the installed ones need {unmet[-1]})" if unmet and all(unmet) else ""
    message = f"fastbag is compiling its kernels for this machine{cause}..."
    logging.getLogger("fastbag").warning(message)
