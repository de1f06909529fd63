"""Find a kernel's machine code on disk. Whatever is wrong with a file or a folder, it compiles."""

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
    """Unlike Numba's cache, it loads code without first setting up the compiler."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for shelf in _usable_shelves():
            with suppress(Exception):
                return CompileResult._rebuild(target_context, *shelf.load(self.name, sig))
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(Exception):
            if not cres.library.has_dynamic_globals:  # Addresses, which hold in this process only.
                writable_cache().save(self.name, sig, _without_bitcode(*cres._reduce()))


def _without_bitcode(library: Any, function: Any, *others: Any) -> tuple[Any, ...]:
    """Bitcode takes most of the time to load, and is for linking into a caller. A kernel has none.

    Numba also looks up the entry point's name there, so that much stays.
    """
    name, kind, (machine_code, _) = library
    names = parse_assembly(f'@"{function.llvm_cpython_wrapper_name}" = global i8 0')
    return (name, kind, (machine_code, names.as_bitcode())), function, *others


def _usable_shelves() -> Iterator[CodeCache]:
    yield from (shelf for shelf in installed_caches() if not shelf.needs())
    with suppress(RuntimeError, OSError):  # No folder is writable.
        yield writable_cache()


@functools.cache
def _announce_compiling() -> None:
    needs = [shelf.needs() for shelf in installed_caches()]
    cause = f" (the installed ones need {needs[-1]})" if needs and all(needs) else ""
    logging.getLogger("fastbag").warning(
        f"fastbag is compiling its kernels for this machine{cause}..."
    )
