"""Find and configure the fastbag models inside an estimator, such as a pipeline."""

from numbers import Integral
from typing import Any

from sklearn import clone, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from fastbag.estimators.fitting import BaggedEnsemble

Params = dict[str, Any]
_N_SEEDS = 2**32
# The default of `transform_input` depends on the release of scikit-learn.
_DEFAULT_TRANSFORM_INPUTS = (None, Pipeline([]).transform_input)


def configure(estimator: Any, params: Params) -> Any:
    """Return an unfitted copy of an estimator, with copies of these parameters set on it."""
    return clone(estimator).set_params(**clone(params, safe=False))


def find_models(estimator: Any) -> dict[str, BaggedEnsemble]:
    """Return each fastbag model by the prefix of its parameters, which is "" for a bare model."""
    parts = {f"{name}__": value for name, value in estimator.get_params().items()} | {"": estimator}
    return {prefix: part for prefix, part in parts.items() if isinstance(part, BaggedEnsemble)}


def params_of_models(estimator: Any, name: str) -> Params:
    """Return one parameter of every fastbag model that has it, as in `{"forest__n_jobs": 2}`."""
    params = estimator.get_params()
    full_names = [prefix + name for prefix in find_models(estimator)]
    return {full_name: params[full_name] for full_name in full_names if full_name in params}


def override_n_jobs(estimator: Any, n_jobs: int | None) -> Params:
    """Set `n_jobs` on every fastbag model, unless it is None. Return the values it replaced."""
    replaced = params_of_models(estimator, "n_jobs") if n_jobs else {}
    estimator.set_params(**dict.fromkeys(replaced, n_jobs))
    return replaced


def with_seed_offset(estimator: Any, offset: int) -> Any:
    """Return an unfitted copy in which `offset` is added to the seed of each seeded model."""
    seeds = params_of_models(estimator, "random_state") if offset else {}
    for name, seed in seeds.items():
        if seed is not None:
            if not isinstance(seed, Integral):  # Draw from a copy, to leave the generator as it is.
                seed = check_random_state(clone(seed, safe=False)).randint(_N_SEEDS)
            seeds[name] = (int(seed) + offset) % _N_SEEDS
    return configure(estimator, seeds)


def split_pipeline(estimator: Any) -> tuple[Pipeline | None, Any]:
    """Return a plain pipeline's preprocessing steps, or None if it has none, and its last step.

    Anything else is returned whole as the last step. That includes a subclass of `Pipeline`, and
    a pipeline that transforms its fit parameters.
    """
    if type(estimator) is Pipeline and estimator.transform_input in _DEFAULT_TRANSFORM_INPUTS:
        return (estimator[:-1] if len(estimator) > 1 else None), estimator[-1]
    return None, estimator


def is_plain_model(model: Any) -> bool:
    """Return whether this is a fastbag estimator, or a subclass that only changes defaults."""
    if not isinstance(model, BaggedEnsemble):
        return False
    public_class = next(cls for cls in type(model).__mro__ if cls.__module__ == "fastbag")
    return not any(
        name != "__init__" and (callable(value) or isinstance(value, property))
        for cls in set(type(model).__mro__) - set(public_class.__mro__)
        for name, value in vars(cls).items()
    )


def chooses_threshold(model: Any) -> bool:
    """Return whether a model chooses its threshold on its out-of-bag rows."""
    return isinstance(getattr(model, "threshold", None), str)


def route_to_model(estimator: Any, params: Params, groups: Any, out_of_bag: bool) -> Params:
    """Return the fit parameters with `sample_weight` and `groups` addressed to the final model.

    A `sample_weight` with no step prefix gets that of a pipeline's last step. The `groups` go to
    a model that uses its out-of-bag rows, whose results would otherwise be too optimistic. If
    scikit-learn's metadata routing is on, the parameters are left to it, except out of bag.
    """
    prefix, model = "", estimator
    while type(model) in (Pipeline, TransformedTargetRegressor):
        in_pipeline = isinstance(model, Pipeline)
        prefix += f"{model.steps[-1][0]}__" if in_pipeline else ""
        model = model[-1] if in_pipeline else model.regressor
    routing = get_config()["enable_metadata_routing"]
    if not isinstance(model, BaggedEnsemble) or (routing and not out_of_bag):
        return params
    routed = {prefix + name if name == "sample_weight" else name: params[name] for name in params}
    is_scored = out_of_bag or model.oob_score or chooses_threshold(model)
    if groups is not None and (is_scored or getattr(model, "quantiles", False)):
        routed[prefix + "groups"] = groups
    return routed
