"""Sum a node's rows by the level of a categorical feature, and put the levels in order.

For squared error, and for two classes, the best of all sets of levels is a prefix of the levels in
the order of their mean targets (Fisher, 1958; Breiman et al., 1984). So the search for a set split
is a scan of that order, as if it were a numeric feature. docs/set-splits.md explains it.

Here a *level* is a rank plus one, so that missing values are level 0 and are ordered like any
other. The table lists only the levels that occur in the node, and its time never depends on the
number of the others. A level's *position* is its index in that list.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import (
    F64,
    I32,
    I64,
    LOW_32_BITS,
    MAX_INT64,
    TINY,
    U32,
    Node,
    RankTiles,
    as_int,
)
from fastbag.kernels.level_sets import ListBuffer, write_set
from fastbag.kernels.splitters.features import FeatureSubset, column_start, feature_in
from fastbag.kernels.vectors.lanes import LANES, float_bits, load, store, to_lanes, where
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_by_rank

ROWS, WEIGHT, FIRST_SUM = range(3)  # The lines of `LevelTable.sums`.
_MISSING_LEVEL, _UNLISTED = 0, -1
_MAX_ENUMERATED = 128  # Beyond this many levels, a radix sort is faster than comparing all pairs.
_POWER_ITERATIONS = 8
_STATE = np.dtype([(name, np.int64) for name in ("size", "n_left", "n_best", "missing_right")])


class Categories(NamedTuple):
    """The levels of the categorical features. Both arrays are empty if there are none."""

    values: F64  # For one feature after another, the value of each level: NaN, and then ascending.
    starts: I64  # (n_features + 1,): where each feature's values begin. A numeric one has none.


NO_CATEGORIES = Categories(np.frombuffer(b"", np.float64), np.frombuffer(b"", np.int64))


class LevelTable(NamedTuple):
    """One thread's memory for set splits: a feature's levels in a node, and the best set so far."""

    categories: Categories
    features: U32  # The categorical features that the node tries.
    state: np.ndarray  # One `_STATE` record: how many levels are listed, and the best set's sizes.
    positions: I32  # By level. All are `_UNLISTED` between uses.
    levels: I32  # By position, like the next three.
    sums: F64  # (lines, positions): the rows, the weight and the weighted sums of the targets.
    keys: F64  # What the levels are ordered by.
    places: I32  # The index in `order`.
    order: U32  # The positions, by ascending key.
    best_levels: I32  # The levels of the best set split, beginning with those on its left.
    sides: I32  # By level: 0 if that split sends it left, and 1 if right.
    direction: F64  # By line of `sums`: a workspace for the principal component.
    sorter: Sorter


def allocate_level_table(
    categories: Categories, n_rows: int, n_slots: int, n_sums: int
) -> LevelTable:
    """Return a table for nodes of up to `n_rows` rows, with `n_sums` sums of targets."""
    n_levels = int(np.diff(categories.starts).max(initial=0))
    capacity, n_lines = min(n_levels, n_rows) + LANES, FIRST_SUM + (n_sums if n_levels else 0)
    levels, places, best_levels = np.zeros((3, capacity), np.int32)
    return LevelTable(
        categories=categories,
        features=np.empty(n_slots + LANES if n_levels else 0, np.uint32),
        state=np.zeros(1, _STATE),
        positions=np.full(n_levels, _UNLISTED, np.int32),
        levels=levels,
        sums=np.empty((n_lines, capacity)),
        keys=np.zeros(capacity),
        places=places,
        order=np.empty(capacity, np.uint32),
        best_levels=best_levels,
        sides=np.zeros(n_levels, np.int32),
        direction=np.empty(n_lines),
        sorter=allocate_sorter(capacity),
    )


@inline
def has_categories(table: LevelTable) -> bool:
    return len(table.categories.starts) > 0


@inline
def count_levels(table: LevelTable, feature: int) -> int:
    """Return a feature's number of levels in the whole of X, or 0 if it is numeric."""
    starts = table.categories.starts
    return as_int(starts[np.uint32(feature + 1)] - starts[np.uint32(feature)] if len(starts) else 0)


@inline
def set_aside_categorical(
    table: LevelTable, subset: FeatureSubset, numeric: U32
) -> tuple[FeatureSubset, int]:
    """Divide a node's features between the buffer `numeric` and `table.features`.

    The result is the subset of the numeric ones, and the number of the others.
    """
    n_numeric = n_categorical = as_int(0)
    for slot in range(subset.size):
        feature = feature_in(subset, slot)
        numeric[np.uint32(n_numeric)] = table.features[np.uint32(n_categorical)] = feature
        is_numeric = count_levels(table, feature) == 0
        n_numeric, n_categorical = n_numeric + is_numeric, n_categorical + (not is_numeric)
    return FeatureSubset(n_numeric, True, numeric), n_categorical


@inline
def level_of_row(tiles: RankTiles, feature: int, row: int) -> np.uint32:
    return np.uint32(tiles.ranks[np.uint64(column_start(tiles, feature) + row * LANES)] + 1)


@inline
def add_to_level(
    table: LevelTable, level: np.uint32, rows: float, weight: float, n_sums: int
) -> np.uint32:
    """Add rows and weight to a level, and return its position. A new level gets sums of zero."""
    if table.positions[level] == _UNLISTED:
        size = table.state[0]["size"]
        table.positions[level], table.levels[size] = size, level
        for line in range(FIRST_SUM + n_sums):
            table.sums[line, np.uint64(size)] = 0.0
        table.state[0]["size"] = size + 1
    position = np.uint32(table.positions[level])
    table.sums[ROWS, position] += rows
    table.sums[WEIGHT, position] += weight
    return position


@inline
def finish_listing(table: LevelTable) -> int:
    """Return the number of levels that were listed, and let the next feature begin a new list."""
    count, table.state[0]["size"] = as_int(table.state[0]["size"]), 0
    for level in table.levels[:count]:
        table.positions[np.uint32(level)] = _UNLISTED
    return count


@inline
def order_by_mean(table: LevelTable, count: int, line: int) -> None:
    """Order the levels by the mean of one line of their sums."""
    for position in range(count):
        table.keys[position] = table.sums[line, position] / max(table.sums[WEIGHT, position], TINY)
    order_by_keys(table, count)


@inline
def order_by_keys(table: LevelTable, count: int) -> None:
    """Write `order` and `places`. Equal keys go by level, so the rows' order cannot matter."""
    keys, levels = table.keys, table.levels
    if count > _MAX_ENUMERATED:
        radix_sort_levels(keys, levels, count, table.sorter, table.places)
    else:
        for first in range(0, count, LANES):
            own_keys, own_levels = load(keys, first), load(levels, first)
            n_lower = to_lanes(0, np.int32)
            for other in range(count):
                is_tied = (own_keys == keys[other]) & (own_levels > levels[other])
                n_lower = where((own_keys > keys[other]) | is_tied, n_lower + 1, n_lower)
            store(table.places, first, n_lower)
    for position in range(count):
        table.order[np.uint32(table.places[position])] = position


@subroutine
def radix_sort_levels(keys: F64, levels: I32, count: int, sorter: Sorter, places: I32) -> None:
    """Write `places` by three stable sorts: by level, and then by each half of the keys' bits."""
    span = 0
    for position in range(count):
        sorter.items[position] = as_int(levels[position]) << 32 | position
        span |= levels[position]
    sort_by_rank(sorter, count, span)
    for shift in (32, 0):
        for item in range(count):
            position = sorter.items[item] & LOW_32_BITS
            bits = float_bits(keys[position] + 0.0)
            ascending = bits ^ (bits >> 63 | ~MAX_INT64)  # As unsigned integers.
            sorter.items[item] = (ascending << shift & ~LOW_32_BITS) | position
        sort_by_rank(sorter, count, as_int(LOW_32_BITS))
    for place in range(count):
        places[sorter.items[place] & LOW_32_BITS] = place


@inline
def order_levels(table: LevelTable, count: int, n_sums: int) -> None:
    """Order the levels by their mean target, or with several by its first principal component."""
    if n_sums == 1:
        order_by_mean(table, count, as_int(FIRST_SUM))
    else:
        project_means(table.sums[: FIRST_SUM + n_sums], count, table.direction, table.keys)
        order_by_keys(table, count)


@subroutine
def project_means(sums: F64, count: int, direction: F64, keys: F64) -> None:
    """Write each level's score on the first principal component of the levels' mean targets.

    This is the method of Coppersmith, Hong and Hosking (1999). The component is found by power
    iteration, from the mean of the level that contributes most to the variance.
    """
    weights, lines = sums[WEIGHT, :count], range(FIRST_SUM, len(sums))
    total_weight = max(sum(weights), TINY)
    keys[:count] = 0.0
    for line in lines:
        mean = sum(sums[line, :count]) / total_weight
        for position in range(count):
            keys[position] += (sums[line, position] - mean * weights[position]) ** 2
    farthest = 0
    for position in range(count):
        keys[position] /= max(weights[position], TINY)
        farthest = position if keys[position] > keys[farthest] else farthest
    for position in range(count):
        keys[position] = position == farthest
    for _ in range(_POWER_ITERATIONS):
        centre, largest = 0.0, TINY
        for position in range(count):
            centre += keys[position] * weights[position] / total_weight
        for line in lines:
            product = 0.0
            for position in range(count):
                product += (keys[position] - centre) * sums[line, position]
            direction[line], largest = product, max(largest, abs(product))
        keys[:count] = 0.0
        for line in lines:
            for position in range(count):
                keys[position] += sums[line, position] * (direction[line] / largest)
        for position in range(count):
            key = keys[position] / max(weights[position], TINY)
            keys[position] = key if key == key else 0.0  # NaN would break the sort.


@inline
def keep_best(table: LevelTable, count: int, n_left: int) -> None:
    """Remember the split that sends the first `n_left` levels of the order to the left.

    If the node has no missing values, they follow the heavier child, or else the right one.
    """
    state, surplus, missing_side = table.state[0], 0.0, -1
    for place in range(count):
        position, side = table.order[place], as_int(place >= n_left)
        level = table.best_levels[place] = table.levels[position]
        table.sides[np.uint32(level)] = side
        surplus += table.sums[WEIGHT, position] * (2 * side - 1)
        missing_side = where(level == _MISSING_LEVEL, side, missing_side)
    state["n_left"], state["n_best"] = n_left, count
    state["missing_right"] = where(missing_side < 0, as_int(surplus >= 0), missing_side)


@inline
def write_sides(table: LevelTable, node: Node, feature: int, ranks: I32) -> None:
    """Give each row of a node the rank 0 if the best set split sends it left, and otherwise 1."""
    for index in range(node.size):
        ranks[index] = table.sides[level_of_row(node.tiles, feature, node.rows[index])]


@inline
def write_best_set(table: LevelTable, feature: int, lists: ListBuffer) -> tuple[float, bool]:
    """Store the best split's set. Return its threshold, and whether missing values go right."""
    state = table.state[0]
    missing_right, n_left = state["missing_right"] != 0, state["n_left"]
    first, stop = where(missing_right, 0, n_left), where(missing_right, n_left, state["n_best"])
    values = table.categories.values[table.categories.starts[feature] :]
    return write_set(lists, values, table.best_levels[first:stop], table.sorter), missing_right
