"""The decorators that compile kernels with Numba.

`kernel` is for functions that Python calls. `inline` and `subroutine` are for functions that only
compiled code calls. `with_methods` lets compiled code call the methods of a named tuple.

All of them use the same flags. `fastmath` is off, because it removes checks for NaN and reorders
sums. Numba's runtime (`_nrt`) is off too. Kernels therefore cannot allocate, but passing an array
does not cost an atomic update of its reference count.
"""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic, models, overload_method, register_model, typeof_impl

from fastbag.kernels.code_cache.numba_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM IR that is optimised and turned into machine code only as part of a kernel.

    By default Numba does both again at every level of calls, which doubles the compilation time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """A stub. Numba uses it to write into the machine code, and this library has none."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _LinkOnlyCompiler(Compiler):
    """Numba's compiler, with a `_LinkOnlyLibrary` as its output."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


_FLAGS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_LINK_ONLY_FLAGS = {**_FLAGS, "no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler}


def kernel(function: Function) -> Function:
    """Make a function that Python calls. It is compiled on first use, unless it is cached."""
    if numba.config.DISABLE_JIT:
        return cast(Function, _raise_jit_disabled)
    dispatcher: Any = numba.njit(**_FLAGS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def _raise_jit_disabled(*arguments: Any) -> None:
    raise ValueError(
        "NUMBA_DISABLE_JIT is set, but fastbag's kernels use vector instructions and run only when "
        "they are compiled. Unset it."
    )


class _LazyDispatcher:
    """A function whose Numba dispatcher is created only when one of its callers is compiled.

    Most processes load all their kernels from the cache, and so never pay for creating it.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.py_func, self._options = function, options

    @functools.cached_property
    def _dispatcher(self) -> Any:
        return numba.njit(**_LINK_ONLY_FLAGS, **self._options)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


def inline(function: Function) -> Function:
    """Make a function that only compiled code calls, and that is always inlined."""
    return cast(Function, _LazyDispatcher(function, forceinline=True))


def subroutine(function: Function) -> Function:
    """Make a function that only compiled code calls, and that runs too long to need inlining."""
    return cast(Function, _LazyDispatcher(function))


class _TupleWithMethods(numba.types.NamedTuple):
    """The Numba type on which methods are registered, so that no other named tuple gets them."""


register_model(_TupleWithMethods)(models.TupleModel)


@intrinsic  # type: ignore[untyped-decorator]
def tuple_like(typing_context: Any, template: Any, fields: Any) -> Any:
    """`tuple_like(template, fields)` returns the fields as a tuple of the template's type.

    Compiled code needs this to construct a `with_methods` tuple. Calling the class there would give
    an ordinary named tuple, without the methods.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[1]  # A named tuple has the same memory layout as a plain one.

    return (template(template, fields), emit) if tuple(fields) == tuple(template) else None


@functools.cache
def _register_method(name: str, n_arguments: int) -> None:
    """Tell Numba to look up a method of this name on the Python class of each tuple."""

    def find_method(tuple_type: Any, *arguments: Any) -> Any:
        return getattr(tuple_type.instance_class, name, None)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(f"argument_{index}", kind) for index in range(n_arguments)]
    find_method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    options = {"forceinline": True, **_LINK_ONLY_FLAGS}
    overload_method(_TupleWithMethods, name, jit_options=options, strict=False)(find_method)


def with_methods(named_tuple: Class) -> Class:
    """Let kernels call the public methods of a named tuple that Python passes to them.

    Dispatch is static: the tuple's type selects the method at compile time, and it is inlined. A
    kernel is therefore compiled once for each type that it receives, with no code for the others.
    """

    @typeof_impl.register(named_tuple)  # type: ignore[untyped-decorator]
    def type_of(value: Any, context: Any) -> Any:
        return _TupleWithMethods([typeof_impl(field, context) for field in value], named_tuple)

    for name, attribute in vars(named_tuple).items():
        if inspect.isfunction(attribute) and not name.startswith("_"):
            _register_method(name, attribute.__code__.co_argcount)
    return named_tuple
