"""The rows that a race trains on, and those that it is scored on. All candidates share them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastbag.data.arrays import frozen
from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import as_rows
from fastbag.kernels.layout import F64, I64, Array
from fastbag.training.deriving import with_derived
from fastbag.training.sampling import BagPlan, Draws
from fastbag.tuning.candidates import Candidate

# More scored rows would slow the race, and seldom change its end.
_MOST_ROWS, _MOST_CELLS, _ENOUGH_ROWS = 1 << 14, 1 << 17, 1000


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows, and what goes with each."""

    dataset: Dataset
    weights: F64 | None
    groups: I64 | None

    def take(self, rows: I64) -> "Rows":
        whole = self.dataset
        dataset = Dataset(whole.schema, _take(whole, rows), whole.outputs, whole.y[rows])
        weights = None if self.weights is None else self.weights[rows]
        return Rows(dataset, weights, None if self.groups is None else self.groups[rows])

    def derived(self, derive: tuple[str, ...]) -> Dataset:
        return with_derived(self.dataset, derive, self.weights, self.groups)

    def plan(self, candidate: Candidate, seed: int, n_trees: int) -> BagPlan:
        sampling = candidate.sampling(self.weights is not None)
        return BagPlan(seed, n_trees, **sampling, sample_weight=self.weights, groups=self.groups)


@dataclass(eq=False)
class Split:
    """It keeps each form of its rows, so that all candidates share the ranks and the bags."""

    training: Rows
    scored: I64  # Among all rows.
    held_out: Any = None  # The inputs of those, unless they are training rows, out of bag.
    _forms: dict[tuple[str, ...], tuple[Dataset, Any]] = field(default_factory=dict)
    _draws: dict[str, Draws] = field(default_factory=dict)

    @property
    def out_of_bag(self) -> bool:
        return self.held_out is None

    def form(self, derive: tuple[str, ...]) -> tuple[Dataset, Any]:
        """Return the training set and the matrix of the scored rows, with these derived columns."""
        if derive not in self._forms:
            dataset = self.training.derived(derive)
            extend = dataset.schema.extend
            X = _take(dataset, self.scored) if self.out_of_bag else extend(self.held_out)
            self._forms[derive] = dataset, X
        return self._forms[derive]

    def prepare(self, candidate: Candidate, seed: int) -> tuple[Dataset, Draws, Any]:
        """Return a candidate's training set, its bags, and the matrix of the scored rows."""
        dataset, X = self.form(candidate.derive)
        if candidate.splitter not in self._draws:
            self._draws[candidate.splitter] = self.training.plan(candidate, seed, 1).draws(dataset)
        return dataset, self._draws[candidate.splitter], X


def out_of_bag_split(rows: Rows) -> Split:
    return Split(rows, _some_of(np.arange(rows.dataset.n_rows), rows, 1))


def held_out_splits(rows: Rows, cv: Iterable[Any], copies: I64 | None) -> list[Split]:
    every, splits = np.arange(rows.dataset.n_rows), []
    pairs = [(every[train], every[test]) for train, test in cv]
    if not pairs or not all(len(train) and len(test) for train, test in pairs):
        raise ValueError("cv must give at least one split, each with training and test rows.")
    if copies is not None:
        parted = (_apart(train, test, copies) for train, test in pairs)
        pairs = [(train, test) for train, test in parted if len(train) and len(test)] or pairs
    for train, test in pairs:
        if len(scored := _some_of(test, rows, len(pairs))):
            splits.append(Split(rows.take(train), scored, _take(rows.dataset, scored)))
    if not splits:
        raise ValueError("All the test rows of cv have a sample_weight of zero.")
    return splits


def _apart(train: I64, test: I64, copies: I64) -> tuple[I64, I64]:
    """Keep a row's copies only on the side that has the first of them."""
    both = np.union1d(train, test)
    firsts = both[np.unique(copies[both], return_index=True)[1]]
    is_tested = np.isin(copies, copies[np.intersect1d(firsts, test)])
    return train[~is_tested[train]], test[is_tested[test]]


def _some_of(test: I64, rows: Rows, n_splits: int) -> I64:
    """Return the test rows that have weight, or a sample of them that holds every class."""
    test = test if rows.weights is None else test[rows.weights[test] > 0]
    outputs = rows.dataset.outputs
    most = max(min(_MOST_ROWS, _MOST_CELLS // outputs.width), _ENOUGH_ROWS) // n_splits + 1
    if len(test) <= most:
        return test
    shuffled = np.random.default_rng(0).permutation(test)
    labels = rows.dataset.targets[shuffled, 0] if outputs.classes else []
    return np.union1d(shuffled[:most], shuffled[np.unique(labels, return_index=True)[1]])


def _take(dataset: Dataset, rows: I64) -> Array:
    if np.array_equal(rows, np.arange(dataset.n_rows)):
        return dataset.X
    return as_rows(dataset.X)[rows] if dataset.is_sparse else frozen(dataset.X[rows])
