"""Derive from a grown forest the forest that stricter settings would have given.

No random draw in a node depends on the limits of growth. So the tree for `max_depth=3` is exactly
the tree for `max_depth=10`, truncated at depth 3. A *transform* applies one such parameter to trees
that are already grown, by pruning them or by shrinking their values.

A fit uses the transforms for the parameters that the grower does not apply itself. A sweep uses all
of them, to get the forests for many values of these parameters from a single fit.

All settings in this module must have been through `TreeSettings.resolved`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.heap import allocate_heap
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.traversal.structure import accumulate_net_gains, mark_best_first
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings

# As in the grower, a gain that equals the limit passes. Here it has more rounding error.
_GAIN_TOLERANCE = 1e-10


class _ForestTransformer:
    """Applies transforms to one forest, and caches what several values of a parameter share."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest

    @cached_property
    def _gains_and_scales(self) -> tuple[F64, F64]:
        return self.forest.split_gains()

    @cached_property
    def _depths(self) -> I64:
        return self.forest.node_depths()

    @cached_property
    def _children(self) -> tuple[I64, Array]:
        return self.forest.children()

    def _keep_splits(self, keep: Array) -> Forest:
        return self.forest.keep_splits(keep, self._children)

    def _as_gains(self, impurity: float) -> F64:
        """Return, for each node, the scaled gain that lowers its tree's impurity by this much.

        A tree's impurity is the weighted mean over its leaves, so that gain is
        `impurity * root weight / scale**2`.
        """
        forest, scales = self.forest, self._gains_and_scales[1]
        with np.errstate(over="ignore"):
            by_tree = impurity * forest.weights[forest.roots] / scales / scales
        return np.repeat(by_tree, forest.tree_sizes)

    def prune_by_size(self, min_rows: int) -> Forest:
        """Keep the splits of nodes that have at least `min_rows` distinct in-bag rows."""
        return self._keep_splits(self.forest.sizes >= min_rows)

    def prune_by_gain(self, min_decrease: float) -> Forest:
        """Keep the splits for which `gain / root weight >= min_decrease`."""
        min_gains = self._as_gains(min_decrease) * (1 - _GAIN_TOLERANCE)
        return self._keep_splits(self._gains_and_scales[0] >= min_gains)

    def truncate(self, max_depth: int) -> Forest:
        """Turn the nodes at `max_depth` into leaves."""
        if max_depth >= self.forest.depths.max():
            return self.forest
        return self._keep_splits(self._depths < max_depth)

    def prune_best_first(self, max_leaves: int) -> Forest:
        """Keep the `max_leaves - 1` splits of each tree that best-first growth would make."""
        forest, gains = self.forest, self._gains_and_scales[0]
        heap = allocate_heap(int(forest.tree_sizes.max()))
        n_splits = int(min(max_leaves - 1, forest.n_nodes))
        keep = np.zeros(forest.n_nodes, bool)
        mark_best_first(self._children[0], gains, forest.roots, n_splits, heap, keep)
        return self._keep_splits(keep)

    def prune_by_cost_complexity(self, alpha: float) -> Forest:
        """Apply minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

        The result is the smallest subtree that minimises `impurity + alpha * n_leaves`. Each split
        adds one leaf, so the best subtree that begins with a split lowers that sum by

            net(node) = gain / root weight - alpha + max(net(left), 0) + max(net(right), 0)

        where a leaf has `net = 0`. A split is kept if its `net` is positive.
        """
        lefts, splits = self._children
        net_gains = np.where(splits, self._gains_and_scales[0] - self._as_gains(alpha), 0.0)
        accumulate_net_gains(lefts, splits, net_gains)
        return self._keep_splits(net_gains > 0)

    def shrink(self, shrinkage: float) -> Forest:
        """Apply hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022).

        A leaf then predicts the root's value plus, for each step from a parent to a child,

            (child's value - parent's value) / (1 + shrinkage / parent's weight)
        """
        return self.forest.with_shrinkage(shrinkage)


class Transform(NamedTuple):
    """How to apply one parameter to a grown forest.

    Attributes
    ----------
    parameter
        The field of `TreeSettings`. Its default must turn the transform off.
    apply
        Returns the forest for one value of the parameter.
    loosest
        Picks, of several values, the one that prunes least. It is set only for the limits that the
        grower applies by itself.
    """

    parameter: str
    apply: Callable[[_ForestTransformer, Any], Forest]
    loosest: Callable[[Sequence[Any]], Any] | None = None


# Transforms apply in this order. The limits that the grower applies by itself must come first.
TRANSFORMS = (
    Transform("min_samples_split", _ForestTransformer.prune_by_size, min),
    Transform("min_impurity_decrease", _ForestTransformer.prune_by_gain, min),
    Transform("max_depth", _ForestTransformer.truncate, max),
    Transform("max_leaf_nodes", _ForestTransformer.prune_best_first),
    Transform("ccp_alpha", _ForestTransformer.prune_by_cost_complexity),
    Transform("shrinkage", _ForestTransformer.shrink),
)
_DEFAULTS = TreeSettings()
_AFTER_GROWING = [step.parameter for step in TRANSFORMS if step.loosest is None]


def transform_values(settings: TreeSettings) -> tuple[Any, ...]:
    """Return the value of each transform's parameter, in the order of `TRANSFORMS`."""
    return tuple(getattr(settings, step.parameter) for step in TRANSFORMS)


def transform_each(
    forest: Forest, current: TreeSettings, wanted: Sequence[TreeSettings], first_step: int = 0
) -> Iterator[tuple[TreeSettings, Forest]]:
    """Yield each of the `wanted` settings with its forest, in no particular order.

    `forest` must have the `current` settings, which are at least as loose as all wanted ones.
    Settings that agree on the first few transforms share the work of applying those. Only the
    recursion passes `first_step`, the index of the next transform.
    """
    if first_step == len(TRANSFORMS):
        yield from ((settings, forest) for settings in wanted)
        return
    step, transformer = TRANSFORMS[first_step], _ForestTransformer(forest)
    by_value = defaultdict(list)
    for settings in wanted:
        by_value[getattr(settings, step.parameter)].append(settings)
    for value, group in by_value.items():
        is_applied = value == getattr(current, step.parameter)
        transformed = forest if is_applied else step.apply(transformer, value)
        yield from transform_each(transformed, current, group, first_step + 1)


def transform(forest: Forest, current: TreeSettings, wanted: TreeSettings) -> Forest:
    """Return the forest for the `wanted` settings, from one with the looser `current` settings."""
    return next(transform_each(forest, current, [wanted]))[1]


def as_grown(settings: TreeSettings) -> TreeSettings:
    """Return the settings with the transforms that come after growing turned off."""
    return replace(settings, **{name: getattr(_DEFAULTS, name) for name in _AFTER_GROWING})


def is_pruned(settings: TreeSettings) -> bool:
    """Return whether trees with these settings are pruned after they are grown."""
    pruning = (name for name in _AFTER_GROWING if name != "shrinkage")
    return any(getattr(settings, name) != getattr(_DEFAULTS, name) for name in pruning)


def shared_settings(candidates: Sequence[TreeSettings]) -> TreeSettings:
    """Return the settings of a single fit from which transforms can derive each candidate.

    The candidates may differ only in the parameters of `TRANSFORMS`. Transforms do not commute, so
    once one parameter varies, all later ones are loosened too, and are applied for each candidate.
    """
    shared = {}
    earlier_varies = False
    for name, _, loosest in TRANSFORMS:
        values = [getattr(settings, name) for settings in candidates]
        if name == "max_leaf_nodes" and not earlier_varies and None not in values:
            shared[name] = max(values)  # A best-first tree contains all smaller best-first trees.
        elif earlier_varies or len(set(values)) > 1:
            shared[name] = loosest(values) if loosest else getattr(_DEFAULTS, name)
        earlier_varies |= len(set(values)) > 1
    return replace(candidates[0], **shared)
