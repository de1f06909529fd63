"""Draw the features that a node tries, as `max_features` asks.

Features are drawn without replacement by a partial Fisher-Yates shuffle. Those that are constant in
the node do not count towards `max_features`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import ALL_FEATURES, U32, Node, RankTiles, as_int
from fastbag.kernels.sampling.hashing import random_below
from fastbag.kernels.splitters.ties import FEATURE_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, Lanes, load, to_lanes, where

NO_FEATURE = -1

Rows = TypeVar("Rows")


class FeaturePool(NamedTuple):
    """The features that a tree may use, and the buffers for drawing from them."""

    features: U32  # A feature is repeated if the tree drew it more than once.
    multiplicity: U32  # By feature: how often it is in `features`.
    picks: U32  # By draw: the position in `features` that was picked.
    picked: U32  # By draw: the feature that was at that position.
    varying: U32  # By slot: the drawn features that are not constant.
    constant_in: U32  # By feature: the `start` and `size` of a node in which it was constant.


class FeatureSubset(NamedTuple):
    """The features that a node tries."""

    size: int
    drawn: bool  # If false, slot k holds feature k, so each block is a tile.
    features: U32  # By slot, if `drawn`.


class FeatureSource(Protocol):
    """A form of X other than rank tiles. For rank tiles, which the node holds, pass None."""

    def varies(self, node: Node, feature: int) -> bool:
        """Return whether the node's rows differ in a feature. NaN counts as a value."""


def allocate_pool(size: int, n_features: int) -> FeaturePool:
    """Return a pool of `size` features out of `n_features`."""
    n_blocks = math.ceil(max(n_features, size) / LANES) + 1
    return FeaturePool(
        features=np.empty(size, np.uint32),
        multiplicity=np.empty(n_features, np.uint32),
        picks=np.empty(size, np.uint32),
        picked=np.empty(size, np.uint32),
        varying=np.empty(n_blocks * LANES, np.uint32),
        constant_in=np.empty((n_features, 2), np.uint32),
    )


@inline
def reset_pool(pool: FeaturePool, features: U32) -> None:
    """Prepare the pool for a new tree that may use these features."""
    for feature in range(len(pool.multiplicity)):
        pool.multiplicity[feature] = pool.constant_in[feature, 1] = 0
    for position in range(len(pool.features)):
        pool.features[position] = features[position]
        pool.multiplicity[features[position]] += 1


@inline
def column_start(tiles: RankTiles, feature: int) -> int:
    """Return where one feature, or each of eight, begins in the tiles. Rows are `LANES` apart."""
    return (feature >> LANE_BITS) * (tiles.n_rows * LANES) + (feature & (LANES - 1))


@inline
def source_varies(source: FeatureSource | None, node: Node, feature: int) -> bool:
    """Return whether the node's rows differ in a feature."""
    if source is not None:
        return source.varies(node, feature)
    column = node.tiles.ranks[column_start(node.tiles, feature) :]
    first = column[node.rows[0] * LANES]
    for index in range(1, node.size):  # noqa: SIM110
        if column[node.rows[index] * LANES] != first:
            return True
    return False


@inline
def node_varies(rows: tuple[FeaturePool, FeatureSource | None, Node], feature: int) -> bool:
    """Return whether a feature varies in a node. One that was constant above it is not read."""
    pool, source, node = rows
    # A node that starts within the rows of an earlier node is its descendant. The unsigned
    # difference tests both ends of that range at once.
    if np.uint32(node.start - pool.constant_in[feature, 0]) < pool.constant_in[feature, 1]:
        return False
    if source_varies(source, node, feature):
        return True
    pool.constant_in[feature, 0], pool.constant_in[feature, 1] = node.start, node.size
    return False


@inline
def draw_features(
    pool: FeaturePool,
    key: np.uint64,
    max_features: int,
    varies: Callable[[Rows, int], bool],
    rows: Rows,
) -> FeatureSubset:
    """Draw features until `varies(rows, feature)` holds for `max_features`, or none are left."""
    features = pool.features
    n_drawn = n_varying = 0
    while n_varying < max_features and n_drawn < len(features):
        pick = n_drawn + random_below(key, FEATURE_KEY + n_drawn, len(features) - n_drawn)
        feature = features[pick]
        pool.picks[n_drawn] = pick
        pool.picked[n_drawn] = feature
        features[pick] = features[n_drawn]
        n_drawn += 1
        pool.varying[n_varying] = feature
        n_varying += varies(rows, as_int(feature))
    # Undo the shuffle: a node's draw must not depend on which nodes were grown before it.
    while n_drawn > 0:
        n_drawn -= 1
        features[pool.picks[n_drawn]] = pool.picked[n_drawn]
    return FeatureSubset(n_varying, True, pool.varying)


@inline
def choose_features(
    pool: FeaturePool, source: FeatureSource | None, node: Node, max_features: int
) -> FeatureSubset:
    """Return the features that the node tries: all of them, or a random draw."""
    if max_features == ALL_FEATURES:
        return FeatureSubset(len(pool.features), False, pool.varying)
    return draw_features(pool, node.key, max_features, node_varies, (pool, source, node))


@inline
def choose_varying(
    pool: FeaturePool,
    key: np.uint64,
    max_features: int,
    varies: Callable[[Rows, int], bool],
    rows: Rows,
) -> FeatureSubset:
    """Do as `choose_features` does, but leave out constant features even if all are tried."""
    if max_features != ALL_FEATURES:
        return draw_features(pool, key, max_features, varies, rows)
    count = as_int(0)
    for feature in range(len(pool.features)):
        pool.varying[np.uint32(count)] = feature
        count += varies(rows, feature)
    return FeatureSubset(count, True, pool.varying)


@inline
def features_of_block(subset: FeatureSubset, first: int) -> Lanes:
    """Return the features of the eight slots from `first` on. Unused lanes repeat the first."""
    slots = to_lanes(simd.lane_numbers(), np.int64) + first
    features = to_lanes(load(subset.features, first), np.int64) if subset.drawn else slots
    return where(slots < subset.size, features, feature_in(subset, first))


@inline
def feature_in(subset: FeatureSubset, slot: int) -> int:
    return as_int(subset.features[slot]) if subset.drawn else slot
