"""Group candidates by the fit that can serve them all."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn import clone
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import validate_parameter_constraints

from fastbag.engine.growing import NO_DEPTH_LIMIT
from fastbag.estimators.base import Model
from fastbag.estimators.forests import RandomForestRegressor
from fastbag.estimators.rules import is_compilable

Params = dict[str, Any]

# Parameters whose stricter values can be read off a fit with a looser one.
_NESTED = ("n_estimators", "max_depth", "min_samples_split")
_PLAIN = (str, int, float, np.generic)


class Candidate(NamedTuple):
    """A candidate's place in the grid, and what it cuts from its family's fit."""

    position: int
    trees: int
    depth: int
    min_split: float
    params: Params  # The same three under the model's names, as far as the grid sets them.


@dataclass
class Family:
    """Candidates that differ only in nested parameters."""

    estimator: Any
    stage: Hashable  # Equal for families whose earlier pipeline steps are the same.
    candidates: list[Candidate] = field(default_factory=list)


def split_pipeline(estimator: Any) -> tuple[list[Any], Model, str]:
    """Return the steps before the fastbag model, the model, and the prefix of its parameters."""
    steps: list[Any] = []
    prefix = ""
    while isinstance(estimator, Pipeline):
        steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if not isinstance(estimator, Model):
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


def nested_names(model: Model) -> dict[str, str]:
    """Return what this model calls each parameter that can be read off one of its fits."""
    names = {"n_estimators": "n_estimators"}
    try:
        tree = model._template()
    except ValueError:  # The fit will report it.
        return names
    if is_compilable(tree, model._classifies) and not (tree.max_leaf_nodes or tree.ccp_alpha):
        owner = "estimator__" if model.get_params(deep=False).get("estimator") is not None else ""
        available = model.get_params()
        names |= {name: owner + name for name in _NESTED[1:] if owner + name in available}
    return names


def plan_families(estimator: Any, grid: Sequence[Params]) -> list[Family]:
    """Return the fewest families that hold all candidates, with equal earlier steps adjacent.

    A candidate with an invalid value gets a family of its own, so that it fails alone.
    """
    validity: dict[Hashable, bool] = {}
    layouts: dict[Hashable, tuple[str, dict[str, str], Params]] = {}
    families: dict[Hashable, Family] = {}
    for position, params in enumerate(grid):
        fixed = {name: v for name, v in params.items() if name.split("__")[-1] not in _NESTED}
        if (key := _identity(fixed)) not in layouts:
            _, model, prefix = split_pipeline(configure(estimator, fixed))
            layouts[key] = prefix, nested_names(model), model.get_params()
        prefix, names, defaults = layouts[key]

        own = {}
        for nested, name in names.items():
            if prefix + name in params:
                value = params[prefix + name]
                if (check := (nested, id(value))) not in validity:
                    validity[check] = _is_valid(nested, value)
                if validity[check]:
                    own[name] = value
        taken = [prefix + name for name in own]
        shared = {name: value for name, value in params.items() if name not in taken}
        if (key := (_identity(shared), tuple(own))) not in families:
            earlier = {name: value for name, value in shared.items() if not name.startswith(prefix)}
            families[key] = Family(configure(estimator, shared), _identity(earlier))

        values: Params = {
            nested: own.get(name, params.get(prefix + name, defaults[name]))
            for nested, name in names.items()
        }
        depth, min_split = values.get("max_depth"), values.get("min_samples_split", 2)
        candidate = Candidate(
            position, values["n_estimators"], depth or NO_DEPTH_LIMIT, min_split, own
        )
        families[key].candidates.append(candidate)
    stages = list(dict.fromkeys(family.stage for family in families.values()))
    ordered = sorted(families.values(), key=lambda family: stages.index(family.stage))
    return [Family(f.estimator, stages.index(f.stage), f.candidates) for f in ordered]


def _identity(params: Params) -> Any:
    """Return a key that tells 1 from 1.0, and takes unhashable values by their identity."""
    return tuple(
        (name, type(value), value if isinstance(value, _PLAIN) else id(value))
        for name, value in sorted(params.items())
    )


def _is_valid(name: str, value: Any) -> bool:
    try:
        validate_parameter_constraints(
            RandomForestRegressor._parameter_constraints, {name: value}, ""
        )
    except ValueError:
        return False
    return True
