"""Stand-ins for the internal classes that pickles of release 0.1.0 name.

`register` makes this module answer to the old module names, so that `pickle` finds the classes
here. They only hold the stored attributes, which `pickles.py` then converts. Their names are those
in the pickles, and must not change.
"""

import sys
from importlib import import_module
from typing import Any

_MODULES = (
    *(f"engine.{name}" for name in ("bags", "forest", "importance", "quantiles")),
    *(f"estimators.{name}" for name in ("column", "committee", "fitted", "schema", "targets")),
    "kernels.quantiles",
)


class Record:
    """Stands in for any dataclass."""


class Fields(tuple[Any, ...]):
    """Stands in for any named tuple."""

    def __new__(cls, *fields: Any) -> "Fields":
        return super().__new__(cls, fields)


class _Forest:
    """A forest was pickled as a call of `from_arrays`, which here just returns the arrays."""

    from_arrays = dict


class Fitted:
    """The fitted state of an estimator."""

    @property
    def tree(self) -> "Fitted":
        """`estimators_` was stored as a method of this name, and is rebuilt from its owner."""
        return self


Bags = Column = Committee = History = Outputs = QuantileIndex = Schema = Record
Residents = Stratum = Fields
Forest = _Forest


def __getattr__(name: str) -> Any:
    """`Importance` is still the same class. It is imported only if a pickle asks for it."""
    if name != "Importance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("fastbag").Importance


def register() -> None:
    """Make the modules of release 0.1.0 importable, as aliases of this one."""
    sys.modules.update({f"fastbag.{name}": sys.modules[__name__] for name in _MODULES})
