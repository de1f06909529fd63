"""Members that the engine cannot grow: scikit-learn estimators, fitted on the same bags."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import clone, get_config
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from fastbag.engine.bags import NODE_STREAM, Draws, tree_keys
from fastbag.engine.threads import count_jobs
from fastbag.estimators.targets import Outputs
from fastbag.kernels.layout import F64, I64

_SECONDS_WORTH_PROCESSES = 2.0  # About what starting them costs.


@dataclass(frozen=True, eq=False)
class Committee:
    """Fitted members, with the part of `Forest`'s interface that averaging needs."""

    members: list[Any]
    features: list[I64 | None]
    outputs: Outputs
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # Routed metadata, by method.

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, members: slice) -> "Committee":
        return replace(self, members=self.members[members], features=self.features[members])

    @classmethod
    def join(cls, parts: Sequence["Committee"], n_jobs: int | None) -> "Committee":
        members = [member for part in parts for member in part.members]
        return cls(members, [used for part in parts for used in part.features], parts[0].outputs)

    @property
    def width(self) -> int:
        return self.outputs.width

    def call(self, index: int, method: str, X: Any) -> Any:
        """Call a method of one member on its own columns of X."""
        features = self.features[index]
        own = X if features is None else X[:, features]
        return getattr(self.members[index], method)(own, **self.params.get(method, {}))

    def call_all(self, method: str, X: Any, n_jobs: int | None) -> Iterator[Any]:
        """Yield what each member's method returns, in order."""
        return self._each(lambda index: self.call(index, method, X), slice(0, len(self)), n_jobs)

    def by_class(self, index: int, values: Any, absent: float) -> F64:
        """Spread a member's columns over all classes: its bag may have lacked some."""
        known, several = self.members[index].classes_, self.outputs.count > 1
        parts = zip(known, values, strict=True) if several else [(known, values)]
        spread = np.full((len(values[0] if several else values), self.width), absent)
        for offset, (labels, part) in zip(self.outputs.offsets, parts, strict=True):
            spread[:, offset + np.asarray(labels, np.intp)] = part
        return spread

    def vote(self, index: int, X: Any) -> F64:
        """Return one member's prediction as (rows, width)."""
        if not self.outputs.classes:
            return np.asarray(self.call(index, "predict", X), np.float64).reshape(-1, self.width)
        if hasattr(self.members[index], "predict_proba"):
            return self.by_class(index, self.call(index, "predict_proba", X), 0.0)
        return np.equal.outer(self.call(index, "predict", X), np.arange(self.width)).astype(float)

    def add_to(self, sums: F64, X: Any, members: slice, n_jobs: int | None) -> None:
        for vote in self._each(lambda index: self.vote(index, X), members, n_jobs):
            sums += vote

    def mean(self, X: Any, n_jobs: int | None) -> F64:
        sums = np.zeros((X.shape[0], self.width))
        self.add_to(sums, X, slice(0, len(self)), n_jobs)
        return sums / len(self)

    def feature_importances(self, n_features: int) -> F64:
        importances = np.zeros(n_features)
        for member, features in zip(self.members, self.features, strict=True):
            columns = np.arange(n_features) if features is None else features
            np.add.at(importances, columns, member.feature_importances_)
        return importances / (importances.sum() or 1.0)

    def _each(
        self, work: Callable[[int], Any], members: slice, n_jobs: int | None
    ) -> Iterator[Any]:
        indices = range(members.start, members.stop)
        return _map_if_slow(work, (), indices, n_jobs, 0.05, require="sharedmem")


def fit_committee(
    template: Any,
    X: Any,
    targets: F64,
    outputs: Outputs,
    draws: Draws,
    members: slice,
    fit_params: dict[str, Any],
    n_jobs: int | None,
    report: Callable[[int], Any],
) -> Committee:
    """Fit the members with these numbers."""
    is_tree = isinstance(template, BaseDecisionTree)
    if sparse.issparse(X) and is_tree:
        X = X.tocsc()
    if draws.weights is not None and not _takes_weights(template):
        raise ValueError(
            f"{type(template).__name__} takes no sample_weight, so weights can only be draw "
            "probabilities. Use bootstrap=True, without inbag or groups."
        )
    shared = (template, X, targets, outputs, draws, fit_params)
    indices = range(members.start, members.stop)
    # Only trees are known to be safe on threads: libsvm and liblinear share one random generator.
    worth, prefer = (0.05, "threads") if is_tree else (_SECONDS_WORTH_PROCESSES, None)
    fitted = []
    for member in _map_if_slow(_fit_member, shared, indices, n_jobs, worth, prefer=prefer):
        fitted.append(member)
        report(1)
    return Committee([member for member, _ in fitted], [used for _, used in fitted], outputs)


def _map_if_slow(
    work: Callable[..., Any],
    shared: tuple[Any, ...],
    items: Sequence[int],
    n_jobs: int | None,
    seconds: float,
    **hints: Any,
) -> Iterator[Any]:
    """Yield results in order. By default, go parallel only if the first shows it is worth it."""
    began = time.perf_counter()
    first = work(*shared, items[0])
    quick = (time.perf_counter() - began) * len(items) < seconds
    yield first
    if len(items) == 1 or (quick and n_jobs is None):
        yield from (work(*shared, item) for item in items[1:])
        return
    try:
        pool = Parallel(count_jobs(n_jobs), return_as="generator", **hints)
    except ValueError:  # The multiprocessing backend cannot stream its results.
        pool = Parallel(count_jobs(n_jobs), **hints)
    yield from pool(delayed(work)(*shared, item) for item in items[1:])


def _takes_weights(estimator: Any) -> bool:
    if get_config()["enable_metadata_routing"]:
        return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"])) or (
            isinstance(estimator, BaseDecisionTree)
        )
    return bool(has_fit_parameter(estimator, "sample_weight"))


def _fit_member(
    template: Any,
    X: Any,
    targets: F64,
    outputs: Outputs,
    draws: Draws,
    fit_params: dict[str, Any],
    index: int,
) -> tuple[Any, I64 | None]:
    member = clone(template)
    random = np.random.default_rng(tree_keys(draws.seed, NODE_STREAM, slice(index, index + 1)))
    seeded = [
        name for name in sorted(member.get_params()) if name.split("__")[-1] == "random_state"
    ]
    member.set_params(**{name: int(random.integers(2**31 - 1)) for name in seeded})
    features = None if draws.features is None else draws.features.indices(index)
    X, y = X if features is None else X[:, features], outputs.numbered(targets)
    if _takes_weights(member):
        counts = draws.rows.counts(slice(index, index + 1))[0]
        weights = draws.criterion_weights(targets, counts)
        # With a mean of one, weights leave a penalised model's strength as it is without them.
        weighted = counts.copy() if weights is None else counts * weights / weights.mean()
        member.fit(X, y, **fit_params, sample_weight=weighted)
    else:
        rows = draws.rows.indices(index)
        params = {
            name: _safe_indexing(value, rows) if np.shape(value)[:1] == y.shape[:1] else value
            for name, value in fit_params.items()
        }
        member.fit(X[rows], y[rows], **params)
    return member, features
