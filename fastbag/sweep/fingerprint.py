"""A digest of data and settings that is the same in every process, and differs if they do."""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastbag.data.columns.cells import Cells

# These change how a fit runs, never what it finds.
_IGNORED = ("n_jobs", "verbose")


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, frozenset()):
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.hexdigest()[:32]


def _parts(value: Any, parents: frozenset[int]) -> Iterator[bytes | memoryview]:
    """Describe a value. A pickle would not do: it names a function without saying what it does."""
    value = nw.from_native(value, allow_series=True, pass_through=True)
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value.item() if isinstance(value, np.generic) else value).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        plain = value.dtype != object
        yield value.ravel().view(np.uint8).data if plain else repr(value.tolist()).encode()
    elif isinstance(value, type | types.ModuleType):
        yield value.__name__.encode()
    elif id(value) not in parents:
        contents = _contents(value)
        if contents is None:
            yield joblib.hash(value).encode()
            return
        yield f"{len(contents)} parts".encode()
        for item in contents:
            yield from _parts(item, parents | {id(value)})


def _contents(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, nw.DataFrame):
        return [value.columns, *value.iter_columns()]
    if isinstance(value, nw.Series):
        return list(Cells.of_series(value))
    if sparse.issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.indptr, rows.indices, rows.data]
    if hasattr(value, "get_params"):
        return [type(value), _changed_params(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        if value.__module__ and value.__module__.split(".")[0] in ("sklearn", "numpy", "scipy"):
            return [value.__module__, value.__qualname__]
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        used = {
            name: value.__globals__[name] for name in code.co_names if name in value.__globals__
        }
        return [code, value.__defaults__, value.__kwdefaults__, cells, used]
    if callable(value) and getattr(value, "__dict__", None):
        call = type(value).__call__
        return [type(value), vars(value), call if isinstance(call, types.FunctionType) else None]
    return None


def _changed_params(estimator: Any) -> dict[str, Any]:
    """Leave out defaults, so that stored results outlive the addition of a parameter."""
    defaults = inspect.signature(type(estimator)).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _IGNORED
        and (name not in defaults or repr(value) != repr(defaults[name].default))
    }
