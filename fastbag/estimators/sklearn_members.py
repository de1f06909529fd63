"""Members that are scikit-learn estimators. They get the same bags as compiled trees would."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import clone, get_config
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import BaseDecisionTree
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from fastbag.data.arrays import EncodedX
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.estimators.sklearn_trees import with_listed_constraints
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.bags import NODE_STREAM, tree_keys
from fastbag.model.members import Members
from fastbag.parallel.progress import Progress
from fastbag.parallel.threads import resolve_n_jobs
from fastbag.sklearn_private import take_rows
from fastbag.training.sampling import Sampling

# Work that takes less than this is not worth starting threads or processes for.
_MIN_SECONDS_FOR_THREADS = 0.05
_MIN_SECONDS_FOR_PROCESSES = 2.0
_ACCEPT_LEVEL_CODES = (
    DummyClassifier,
    DummyRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)


@dataclass(eq=False)
class SklearnMembers(Members):
    """Fitted scikit-learn estimators."""

    engine = "scikit-learn"
    estimators: list[Any]
    features: list[I64 | None]  # Each member's columns, or None for all.
    outputs: Outputs
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # Routed metadata, by method.

    def __post_init__(self) -> None:
        self.n_values = self.outputs.n_values

    @property
    def takes_missing(self) -> bool:
        return bool(get_tags(self.estimators[0]).input_tags.allow_nan)

    def __len__(self) -> int:
        return len(self.estimators)

    def __getitem__(self, members: slice) -> "SklearnMembers":
        return replace(self, estimators=self.estimators[members], features=self.features[members])

    def concatenate(self, later: "SklearnMembers", n_jobs: int | None) -> "SklearnMembers":
        estimators = self.estimators + later.estimators
        return SklearnMembers(estimators, self.features + later.features, self.outputs)

    def with_metadata(self, params: dict[str, dict[str, Any]]) -> "SklearnMembers":
        return replace(self, params=params)

    def describe(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return {"estimators": self.estimators, "estimator_features": self.features}, {}

    @classmethod
    def from_description(cls, description: dict[str, Any], outputs: Outputs) -> "SklearnMembers":
        return cls(description["estimators"], description["estimator_features"], outputs)

    def call(self, index: int, method: str, X: EncodedX) -> Any:
        """Call a method of one member on the columns of X that it drew."""
        features = self.features[index]
        X = X if features is None else X[:, features]
        return getattr(self.estimators[index], method)(X, **self.params.get(method, {}))

    def call_all(self, method: str, X: EncodedX, n_jobs: int | None) -> Iterator[Any]:
        """Yield what each member's method returns, in order."""
        return self._map(lambda index: self.call(index, method, X), slice(0, len(self)), n_jobs)

    def over_all_classes(self, index: int, values: Any, absent: float) -> F64:
        """Return a member's result with a column of `absent` for each class that its bag lacked."""
        known, several = self.estimators[index].classes_, self.outputs.n_outputs > 1
        parts = zip(known, values, strict=True) if several else [(known, values)]
        expanded = np.full((len(values[0] if several else values), self.n_values), absent)
        for offset, (labels, part) in zip(self.outputs.class_starts, parts, strict=True):
            expanded[:, offset + np.asarray(labels, np.intp)] = part
        return expanded

    def predict_one(self, index: int, X: EncodedX) -> F64:
        """Return one member's prediction as (rows, n_values). A class vote is one-hot."""
        if not self.outputs.classes:
            return np.asarray(self.call(index, "predict", X), np.float64).reshape(-1, self.n_values)
        if hasattr(self.estimators[index], "predict_proba"):
            return self.over_all_classes(index, self.call(index, "predict_proba", X), 0.0)
        labels = self.call(index, "predict", X)
        return np.equal.outer(labels, np.arange(self.n_values)).astype(float)

    def add_predictions(self, sums: F64, X: EncodedX, members: slice, n_jobs: int | None) -> None:
        for prediction in self._map(lambda index: self.predict_one(index, X), members, n_jobs):
            sums += prediction

    def log_mean(self, X: EncodedX, n_jobs: int | None) -> F64:
        if not hasattr(self.estimators[0], "predict_log_proba"):
            return super().log_mean(X, n_jobs)
        results = enumerate(self.call_all("predict_log_proba", X, n_jobs))
        logs = (self.over_all_classes(index, result, -np.inf) for index, result in results)
        return reduce(np.logaddexp, logs) - np.log(len(self))

    def mean_decision(self, X: EncodedX, n_jobs: int | None) -> F64:
        if any(len(member.classes_) != self.n_values for member in self.estimators):
            raise ValueError(
                "Some bags lack a class, so decisions do not add up. Set stratify=True."
            )
        return np.asarray(sum(self.call_all("decision_function", X, n_jobs)) / len(self))

    def leaves(self, X: EncodedX, n_jobs: int | None) -> I64:
        return np.column_stack(list(self.call_all("apply", X, n_jobs)))

    def decision_paths(self, X: EncodedX, n_jobs: int | None) -> tuple[Any, I64]:
        paths = list(self.call_all("decision_path", X, n_jobs))
        starts = np.cumsum([0, *(path.shape[1] for path in paths)])
        return sparse.csr_array(sparse.hstack(paths)), starts

    def feature_importances(self, n_features: int) -> F64:
        importances = np.zeros(n_features)
        for member, features in zip(self.estimators, self.features, strict=True):
            columns = np.arange(n_features) if features is None else features
            np.add.at(importances, columns, member.feature_importances_)
        return importances / (importances.sum() or 1.0)

    def _map(self, work: Callable[[int], Any], members: slice, n_jobs: int | None) -> Iterator[Any]:
        return _map_if_slow(work, members, n_jobs, _MIN_SECONDS_FOR_THREADS, require="sharedmem")


@dataclass(frozen=True, eq=False)
class SklearnLearner:
    """Fits clones of `template`, passing `fit_params` to each."""

    engine: ClassVar[str] = SklearnMembers.engine
    template: Any
    fit_params: dict[str, Any]

    @property
    def takes_missing(self) -> bool:
        return bool(get_tags(self.template).input_tags.allow_nan)

    @property
    def monotonic_cst(self) -> Any:
        return getattr(self.template, "monotonic_cst", None)

    def fit(
        self,
        dataset: Dataset,
        sampling: Sampling,
        members: slice,
        n_jobs: int | None,
        report: Progress,
    ) -> SklearnMembers:
        _check_codes(self.template, dataset.schema)
        is_tree = isinstance(self.template, BaseDecisionTree)
        X = sparse.csc_array(dataset.X) if dataset.is_sparse and is_tree else dataset.X
        if sampling.weights is not None and not _takes_weights(self.template):
            raise ValueError(
                f"{type(self.template).__name__} takes no sample_weight, so weights can only be "
                "draw probabilities. Use bootstrap=True, without inbag or groups."
            )
        learner = replace(self, template=with_listed_constraints(self.template, dataset.schema))
        fit_one = partial(learner._fit_member, X, dataset.targets, dataset.outputs, sampling)
        # Only trees are known to be safe on threads: libsvm and liblinear share a random generator.
        min_seconds = _MIN_SECONDS_FOR_THREADS if is_tree else _MIN_SECONDS_FOR_PROCESSES
        prefer, fitted = "threads" if is_tree else None, []
        for pair in _map_if_slow(fit_one, members, n_jobs, min_seconds, prefer=prefer):
            fitted.append(pair)
            report(1)
        estimators, features = map(list, zip(*fitted, strict=True))
        return SklearnMembers(estimators, features, dataset.outputs)

    def _fit_member(
        self, X: EncodedX, targets: F64, outputs: Outputs, sampling: Sampling, index: int
    ) -> tuple[Any, I64 | None]:
        """Fit one member. Its draw counts become sample weights, or else repeated rows."""
        member, number = clone(self.template), slice(index, index + 1)
        random = np.random.default_rng(tree_keys(sampling.seed, NODE_STREAM, number))
        names = [name for name in member.get_params() if name.split("__")[-1] == "random_state"]
        member.set_params(**{name: int(random.integers(2**31 - 1)) for name in sorted(names)})
        features = None if sampling.features is None else sampling.features.indices(index)
        X, y = X if features is None else X[:, features], outputs.label_encoded(targets)
        if _takes_weights(member):
            counts = sampling.rows.counts(number)[0]
            weights = sampling.criterion_weights(targets, counts)
            # With a mean of one, weights leave a penalised model's strength as it is without them.
            weighted = counts.copy() if weights is None else counts * weights / weights.mean()
            member.fit(X, y, **self.fit_params, sample_weight=weighted)
        else:
            rows = sampling.rows.indices(index)
            params = {
                name: take_rows(value, rows) if np.shape(value)[:1] == y.shape[:1] else value
                for name, value in self.fit_params.items()
            }
            member.fit(X[rows], y[rows], **params)
        return member, features


def _map_if_slow(
    work: Callable[[int], Any], members: slice, n_jobs: int | None, seconds: float, **hints: Any
) -> Iterator[Any]:
    """Yield `work(index)` for each member, in order.

    The first call is timed. Unless `n_jobs` is set, the rest run in parallel only if all of them
    would take at least `seconds`.
    """
    items, began = range(members.start, members.stop), time.perf_counter()
    first = work(items[0])
    quick = (time.perf_counter() - began) * len(items) < seconds
    yield first
    if len(items) == 1 or (quick and n_jobs is None):
        yield from (work(item) for item in items[1:])
        return
    try:
        pool = Parallel(resolve_n_jobs(n_jobs), return_as="generator", **hints)
    except ValueError:  # The multiprocessing backend cannot stream its results.
        pool = Parallel(resolve_n_jobs(n_jobs), **hints)
    yield from pool(delayed(work)(item) for item in items[1:])


def _check_codes(member: Any, schema: Schema) -> None:
    """Raise if the member would treat the codes of unordered levels as quantities."""
    while (inner := getattr(member, "estimator", None)) is not None:  # Look inside wrappers.
        member = inner
    is_tree_based = hasattr(type(member), "feature_importances_") or hasattr(member, "estimator")
    accepts_codes = is_tree_based or isinstance(member, _ACCEPT_LEVEL_CODES)
    if accepts_codes or get_tags(member).input_tags.categorical:
        return
    for position, column in schema.columns.items():
        if len(column.levels) > 2 and not column.ordered:  # Two codes are a dummy variable.
            name = schema.labels[position] if schema.labels else position
            raise ValueError(
                f"Column {name!r} holds text, whose codes {type(member).__name__} would take for "
                "amounts. Bag a pipeline with an encoder, such as OneHotEncoder, in front of it."
            )


def _takes_weights(estimator: Any) -> bool:
    """Return whether an estimator's `fit` accepts `sample_weight`, or under routing requests it."""
    if get_config()["enable_metadata_routing"]:
        is_requested = get_routing_for_object(estimator).consumes("fit", ["sample_weight"])
        return bool(is_requested) or isinstance(estimator, BaseDecisionTree)
    return bool(has_fit_parameter(estimator, "sample_weight"))
