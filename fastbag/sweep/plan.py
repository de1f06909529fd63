"""Group candidates by the fit that can serve them all."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from fastbag.data.arrays import MAX_MEMBERS, check_limit
from fastbag.estimators.fitting import BaggedEnsemble, tree_settings_of
from fastbag.estimators.parameters import is_valid
from fastbag.model.transforms import TRANSFORMS
from fastbag.sweep.wrappers import Params, configure, find_models

MAX_CANDIDATES = 1_000_000
# Parameters whose stricter values can be read off a fit with a looser one.
_NESTED = ("n_estimators", *(step.parameter for step in TRANSFORMS))
_PLAIN = (str, int, float, np.generic)


class GridCandidate(NamedTuple):
    """A candidate's place in the grid, and what it takes from its family's fit."""

    position: int
    trees: int
    shape: int  # Its place in `Family.shapes`.
    params: Params  # Its nested parameters under the model's names, as far as the grid sets them.


@dataclass
class Family:
    """Candidates that differ only in the nested parameters of one model."""

    estimator: Any
    prefix: str  # Of that model's parameters.
    stage: Hashable  # Equal for families that differ only inside that model.
    candidates: list[GridCandidate] = field(default_factory=list)
    shapes: list[Params] = field(default_factory=list)  # The distinct changes to a `TreeSettings`.


def list_candidates(grid: Any, n_iter: int | None = None, random_state: Any = None) -> list[Params]:
    """Return all candidates of a grid, or a sample. Too many are refused before any is made."""
    parts = [grid] if isinstance(grid, Mapping) else grid
    try:
        count = n_iter or sum(
            math.prod(map(len, part.values())) for part in ParameterGrid(parts).param_grid
        )
        check_limit(count, MAX_CANDIDATES, "candidates")
        return list(
            ParameterSampler(grid, n_iter, random_state=random_state)
            if n_iter
            else ParameterGrid(grid)
        )
    except OverflowError:
        raise ValueError(
            f"The grid is too large: the limit is {MAX_CANDIDATES:,} candidates."
        ) from None


def check_seeds(n_candidates: int, n_seeds: int) -> None:
    check_limit(n_candidates * n_seeds, MAX_CANDIDATES, "candidates times seeds")


def _nested_names(model: BaggedEnsemble) -> dict[str, str]:
    """Return what this model calls each parameter that can be read off one of its fits."""
    names = {"n_estimators": "n_estimators"}
    with suppress(ValueError):  # The fit will report it.
        if tree_settings_of(model) is not None:
            owner = "" if model.get_params(deep=False).get("estimator") is None else "estimator__"
            names |= {name: owner + name for name in _NESTED[1:]} | {"shrinkage": "shrinkage"}
    available = model.get_params()
    return {name: own for name, own in names.items() if own in available}


def _choose_model(estimator: Any, params: Params) -> tuple[str, dict[str, str], Any]:
    """Return the prefix, nested names and tree count of the model that the grid varies most."""
    options = [(p, _nested_names(m), m.n_estimators) for p, m in find_models(estimator).items()]
    return max(
        reversed(options),
        key=lambda option: sum(option[0] + name in params for name in option[1].values()),
        default=("", {}, 0),
    )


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
        if (key := (identity(fixed), *params)) not in layouts:
            layouts[key] = _choose_model(configure(estimator, fixed), params)
        prefix, names, default_trees = layouts[key]

        nested = {}
        for name, own_name in names.items():
            if prefix + own_name in params:
                value = params[prefix + own_name]
                if (check := (name, id(value))) not in validity:
                    validity[check] = _is_valid(name, value)
                if validity[check]:
                    nested[name] = value
        own = {names[name]: value for name, value in nested.items()}
        taken = [prefix + name for name in own]
        shared = {name: value for name, value in params.items() if name not in taken}
        if (key := (identity(shared), tuple(taken))) not in families:
            earlier = {name: value for name, value in shared.items() if not name.startswith(prefix)}
            families[key] = Family(configure(estimator, shared), prefix, identity(earlier))
        family = families[key]

        trees = nested.pop("n_estimators", default_trees)
        shape = shapes.setdefault((key, identity(nested)), len(family.shapes))
        if shape == len(family.shapes):
            family.shapes.append(nested)
        family.candidates.append(GridCandidate(position, trees, shape, own))
    if families and not any(find_models(family.estimator) for family in families.values()):
        raise TypeError(
            "SweepCV needs an estimator that is or wraps a fastbag one with settings to sweep, "
            f"not {type(estimator).__name__}. GridSearchCV takes any estimator."
        )
    stages = {stage: k for k, stage in enumerate(dict.fromkeys(f.stage for f in families.values()))}
    ordered = sorted(families.values(), key=lambda family: stages[family.stage])
    return [replace(family, stage=stages[family.stage]) for family in ordered]


def _is_valid(name: str, value: Any) -> bool:
    valid = is_valid(name, value)
    if valid and name == "n_estimators":  # It would be the size of the whole family's fit.
        check_limit(value, MAX_MEMBERS, "members (n_estimators)")
    return valid


def identity(params: Params) -> Any:
    """Return a key that tells 1 from 1.0, and takes unhashable values by their identity."""
    return tuple(
        (name, type(value), value if isinstance(value, _PLAIN) else id(value))
        for name, value in sorted(params.items())
    )
