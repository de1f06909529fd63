"""Find the fastbag models in an estimator, and what can be known of what surrounds them."""

from numbers import Integral
from typing import Any

from sklearn import clone, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from fastbag.estimators.fitting import BaggedEnsemble

Params = dict[str, Any]
_SEEDS = 2**32
_PLAIN_INPUTS = (None, Pipeline([]).transform_input)  # The default depends on the release.


def configure(estimator: Any, params: Params) -> Any:
    return clone(estimator).set_params(**clone(params, safe=False))


def find_models(estimator: Any) -> dict[str, BaggedEnsemble]:
    """Return each fastbag model under the prefix of its parameters."""
    parts = {f"{name}__": value for name, value in estimator.get_params().items()}
    return {
        prefix: part
        for prefix, part in (parts | {"": estimator}).items()
        if isinstance(part, BaggedEnsemble)
    }


def model_params(estimator: Any, **values: Any) -> Params:
    """Return the parameters that give these values to every fastbag model that takes them."""
    available = estimator.get_params()
    named = ((prefix + name, values[name]) for prefix in find_models(estimator) for name in values)
    return {name: value for name, value in named if name in available}


def reseeded(estimator: Any, repeat: int) -> Any:
    """Return the estimator with the seed of each model moved on by `repeat`."""
    own, seeds = estimator.get_params(), {}
    for name in model_params(estimator, random_state=None) if repeat else ():
        if (seed := clone(own[name], safe=False)) is not None:
            first = seed if isinstance(seed, Integral) else check_random_state(seed).randint(_SEEDS)
            seeds[name] = (int(first) + repeat) % _SEEDS
    return configure(estimator, seeds)


def is_seeded(estimator: Any) -> bool:
    return all(model.random_state is not None for model in find_models(estimator).values())


def split_known(estimator: Any) -> tuple[Pipeline | None, BaggedEnsemble] | None:
    """Return the earlier steps and the model, if nothing else can come between it and its score."""
    steps = None
    if type(estimator) is Pipeline and estimator.transform_input in _PLAIN_INPUTS:
        steps, estimator = estimator[:-1] if len(estimator) > 1 else None, estimator[-1]
    return (steps, estimator) if _is_unchanged(estimator) else None


def _is_unchanged(model: Any) -> bool:
    """Return whether this is one of our estimators, or a subclass that only sets defaults."""
    if not isinstance(model, BaggedEnsemble):
        return False
    ours = next(kind for kind in type(model).__mro__ if kind.__module__ == "fastbag")
    added = [kind for kind in type(model).__mro__ if kind not in ours.__mro__]
    own = (
        name
        for kind in added
        for name, value in vars(kind).items()
        if callable(value) or isinstance(value, property)
    )
    return all(name == "__init__" for name in own)


def with_rows_for_model(estimator: Any, params: Params, groups: Any, out_of_bag: bool) -> Params:
    """Return fit parameters as the estimator takes them.

    A bare `sample_weight` also reaches the end of a pipeline. A model that judges itself by the
    rows that it left out gets the `groups`, or those figures would be flattered.
    """
    prefix, model = "", estimator
    while type(model) in (Pipeline, TransformedTargetRegressor):
        in_pipeline = isinstance(model, Pipeline)
        prefix += f"{model.steps[-1][0]}__" if in_pipeline else ""
        model = model[-1] if in_pipeline else model.regressor
    routing = get_config()["enable_metadata_routing"]
    if not isinstance(model, BaggedEnsemble) or (routing and not out_of_bag):
        return params
    params = {prefix * (name == "sample_weight") + name: value for name, value in params.items()}
    judges_itself = out_of_bag or model.oob_score or getattr(model, "quantiles", False)
    return params | ({prefix + "groups": groups} if judges_itself and groups is not None else {})
