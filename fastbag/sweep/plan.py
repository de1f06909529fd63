"""Group candidates by the fit that can serve them all."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import Pipeline

from fastbag.estimators.base import Ensemble
from fastbag.estimators.seams import spec_of
from fastbag.model.transforms import TRANSFORMS
from fastbag.sklearn_private import accepts

Params = dict[str, Any]

# Parameters whose stricter values can be read off a fit with a looser one.
_NESTED = ("n_estimators", *(step.parameter for step in TRANSFORMS))
_PLAIN = (str, int, float, np.generic)


class Candidate(NamedTuple):
    """A candidate's place in the grid, and what it takes from its family's fit."""

    position: int
    trees: int
    shape: int  # Its place in `Family.shapes`.
    params: Params  # Its nested parameters under the model's names, as far as the grid sets them.


@dataclass
class Family:
    """Candidates that differ only in nested parameters."""

    estimator: Any
    stage: Hashable  # Equal for families whose earlier pipeline steps are the same.
    candidates: list[Candidate] = field(default_factory=list)
    shapes: list[Params] = field(default_factory=list)  # The distinct changes to a `TreeSpec`.


def split_pipeline(estimator: Any) -> tuple[list[Any], Ensemble, str]:
    """Return the steps before the fastbag model, the model, and the prefix of its parameters."""
    steps: list[Any] = []
    prefix = ""
    while isinstance(estimator, Pipeline):
        steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if not isinstance(estimator, Ensemble):
        raise TypeError(
            "SweepCV needs a fastbag estimator, or a Pipeline that ends in one, "
            f"not {type(estimator).__name__}. GridSearchCV takes any estimator."
        )
    return steps, estimator, prefix


def fit_step(step: Any, X: Any, y: Any) -> Any:
    """Fit a pipeline's step as the pipeline would, and return X after it."""
    return (
        step.fit_transform(X, y) if hasattr(step, "fit_transform") else step.fit(X, y).transform(X)
    )


def configure(estimator: Any, params: Params) -> Any:
    return clone(estimator).set_params(**clone(params, safe=False))


def nested_names(model: Ensemble) -> dict[str, str]:
    """Return what this model calls each parameter that can be read off one of its fits."""
    names = {"n_estimators": "n_estimators"}
    with suppress(ValueError):  # The fit will report it.
        if spec_of(model) is not None:
            owner = "" if model.get_params(deep=False).get("estimator") is None else "estimator__"
            available = model.get_params()
            names |= {name: owner + name for name in _NESTED[1:] if owner + name in available}
    return names


def plan_families(estimator: Any, grid: Sequence[Params]) -> list[Family]:
    """Return the fewest families that hold all candidates, with equal earlier steps adjacent.

    A candidate with an invalid value gets a family of its own, so that it fails alone.
    """
    validity: dict[Hashable, bool] = {}
    layouts: dict[Hashable, tuple[str, dict[str, str], Any]] = {}
    families: dict[Hashable, Family] = {}
    shapes: dict[Hashable, int] = {}
    for position, params in enumerate(grid):
        fixed = {name: v for name, v in params.items() if name.split("__")[-1] not in _NESTED}
        if (key := identity(fixed)) not in layouts:
            _, model, prefix = split_pipeline(configure(estimator, fixed))
            layouts[key] = prefix, nested_names(model), model.n_estimators
        prefix, names, default_trees = layouts[key]

        nested = {}
        for name, own_name in names.items():
            if prefix + own_name in params:
                value = params[prefix + own_name]
                if (check := (name, id(value))) not in validity:
                    validity[check] = accepts(RandomForestRegressor, name, value)
                if validity[check]:
                    nested[name] = value
        own = {names[name]: value for name, value in nested.items()}
        taken = [prefix + name for name in own]
        shared = {name: value for name, value in params.items() if name not in taken}
        if (key := (identity(shared), tuple(own))) not in families:
            earlier = {name: value for name, value in shared.items() if not name.startswith(prefix)}
            families[key] = Family(configure(estimator, shared), identity(earlier))
        family = families[key]

        trees = nested.pop("n_estimators", default_trees)
        shape = shapes.setdefault((key, identity(nested)), len(family.shapes))
        if shape == len(family.shapes):
            family.shapes.append(nested)
        family.candidates.append(Candidate(position, trees, shape, own))
    stages = list(dict.fromkeys(family.stage for family in families.values()))
    ordered = sorted(families.values(), key=lambda family: stages.index(family.stage))
    return [replace(family, stage=stages.index(family.stage)) for family in ordered]


def identity(params: Params) -> Any:
    """Return a key that tells 1 from 1.0, and takes unhashable values by their identity."""
    return tuple(
        (name, type(value), value if isinstance(value, _PLAIN) else id(value))
        for name, value in sorted(params.items())
    )
