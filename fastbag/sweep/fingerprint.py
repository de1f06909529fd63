"""SHA-256 digests of data and settings, which are the same in every process.

Stored checkpoints are named after them, so the bytes that describe a value cannot change. Functions
and classes are described only by their names, so a digest does not detect a change to their code.
"""

import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, as_matrix
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.zones import UTC
from fastbag.estimators.sklearn_members import SklearnLearner
from fastbag.sweep.grid import NESTED_TREE_PARAMS
from fastbag.training.boosting.learner import BoostingLearner
from fastbag.training.growing import TreeLearner
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer

# These change how a fit runs, never its result.
_IGNORED_PARAMS = ("n_jobs", "verbose")
# Stored checkpoints are named after these keys and defaults, so they must never change. Add a
# new setting with the default that leaves fits as they were.
_TREE_DEFAULTS = {
    "criterion": "squared_error", "splitter": "best", "max_depth": None, "max_features": None,
    "min_samples_split": 2, "min_samples_leaf": 1, "min_weight_fraction_leaf": 0.0,
    "max_leaf_nodes": None, "min_impurity_decrease": 0.0, "ccp_alpha": 0.0, "shrinkage": 0.0,
    "class_weight": None, "monotonic_cst": None,
}  # fmt: skip
_SAMPLING_DEFAULTS = {
    "bootstrap": True, "max_samples": None, "stratify": False, "class_weight": None,
    "bootstrap_features": False, "max_features": 1.0, "n_folds": 0,
}  # fmt: skip
_BOOSTING_DEFAULTS = {
    "n_rounds": 1000, "learning_rate": 0.1, "max_depth": 3, "min_samples_leaf": 1,
    "max_features": 1.0, "subsample": 0.8, "n_iter_no_change": 30, "init": "mean",
    "monotonic_cst": None,
}  # fmt: skip
_ROW_ARGUMENT_DEFAULTS = {"sample_weight": None, "groups": None, "inbag": None}


def fingerprint(value: Any) -> str:
    """Return 32 hexadecimal digits that identify a value by its contents."""
    digest = hashlib.sha256()
    for part in _serialise(value, frozenset()):
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.hexdigest()[:32]


def canonical_matrix(X: EncodedX) -> EncodedX:
    """Return a matrix in the form that ranking gives it, to digest the same before and after."""
    return X if sparse.issparse(X) or X.dtype.kind not in "biuf" else as_matrix(X)


def fit_digest(trainer: Trainer, include_nested: bool = False) -> str:
    """Return a digest of the data and the settings that decide a fit.

    Without `include_nested`, fits that differ only in nested parameters have the same digest. A
    seed that was drawn at random is left out, since any other would do.
    """
    X, dataset = canonical_matrix(trainer.dataset.X), trainer.dataset
    learner_key, sampling_key = _settings_keys(trainer.settings, include_nested)
    sampling_key |= _non_defaults(trainer.rows.arguments, _ROW_ARGUMENT_DEFAULTS)
    n_values = dataset.outputs.n_values
    if dataset.schema.categorical:
        learner_key["categorical"] = dataset.schema.categorical
    return fingerprint([X, dataset.targets, n_values, [learner_key], [sampling_key]])


def data_digest(trainer: Trainer) -> str:
    """Return a digest of the rows that a model is trained on, with their weights and groups."""
    dataset, arguments = trainer.dataset, trainer.rows.arguments
    parts = [canonical_matrix(dataset.X), dataset.targets, dataset.outputs.n_values]
    parts += dataset.schema.categorical
    return fingerprint([*parts, _non_defaults(arguments, _ROW_ARGUMENT_DEFAULTS)])


def resolved_settings_digest(trainer: Trainer) -> str:
    """Return a digest of the settings that are not nested, as counts for this training set.

    So it is the same for two values of `max_features` that both mean two columns.
    """
    settings, dataset, bags = trainer.settings, trainer.dataset, trainer.sampling
    n_draws = sum(stratum.draws for stratum in bags.rows.strata)
    n_features = bags.features.strata[0].draws if bags.features else dataset.n_features
    sampling = replace(settings.sampling, max_samples=n_draws, max_features=n_features)
    learner = settings.learner
    if isinstance(learner, TreeLearner):
        tree = learner.settings.resolved(dataset.n_rows)
        criterion = "entropy" if tree.criterion == "log_loss" else tree.criterion
        tree = replace(tree, criterion=criterion, max_features=tree.features_tried(n_features))
        learner = TreeLearner(tree)
    resolved = replace(settings, learner=learner, sampling=sampling)
    return fingerprint(_settings_keys(resolved, include_nested=False))


def _settings_keys(
    settings: FitSettings, include_nested: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings of the learner and of the sampling that differ from their defaults."""
    learner, sampling = settings.learner, settings.sampling
    if isinstance(learner, TreeLearner):
        ignored = () if include_nested else NESTED_TREE_PARAMS
        tree = _non_defaults(vars(learner.settings), _TREE_DEFAULTS)
        learner_key: Any = {"spec": [{name: tree[name] for name in tree if name not in ignored}]}
    elif isinstance(learner, BoostingLearner):
        boosting = _non_defaults(vars(learner.settings), _BOOSTING_DEFAULTS)
        learner_key = {
            "boosting": {k: v for k, v in boosting.items() if include_nested or k != "n_rounds"}
        }
    else:
        assert isinstance(learner, SklearnLearner)
        learner_key = {"template": learner.template, "fit_params": learner.fit_params}
    sampling_key = _non_defaults(vars(sampling), _SAMPLING_DEFAULTS)
    if settings.threshold is not None:
        sampling_key["threshold"] = settings.threshold
    sampling_key["n_members"] = sampling.n_members if include_nested else 0
    sampling_key["seed"] = sampling.seed if settings.is_seeded else 0
    return learner_key, sampling_key


def _non_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that differ from their defaults, in value or in type (as 1 and 1.0 do)."""
    return {
        name: values[name]
        for name, default in defaults.items()
        if name in values and (type(values[name]) is not type(default) or values[name] != default)
    }


def _serialise(value: Any, parents: frozenset[int]) -> Iterator[bytes | memoryview]:
    """Yield the byte strings that describe a value.

    A pickle would not do, since it can differ from one process to the next. `parents` has the ids
    of the containers that the value is in, so that a reference cycle ends.
    """
    if type(value).__module__ != "builtins":  # This call is slow, so spare the built-in types.
        value = nw.from_native(value, allow_series=True, pass_through=True)
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value.item() if isinstance(value, np.generic) else value).encode()
    elif isinstance(value, np.ma.MaskedArray):
        yield from _serialise([np.asarray(value.data), np.ma.getmaskarray(value)], parents)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        is_plain = not value.dtype.hasobject
        yield value.ravel().view(np.uint8).data if is_plain else repr(value.tolist()).encode()
    elif isinstance(value, type | types.ModuleType):
        yield value.__name__.encode()
    elif id(value) not in parents:
        contents = _contents(value)
        if contents is None:
            yield joblib.hash(value).encode()
            return
        yield f"{len(contents)} parts".encode()
        for item in contents:
            yield from _serialise(item, parents | {id(value)})


def _contents(value: Any) -> list[Any] | None:
    """Return the parts that identify a composite value, or None if its type is unknown."""
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, nw.DataFrame):
        return [value.columns, *value.iter_columns()]
    if isinstance(value, nw.Series):
        cells = Cells.from_series(value)
        parts = [cells.values, cells.missing, cells.indices, cells.categorical, cells.order]
        return parts if cells.zone in ("", UTC) else [*parts, cells.zone]
    if sparse.issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.indptr, rows.indices, rows.data]
    if hasattr(value, "get_params"):
        return [type(value), _non_default_params(value)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return [value.__module__, value.__qualname__]
    if is_dataclass(value):  # Defaults are left out, as they are for an estimator.
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        return [_non_defaults(values, {field.name: field.default for field in fields(value)})]
    if getattr(value, "__dict__", None):
        return [type(value), vars(value)]
    return None


def _non_default_params(estimator: Any) -> dict[str, Any]:
    """Return only the non-default parameters, so that adding a parameter changes no digest."""
    defaults = inspect.signature(type(estimator)).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in _IGNORED_PARAMS
        and (name not in defaults or repr(value) != repr(defaults[name].default))
    }
