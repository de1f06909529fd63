"""Stand-ins for the internal classes that pickles of release 0.1.0 name.

They only hold what was stored. `compat/pickles.py` turns that into a model.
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
    """A dataclass."""


class Fields(tuple[Any, ...]):
    """A named tuple."""

    def __new__(cls, *fields: Any) -> "Fields":
        return super().__new__(cls, fields)


class Forest:
    from_arrays = dict


class Fitted:
    @property
    def tree(self) -> "Fitted":
        """`estimators_` was stored as a method of this name, and is rebuilt from its owner."""
        return self


Bags = Column = Committee = History = Outputs = QuantileIndex = Schema = Record
Residents = Stratum = Fields


def __getattr__(name: str) -> Any:
    if name != "Importance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("fastbag").Importance


def register() -> None:
    sys.modules.update({f"fastbag.{name}": sys.modules[__name__] for name in _MODULES})
