"""Turn a grown forest into the forest of stricter settings.

A fit and a sweep both go through `TRANSFORMS`, so a sweep reads each of its parameters off one
fit. All settings here are resolved: see `TreeSettings.resolved`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.heap import allocate_heap
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.traversal.structure import mark_best_first, total_profits
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings

# As in the grower, a gain that equals the limit passes. Here it has been through more roundings.
_GAIN_TOLERANCE = 1e-10


class _Changes:
    """Each method returns the forest under one value. What several need is worked out once."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    @cached_property
    def _gains(self) -> tuple[F64, F64]:
        return self.forest.split_gains()

    @cached_property
    def _children(self) -> tuple[I64, Array]:
        return self.forest.children()

    @cached_property
    def _depths(self) -> I64:
        return self.forest.node_depths()

    def _costs(self, share: float) -> F64:
        """Return a share of each tree's weight, in the unit of its gains, for each of its nodes."""
        forest, units = self.forest, self._gains[1]
        with np.errstate(over="ignore"):
            costs = share * forest.weights[forest.roots] / units / units
        return np.repeat(costs, np.diff(forest.starts))

    def by_size(self, min_rows: int) -> Forest:
        return self.forest.keep_splits(self.forest.sizes >= min_rows)

    def by_gain(self, min_decrease: float) -> Forest:
        least = self._costs(min_decrease) * (1 - _GAIN_TOLERANCE)
        return self.forest.keep_splits(self._gains[0] >= least)

    def by_depth(self, max_depth: int) -> Forest:
        return self.forest.keep_splits(self._depths < max_depth)

    def by_leaves(self, max_leaves: int) -> Forest:
        """Keep the splits that growing best first would make."""
        forest, wanted = self.forest, np.zeros(self.forest.n_nodes, bool)
        heap = allocate_heap(int(np.diff(forest.starts).max()))
        n_splits = int(min(max_leaves - 1, forest.n_nodes))
        mark_best_first(self._children[0], self._gains[0], forest.roots, n_splits, heap, wanted)
        return forest.keep_splits(wanted)

    def by_cost(self, alpha: float) -> Forest:
        """Keep the smallest subtrees that minimise impurity plus `alpha` for each leaf."""
        lefts, splits = self._children
        profits = np.where(splits, self._gains[0] - self._costs(alpha), 0.0)
        total_profits(lefts, splits, profits)
        return self.forest.keep_splits(profits > 0)

    def by_shrinkage(self, shrinkage: float) -> Forest:
        return self.forest.shrunk(shrinkage)


class Transform(NamedTuple):
    parameter: str  # Of `TreeSettings`, whose default turns it off.
    apply: Callable[[_Changes, Any], Forest]
    # For a limit that the grower obeys by itself: picks the value that cuts least.
    loosest: Callable[[Sequence[Any]], Any] | None = None


# In the order in which they apply. The grower's own limits come first.
TRANSFORMS = (
    Transform("min_samples_split", _Changes.by_size, min),
    Transform("min_impurity_decrease", _Changes.by_gain, min),
    Transform("max_depth", _Changes.by_depth, max),
    Transform("max_leaf_nodes", _Changes.by_leaves),
    Transform("ccp_alpha", _Changes.by_cost),
    Transform("shrinkage", _Changes.by_shrinkage),
)
_OFF = TreeSettings()


def transform_values(spec: TreeSettings) -> tuple[Any, ...]:
    return tuple(getattr(spec, step.parameter) for step in TRANSFORMS)


def transform_each(
    forest: Forest, present: TreeSettings, wanted: Sequence[TreeSettings], first: int = 0
) -> Iterator[tuple[TreeSettings, Forest]]:
    """Yield the forest of each `wanted` setting, from one that has the looser `present` ones.

    Settings that begin alike share those steps.
    """
    if first == len(TRANSFORMS):
        yield from ((spec, forest) for spec in wanted)
        return
    step, changes, by_value = TRANSFORMS[first], _Changes(forest), defaultdict(list)
    for spec in wanted:
        by_value[getattr(spec, step.parameter)].append(spec)
    for value, specs in by_value.items():
        done = value == getattr(present, step.parameter)
        changed = forest if done else step.apply(changes, value)
        yield from transform_each(changed, present, specs, first + 1)


def transform(forest: Forest, present: TreeSettings, wanted: TreeSettings) -> Forest:
    return next(transform_each(forest, present, [wanted]))[1]


def as_grown(spec: TreeSettings) -> TreeSettings:
    """Return the settings of these trees as they leave the grower."""
    later = [step.parameter for step in TRANSFORMS if step.loosest is None]
    return replace(spec, **{name: getattr(_OFF, name) for name in later})


def is_pruned(spec: TreeSettings) -> bool:
    """Return whether these trees lose splits after they are grown."""
    return replace(spec, shrinkage=_OFF.shrinkage) != as_grown(spec)


def shared_settings(specs: Sequence[TreeSettings]) -> TreeSettings:
    """Return the settings of one fit that can be transformed into each of these."""
    shared, varied = {}, False
    for name, _, loosest in TRANSFORMS:
        values = [getattr(spec, name) for spec in specs]
        if name == "max_leaf_nodes" and not varied and None not in values:
            shared[name] = max(values)  # A larger tree that is grown best first holds the smaller.
        elif varied or len(set(values)) > 1:
            shared[name] = loosest(values) if loosest else getattr(_OFF, name)
        # Transforms do not commute, so all after the first that varies wait for each candidate.
        varied |= len(set(values)) > 1
    return replace(specs[0], **shared)
