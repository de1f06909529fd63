"""Compiler flags, for every kernel."""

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

# No fastmath: it removes NaN checks and reorders sums. Without Numba's runtime (`_nrt`),
# passing an array costs no atomic reference count.
_FLAGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _UnbuiltLibrary(JITCodeLibrary):
    """IR that is only ever linked into a kernel, and is optimised and built there.

    Numba would do both again at every level of calls, which doubles the time to compile.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba writes through this into the machine code, and here there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _InnerCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _UnbuiltLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


_INNER_FLAGS = {**_FLAGS, "no_cpython_wrapper": True, "pipeline_class": _InnerCompiler}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: on first use, unless its code is found on disk."""
    if numba.config.DISABLE_JIT:
        return cast(Function, _refuse_to_interpret)
    dispatcher: Any = numba.njit(**_FLAGS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def _refuse_to_interpret(*arguments: Any) -> None:
    raise ValueError(
        "NUMBA_DISABLE_JIT is set, but fastbag's kernels use vector instructions and run only when "
        "they are compiled. Unset it."
    )


class _Inner:
    """A function that Numba meets only when it compiles a caller. Most processes never do."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.py_func, self._options = function, options

    @functools.cached_property
    def _dispatcher(self) -> Any:
        return numba.njit(**_INNER_FLAGS, **self._options)(self.py_func)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into the body of its caller."""
    return cast(Function, _Inner(function, forceinline=True))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that works long enough to pay for a call."""
    return cast(Function, _Inner(function))


class _TupleWithMethods(numba.types.NamedTuple):
    """Methods are registered on this type of our own, so others' named tuples never get them."""


register_model(_TupleWithMethods)(models.TupleModel)


@intrinsic  # type: ignore[untyped-decorator]
def rebuilt(typing_context: Any, like: Any, fields: Any) -> Any:
    """`rebuilt(like, fields)`: a tuple with the methods of `like`, which its class would lack."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[1]  # A named tuple is laid out as a plain one.

    return (like(like, fields), emit) if tuple(fields) == tuple(like) else None


@functools.cache
def _allow_method(name: str, n_arguments: int) -> None:
    def find(record: Any, *arguments: Any) -> Any:
        return getattr(record.instance_class, name, None)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(f"argument_{place}", kind) for place in range(n_arguments)]
    find.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    options = {"forceinline": True, **_INNER_FLAGS}
    overload_method(_TupleWithMethods, name, jit_options=options, strict=False)(find)


def with_methods(named_tuple: Class) -> Class:
    """Let kernels call the methods of a named tuple that Python passes to them.

    The tuple's type picks the method while compiling. So a kernel is built once for each type
    that it is given, and holds no code for the others.
    """

    @typeof_impl.register(named_tuple)  # type: ignore[untyped-decorator]
    def type_of(value: Any, context: Any) -> Any:
        return _TupleWithMethods([typeof_impl(field, context) for field in value], named_tuple)

    for name, member in vars(named_tuple).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _allow_method(name, member.__code__.co_argcount)
    return named_tuple
