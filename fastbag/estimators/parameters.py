"""The values that each parameter accepts. The rules and the messages follow scikit-learn's."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer_names

from fastbag.data.categorical import FROM_DTYPE
from fastbag.evaluation import thresholds
from fastbag.model.criteria import CRITERIA, is_criterion


class InvalidParameterError(ValueError, TypeError):
    """A parameter has a wrong type or value. As in scikit-learn, either base class catches it."""


class Constraint(NamedTuple):
    """One kind of value that a parameter accepts."""

    description: str
    accepts: Callable[[Any], Any]


Constraints = Mapping[str, list[Constraint]]  # A value must meet one of its parameter's.


def _number(description: str, kind: type, in_range: Callable[[Any], Any]) -> Constraint:
    return Constraint(description, lambda value: isinstance(value, kind) and in_range(value))


def integer(low: int) -> Constraint:
    return _number(f"an int in the range [{low}, inf)", Integral, lambda value: value >= low)


def _real(interval: str, in_range: Callable[[Any], bool], kind: type = float) -> Constraint:
    """Pass `Real` as the kind where an int does not mean something else, such as a count."""
    return _number(f"a float in the range {interval}", kind, in_range)


def one_of(*options: str) -> Constraint:
    quoted = ", ".join(map(repr, options))
    return Constraint(f"a str among {{{quoted}}}", lambda v: isinstance(v, str) and v in options)


def instance(description: str, *types: Any) -> Constraint:
    return Constraint(description, lambda value: isinstance(value, types))


def with_methods(*names: str) -> Constraint:
    description = f"an object implementing {' and '.join(map(repr, names))}"
    return Constraint(description, lambda v: all(callable(getattr(v, n, None)) for n in names))


NONE = instance("None", type(None))
BOOLEAN = instance("an instance of 'bool'", bool, np.bool_)
CALLABLE = Constraint("a callable", callable)
SCORER_NAME = Constraint(
    "a name from sklearn.metrics.get_scorer_names()",
    lambda value: isinstance(value, str) and value in get_scorer_names(),
)
FRACTION = _real("(0.0, 1.0]", lambda value: 0 < value <= 1)
SHARE = _real("(0.0, 1.0]", lambda value: 0 < value <= 1, Real)
_ITERABLE = Constraint("an iterable", lambda v: isinstance(v, Iterable) and not isinstance(v, str))
SPLITS = [integer(2), with_methods("split", "get_n_splits"), _ITERABLE, NONE]
_NON_NEGATIVE = _real("[0.0, inf)", lambda value: 0 <= value < math.inf, Real)
_SEED = _number("an int in the range [0, 4294967295]", Integral, lambda v: 0 <= int(v) < 2**32)
ARRAY = Constraint(
    "an array-like",
    lambda v: not np.isscalar(v) and (hasattr(v, "__len__") or hasattr(v, "__array__")),
)
_THRESHOLD_SCORER = one_of(*thresholds.SCORERS)._replace(
    description="the name of a scorer of labels, such as 'f1' or 'balanced_accuracy'"
)
_CRITERION_OBJECT = Constraint(
    "a scikit-learn Criterion", lambda v: "Criterion" in [cls.__name__ for cls in type(v).__mro__]
)

# These mean the same in every estimator and tree that has them.
SHARED: Constraints = {
    "n_estimators": [integer(1)],
    "n_rounds": [integer(1)],
    "splitter": [one_of("best", "random")],
    "max_depth": [integer(1), NONE],
    "min_samples_split": [integer(2), FRACTION],
    "min_samples_leaf": [integer(1), _real("(0.0, 1.0)", lambda value: 0 < value < 1)],
    "min_weight_fraction_leaf": [_real("[0.0, 0.5]", lambda v: 0 <= v <= 0.5, Real)],
    "max_features": [integer(1), FRACTION, one_of("sqrt", "log2"), NONE],
    "max_leaf_nodes": [integer(2), NONE],
    "min_impurity_decrease": [_NON_NEGATIVE],
    "ccp_alpha": [_NON_NEGATIVE],
    "shrinkage": [_NON_NEGATIVE],
    "monotonic_cst": [ARRAY, instance("a dict", Mapping), NONE],
    "categorical_features": [ARRAY, one_of(FROM_DTYPE), NONE],
    "threshold": [_real("[0.0, 1.0]", lambda v: 0 <= v <= 1, Real), _THRESHOLD_SCORER, NONE],
    "max_samples": [NONE, _real("(0.0, inf)", lambda value: 0 < value < math.inf), integer(1)],
    "bootstrap": [BOOLEAN],
    "bootstrap_features": [BOOLEAN],
    "stratify": [BOOLEAN, one_of("balanced")],
    "oob_score": [BOOLEAN, CALLABLE, SCORER_NAME],
    "quantiles": [BOOLEAN],
    "warm_start": [BOOLEAN],
    "n_jobs": [instance("an instance of 'int'", Integral), NONE],
    "random_state": [_SEED, instance("a numpy.random.RandomState", np.random.RandomState), NONE],
    "verbose": [integer(0), BOOLEAN],
}


def tree_constraints(
    classifies: bool, class_weight_presets: Iterable[str] = ("balanced",)
) -> Constraints:
    """Return the constraints on the parameters of a tree that depend on its task."""
    criteria = [name for name in CRITERIA if is_criterion(name, classifies)]
    weights = [one_of(*class_weight_presets), instance("a dict or a list", dict, list), NONE]
    return {"criterion": [one_of(*criteria), _CRITERION_OBJECT], "class_weight": weights}


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Set each of a constructor's `locals()` as an attribute, unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


def is_valid(name: str, value: Any) -> bool:
    """Return whether one of the shared parameters accepts a value."""
    return any(constraint.accepts(value) for constraint in SHARED[name])


def check_parameters(estimator: Any, constraints: Constraints) -> None:
    """Raise unless each parameter meets these constraints, or where it has none the shared ones."""
    for name, value in estimator.get_params(deep=False).items():
        if allowed := constraints.get(name) or SHARED.get(name):
            check_parameter(type(estimator).__name__, name, value, allowed)


def check_parameter(owner: str, name: str, value: Any, allowed: list[Constraint]) -> None:
    """Raise unless a value meets one of these constraints."""
    if not any(constraint.accepts(value) for constraint in allowed):
        *others, last = (constraint.description for constraint in allowed)
        expected = f"{', '.join(others)} or {last}" if others else last
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner} must be {expected}. Got {value!r} instead."
        )
