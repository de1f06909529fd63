"""List the candidates of a grid, and group those that can share a fit."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from fastbag.data.arrays import MAX_MEMBERS, check_limit
from fastbag.estimators.fitting import BaggedEnsemble, tree_settings_of
from fastbag.estimators.parameters import is_valid
from fastbag.model.transforms import TRANSFORMS
from fastbag.model.tree_settings import TreeSettings
from fastbag.sweep.wrappers import Params, configure, find_models

MAX_CANDIDATES = 1_000_000
NESTED_TREE_PARAMS = tuple(step.parameter for step in TRANSFORMS)
NESTED_DEFAULTS = {name: getattr(TreeSettings(), name) for name in NESTED_TREE_PARAMS}
_NESTED = ("n_estimators", "n_rounds", *NESTED_TREE_PARAMS)
_COUNTED = {"n_estimators": "members", "n_rounds": "rounds"}
_SCALARS = (str, int, float, np.generic)


class GridCandidate(NamedTuple):
    """One candidate of a group, described by what sets it apart from the others."""

    position: int  # Its row in `cv_results_`.
    n_trees: int
    tree_params_index: int  # Into `CandidateGroup.tree_params`.
    params: Params  # The nested parameters that the grid sets, as the model's `set_params` takes.


class CandidateGroup(NamedTuple):
    """The candidates that differ only in the nested parameters of one model."""

    estimator: Any  # It has the parameters that the candidates have in common.
    prefix: str  # The prefix of that model's parameters in the estimator, such as "forest__".
    preprocessing_id: int  # Equal for groups whose parameters differ only inside that model.
    candidates: list[GridCandidate]
    tree_params: list[Params]  # The distinct combinations of the nested parameters of a member.
    nested_names: dict[str, str]  # The model's name for each nested parameter that it has.

    def take(self, indices: Sequence[int]) -> "CandidateGroup":
        """Return the group of only some candidates, whose shared fit may be smaller."""
        if len(indices) == len(self.candidates):
            return self
        chosen = [self.candidates[index] for index in indices]
        used = sorted({candidate.tree_params_index for candidate in chosen})
        new_indices = {old: new for new, old in enumerate(used)}
        return self._replace(
            candidates=[
                c._replace(tree_params_index=new_indices[c.tree_params_index]) for c in chosen
            ],
            tree_params=[self.tree_params[index] for index in used],
        )

    def by_setting(self) -> list[list[int]]:
        """Return the indices of the candidates that have each of `tree_params`."""
        indices: list[list[int]] = [[] for _ in self.tree_params]
        for index, candidate in enumerate(self.candidates):
            indices[candidate.tree_params_index].append(index)
        return indices

    def setting_names(self) -> list[str]:
        """Return a text such as "max_depth=3" for each of `tree_params`, whatever the grid holds.

        It lists the nested parameters that differ from their defaults, whether the grid or the
        estimator sets them. Checkpoints store these texts.
        """
        own = self.estimator.get_params()
        common = {name: own[self.prefix + full] for name, full in self.nested_names.items()}
        defaults = {name: _literal(NESTED_DEFAULTS[name]) for name in sorted(NESTED_DEFAULTS)}
        defaults["n_rounds"] = "None"  # Only boosting has it.
        names = []
        for params in self.tree_params:
            values = defaults | {name: _literal(value) for name, value in (common | params).items()}
            changed = [name for name in defaults if values[name] != defaults[name]]
            names.append(", ".join(f"{name}={values[name]}" for name in changed))
        return names


def _literal(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def list_candidates(grid: Any, n_iter: int | None = None, random_state: Any = None) -> list[Params]:
    """Return all the candidates of a grid, or a random sample of `n_iter` of them.

    They are counted first, so that a grid that is too large is refused before it fills the memory.
    """
    try:
        if n_iter:
            check_limit(n_iter, MAX_CANDIDATES, "candidates")
            return list(ParameterSampler(grid, n_iter, random_state=random_state))
        candidates = ParameterGrid(grid)
        count = sum(math.prod(map(len, part.values())) for part in candidates.param_grid)
        check_limit(count, MAX_CANDIDATES, "candidates")
        return list(candidates)
    except OverflowError:
        message = f"The grid is too large: the limit is {MAX_CANDIDATES:,} candidates."
        raise ValueError(message) from None


def check_sweep_size(n_candidates: int, n_seeds: int) -> None:
    """Raise an error if repeating each candidate with `n_seeds` seeds makes the sweep too large."""
    check_limit(n_candidates * n_seeds, MAX_CANDIDATES, "candidates times seeds")


def group_candidates(estimator: Any, grid: Sequence[Params]) -> list[CandidateGroup]:
    """Divide the candidates into as few groups as possible.

    Groups with the same preprocessing are adjacent in the result, so that they can share it. An
    invalid value of a nested parameter is treated as not nested. It therefore gets a separate
    group, whose failure does not affect the valid candidates.
    """
    swept_models: dict[Hashable, tuple[str, dict[str, str], Any]] = {}
    validity: dict[Hashable, bool] = {}
    groups: dict[Hashable, CandidateGroup] = {}
    preprocessing_ids: dict[Hashable, int] = {}
    tree_params_indices: dict[Hashable, int] = {}
    for position, params in enumerate(grid):
        # The other parameters may replace the model itself, so look for it after setting them.
        fixed = {name: v for name, v in params.items() if name.split("__")[-1] not in _NESTED}
        model_key = (params_key(fixed), *params)
        if model_key not in swept_models:
            swept_models[model_key] = _find_swept_model(configure(estimator, fixed), params)
        prefix, model_names, default_n_trees = swept_models[model_key]

        common, nested = dict(params), {}
        for name, model_name in model_names.items():
            full_name = prefix + model_name
            if full_name in params and _can_share(name, params[full_name], validity):
                nested[name] = common.pop(full_name)
        model_params = {model_names[name]: value for name, value in nested.items()}
        group_key = (params_key(common), prefix, *model_params)
        if group_key not in groups:
            outside = {name: value for name, value in common.items() if not name.startswith(prefix)}
            number = preprocessing_ids.setdefault(params_key(outside), len(preprocessing_ids))
            groups[group_key] = CandidateGroup(
                configure(estimator, common), prefix, number, [], [], model_names
            )
        group = groups[group_key]

        n_trees = nested.pop("n_estimators", default_n_trees)
        setting_key = (group_key, params_key(nested))
        index = tree_params_indices.setdefault(setting_key, len(group.tree_params))
        if index == len(group.tree_params):
            group.tree_params.append(nested)
        group.candidates.append(GridCandidate(position, n_trees, index, model_params))
    if groups and not any(find_models(group.estimator) for group in groups.values()):
        raise TypeError(
            "SweepCV needs an estimator that is or wraps a fastbag one with settings to sweep, "
            f"not {type(estimator).__name__}. GridSearchCV takes any estimator."
        )
    return sorted(groups.values(), key=lambda group: group.preprocessing_id)


def _find_swept_model(estimator: Any, params: Params) -> tuple[str, dict[str, str], Any]:
    """Find the model that has the most nested parameters in `params`, or the last of a tie.

    Return its prefix, its names for the nested parameters, and its number of trees.
    """
    models = [(p, _nested_names(m), m.n_estimators) for p, m in find_models(estimator).items()]
    return max(
        reversed(models),
        key=lambda model: sum(model[0] + name in params for name in model[1].values()),
        default=("", {}, 0),
    )


def _nested_names(model: BaggedEnsemble) -> dict[str, str]:
    """Return a model's name for each nested parameter, as in `{"max_depth": "max_depth"}`.

    Bagging that was given a base tree calls it "estimator__max_depth". If scikit-learn fits the
    members, they cannot be pruned, so only `n_estimators` is nested. Nor can boosted trees be,
    since each depends on those before it.
    """
    names, available = {"n_estimators": "n_estimators", "n_rounds": "n_rounds"}, model.get_params()
    with suppress(ValueError):  # The fit will report it.
        if tree_settings_of(model) is not None:
            prefix = "" if available.get("estimator") is None else "estimator__"
            names |= {name: prefix + name for name in NESTED_TREE_PARAMS}
            names["shrinkage"] = "shrinkage"  # It belongs to the ensemble, never to the base tree.
    return {name: model_name for name, model_name in names.items() if model_name in available}


def _can_share(name: str, value: Any, cache: dict[Hashable, bool]) -> bool:
    """Return whether a nested parameter's value is valid. Too many trees raise an error at once."""
    key = (name, id(value))
    if key not in cache:
        cache[key] = is_valid(name, value)
        if cache[key] and name in _COUNTED:  # The whole group's fit would be this large.
            check_limit(value, MAX_MEMBERS, f"{_COUNTED[name]} ({name})")
    return cache[key]


def params_key(params: Mapping[str, Any]) -> Any:
    """Return a hashable key for some parameters.

    It tells 1 from 1.0, since one is a count and the other a fraction. Values other than scalars
    may not be hashable, so they are compared by identity.
    """
    return tuple(
        (name, type(value), value if isinstance(value, _SCALARS) else id(value))
        for name, value in sorted(params.items())
    )
