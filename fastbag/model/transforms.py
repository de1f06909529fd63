"""Turn a grown forest into the forest of stricter settings.

A fit and a sweep both go through `TRANSFORMS`, so a sweep reads each of its parameters off one
fit. All settings here are resolved: see `TreeSpec.resolved`.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.walking.shape import total_profits
from fastbag.model.forest import Forest
from fastbag.model.spec import TreeSpec


def _limit_split_size(forest: Forest, min_rows: int) -> Forest:
    return forest.keep_splits(forest.sizes >= min_rows)


def _limit_depth(forest: Forest, max_depth: int) -> Forest:
    return forest.keep_splits(forest.node_depths() < max_depth)


def _limit_leaves(forest: Forest, max_leaves: int) -> Forest:
    """Keep the splits that growing best first would make."""
    gains = forest.split_gains()[0]
    lefts, splits = forest.children()
    wanted = np.zeros(forest.n_nodes, bool)
    for root in forest.roots[splits[forest.roots]]:
        frontier = [(0.0, root)]
        for _ in range(max_leaves - 1):
            if not frontier:
                break
            node = heapq.heappop(frontier)[1]
            wanted[node] = True
            for child in (lefts[node], lefts[node] + 1):
                if splits[child]:
                    heapq.heappush(frontier, (-gains[child], child))
    return forest.keep_splits(wanted)


def _prune_by_cost(forest: Forest, alpha: float) -> Forest:
    """Keep the smallest subtrees that minimise impurity plus `alpha` for each leaf."""
    gains, units = forest.split_gains()
    lefts, splits = forest.children()
    with np.errstate(over="ignore"):
        costs = alpha * forest.weights[forest.roots] / units / units
    profits = np.where(splits, gains - costs[forest.owners()], 0.0)
    total_profits(lefts, splits, profits)
    return forest.keep_splits(profits > 0)


class Transform(NamedTuple):
    parameter: str  # Of `TreeSpec`, whose default turns it off.
    apply: Callable[[Forest, Any], Forest]
    # For a limit that the grower obeys by itself: picks the value that cuts least.
    loosest: Callable[[Sequence[Any]], Any] | None = None


# In the order in which they apply. The grower's own limits come first.
TRANSFORMS = (
    Transform("min_samples_split", _limit_split_size, min),
    Transform("max_depth", _limit_depth, max),
    Transform("max_leaf_nodes", _limit_leaves),
    Transform("ccp_alpha", _prune_by_cost),
)
_OFF = TreeSpec()


def transform(forest: Forest, present: TreeSpec, wanted: TreeSpec) -> Forest:
    """Return the forest of the `wanted` settings, from one that has the looser `present` ones."""
    for step in TRANSFORMS:
        value = getattr(wanted, step.parameter)
        if value != getattr(present, step.parameter):
            forest = step.apply(forest, value)
    return forest


def as_grown(spec: TreeSpec) -> TreeSpec:
    """Return the settings of these trees as they leave the grower."""
    later = [step.parameter for step in TRANSFORMS if step.loosest is None]
    return replace(spec, **{name: getattr(_OFF, name) for name in later})


def shared_spec(specs: Sequence[TreeSpec]) -> TreeSpec:
    """Return the settings of one fit that can be transformed into each of these."""
    shared, varied = {}, False
    for name, _, loosest in TRANSFORMS:
        values = [getattr(spec, name) for spec in specs]
        # Transforms do not commute, so all from the first that varies wait for each candidate.
        varied |= len(set(values)) > 1
        if varied:
            shared[name] = loosest(values) if loosest else getattr(_OFF, name)
    return replace(specs[0], **shared)
