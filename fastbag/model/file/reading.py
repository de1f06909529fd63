"""Rebuild a model from its contents, checking all that a kernel will index."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from fastbag.compat.model_files import migrate
from fastbag.data.arrays import MAX_CLASSES, MAX_DRAWS, MAX_FEATURES, MAX_ROWS
from fastbag.data.columns.column import KINDS, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.kinds import SPELLED
from fastbag.data.columns.numbers import MARKS
from fastbag.data.columns.times import ORDERS
from fastbag.data.derived import CYCLES, N_FOLDS, Derived, LevelMeans, Phase
from fastbag.data.outputs import Outputs
from fastbag.data.profile import Profile
from fastbag.data.schema import Schema
from fastbag.kernels.layout import LOW_32_BITS, MAX_INT64, Array
from fastbag.kernels.statistics.quantiles import LeafSamples
from fastbag.model.bags import BagSampler, EnsembleBags, Stratum
from fastbag.model.calibration import Calibration, LinearCalibration, TemperatureScaling
from fastbag.model.criteria import is_criterion
from fastbag.model.file.container import (
    ModelContents,
    check_version,
    read_container,
    reporting_damage,
)
from fastbag.model.file.packing import unpacked
from fastbag.model.file.texts import TextReader
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import UNKNOWN, Forest
from fastbag.model.intervals import COVERAGES, ConformalCalibration
from fastbag.model.members import Members
from fastbag.model.quantiles import LEAST_SHARE, HeldOut, QuantileIndex
from fastbag.model.sparse_values import MAX_DENSE_CLASSES

_MAX_OFFSET = 10**308  # Any that a float can hold.


def read_model(path: Path) -> FittedModel:
    return from_contents(read_container(path), path)


def from_contents(
    contents: ModelContents,
    source: object,
    other_members: Callable[[Outputs], Members] | None = None,
) -> FittedModel:
    """Return the model. `other_members` makes its members, if they are not compiled trees."""
    check_version(contents.format, source)
    with reporting_damage(source):
        description, arrays = migrate(*contents)
        return _model(description, _Arrays(arrays), other_members)


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"invalid {what}")


def _whole(value: Any, low: int, high: int, what: str) -> int:
    _require(type(value) is int and low <= value <= high, what)
    return int(value)


class _Arrays(dict[str, Array]):
    def shaped(self, name: str, kinds: str, *shape: int | None) -> Array:
        """Return an array of one of these dtype kinds. None in the shape allows any length."""
        array = self[name]
        sizes = zip(shape, array.shape, strict=False)
        fits = array.ndim == len(shape) and all(want in (None, got) for want, got in sizes)
        _require(fits and array.dtype.kind in kinds, name)
        return array

    def floats(
        self, name: str, *shape: int | None, low: float = -np.inf, finite: bool = True
    ) -> Array:
        array = self.shaped(name, "fu", *shape).astype(np.float64, copy=False)
        _require((array >= low).all() and not (finite and np.isinf(array).any()), name)
        return array

    def integers(self, name: str, low: Any, high: Any, *shape: int | None) -> Array:
        array = self.shaped(name, "iu", *shape)
        _require(((array >= low) & (array <= high)).all(), name)
        return array.astype(np.int64)


def _model(
    description: dict[str, Any],
    arrays: _Arrays,
    other_members: Callable[[Outputs], Members] | None,
) -> FittedModel:
    data = arrays.shaped("texts/bytes", "u", None)
    texts = TextReader(data, arrays.integers("texts/ends", 0, len(data), None))
    schema, outputs = _schema(description, arrays, texts), _outputs(description, texts)
    members, quantiles = other_members(outputs) if other_members else None, None
    if members is None:
        criterion = description["template"]["tree"]["criterion"]
        _require(is_criterion(criterion, bool(outputs.classes)), "criterion")
        _require(schema.n_features <= MAX_FEATURES, "width")
        members = forest = _forest(arrays, schema.n_features, outputs, criterion)
        quantiles = _quantiles(arrays, forest) if "quantiles/starts" in arrays else None
    features = _history(description["features"], arrays, len(members))
    for _, bags in features.parts:
        simple = bags.groups is None and bags.given is None and len(bags.strata) == 1
        _require(simple and bags.strata[0].draws <= bags.n_units == schema.n_features, "features")
    results: dict[str, Any] = {
        name.removeprefix("results/"): array for name, array in arrays.items() if "results/" in name
    }
    if results:
        results["oob_score_"] = description["oob_score"]
    rows = _history(description["rows"], arrays, len(members))
    arrays.setdefault("weightless_rows", np.empty(0, np.int64))
    return FittedModel(
        schema=schema,
        outputs=outputs,
        members=members,
        seed=_whole(description["seed"], 0, 2**63, "seed"),
        rows=rows,
        features=features,
        checksums=frozenset(description["checksums"]),
        out_of_bag=results,
        quantiles=quantiles,
        calibration=_calibration(arrays, outputs),
        search=_search(description["search"]),
        saw_float32=bool(description["float32"]),
        zero_weight_rows=arrays.integers("weightless_rows", 0, max(rows.row_counts()) - 1, None),
    )


def _calibration(arrays: _Arrays, outputs: Outputs) -> Calibration | None:
    if "calibration/line" in arrays and not outputs.classes:
        return LinearCalibration(
            *arrays.floats("calibration/line", len(LinearCalibration._fields), outputs.count)
        )
    if "calibration/power" in arrays and outputs.classes:
        [exponent] = arrays.floats("calibration/power", 1, low=LEAST_SHARE)
        return TemperatureScaling(float(exponent), outputs.class_ends)
    return None


def _search(stored: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if not stored:
        return {}
    params = [params | {"derive": tuple(params["derive"])} for params in stored["params"]]
    _require(0 < len(params) == len(stored["trees"]) == len(stored["score"]), "search")
    return stored | {"params": params}


def _schema(description: dict[str, Any], arrays: _Arrays, texts: TextReader) -> Schema:
    width = _whole(description["width"], 1, 2**63, "width")
    names = description["names"] and texts.get(description["names"])
    _require(names is None or len(set(names)) == len(names) == width, "names")
    columns = {}
    for position, stored in description["columns"]:
        column = Column(**{**stored, "levels": texts.get(stored.get("levels", [0, 0]))})
        _require(column.kind in KINDS and isinstance(column.pattern, str), "column")
        _require(column.style in ("", *MARKS, *ORDERS), "column style")
        _require(column.level_kind in ("", *SPELLED), "kind of levels")
        _require(column.levels or column.kind != TEXT, "levels")
        _require(isinstance(column.largest_percentage, float), "percentage")
        _require(column.zone == "" or ZoneInfo(column.zone), "time zone")
        limit = _MAX_OFFSET if column.kind == NUMBER else 2**63 - 1
        _whole(column.offset, -limit, limit, "column offset")
        columns[_whole(position, 0, width - 1, "column position")] = column
    missing = tuple(description["missing"])
    _require(all(isinstance(marker, str) for marker in missing), "missing")
    derived = tuple(_derived(stored, columns, arrays, texts) for stored in description["derived"])
    named, raw = bool(description["named"]), "raw" in description
    encoding, profile = description.get("encoding", ""), None
    _require(isinstance(encoding, str), "encoding")
    if "profile/missing" in arrays:
        in_points = arrays.shaped("profile/in_points", "b", width)
        profile = Profile(arrays.floats("profile/missing", width), in_points)
    return Schema(width, names, columns, named, missing, raw, derived, encoding, profile)


def _derived(
    stored: dict[str, Any], columns: dict[int, Column], arrays: _Arrays, texts: TextReader
) -> Derived:
    column = columns[source := _whole(stored["source"], 0, MAX_FEATURES, "derived column")]
    if "cycle" in stored:
        _require(column.kind == TIME and stored["cycle"] in CYCLES, "derived column")
        return Phase(source, stored["cycle"])
    _require(column.kind == TEXT, "derived column")
    [meaning] = texts.get(stored["meaning"])
    table = arrays.floats(stored["table"], N_FOLDS + 1, len(column.levels) + 1)
    return LevelMeans(source, meaning, table)


def _outputs(description: dict[str, Any], texts: TextReader) -> Outputs:
    count, classes = _whole(description["outputs"], 1, MAX_FEATURES, "outputs"), []
    for labels in description["classes"]:
        dtype = np.dtype(labels["dtype"])
        values = list(texts.get(labels["texts"])) if "texts" in labels else labels["values"]
        _require(dtype.itemsize <= 16 and dtype.kind in "biufmMUO", "classes")
        _require(
            isinstance(values, list) and 0 < len(set(values)) == len(values) <= MAX_CLASSES,
            "classes",
        )
        classes.append(np.array(values, dtype))
    _require(len(classes) in (0, count) and sum(map(len, classes)) <= MAX_CLASSES, "classes")
    return Outputs(count, tuple(classes))


def _forest(arrays: _Arrays, n_features: int, outputs: Outputs, criterion: str) -> Forest:
    width, of_classes = outputs.n_values, bool(outputs.classes)
    starts = arrays.integers("forest/starts", 0, MAX_INT64, None)
    sizes = np.diff(starts)
    _require(len(sizes) and starts[0] == 0 and sizes.min() > 0, "tree starts")
    if "packed/splits" in arrays:
        arrays = _Arrays(arrays | unpacked(arrays, starts, width, of_classes))
    splits = arrays.shaped("forest/splits", "b", starts[-1]).view(np.uint8) > 0
    n_nodes, n_splits = len(splits), int(splits.sum())
    is_listed = of_classes and width > MAX_DENSE_CLASSES
    checked = {
        "starts": starts,
        "splits": splits,
        "depths": arrays.integers("forest/depths", 0, n_nodes, len(sizes)),
        "lefts": arrays.integers("forest/lefts", 1, np.repeat(sizes, sizes)[splits] - 2, n_splits),
        "tests": arrays.integers("forest/tests", 0, LOW_32_BITS, n_splits),
        "thresholds": arrays.floats("forest/thresholds", n_splits, finite=False),
        "values": arrays.floats("forest/values", n_nodes, 0 if is_listed else width),
        "sizes": arrays.integers("forest/sizes", 1, MAX_ROWS, n_nodes),
        "weights": arrays.floats("forest/weights", n_nodes, low=LEAST_SHARE),
        # Release 0.2.0 could round an impurity to just below zero.
        "impurities": arrays.floats("forest/impurities", n_nodes, finite=False).clip(0),
    }
    if is_listed:
        lengths = checked["lengths"] = arrays.integers("forest/lengths", ~splits, width, n_nodes)
        checked["channels"] = arrays.integers("forest/channels", 0, width - 1, lengths.sum())
        checked["shares"] = arrays.floats("forest/shares", lengths.sum(), low=0)
    if "forest/close_sides" in arrays:
        checked["close_sides"] = arrays.integers("forest/close_sides", 0, UNKNOWN, n_splits)
    if "forest/shrinkage" in arrays:
        checked["shrinkage"] = arrays.floats("forest/shrinkage", len(sizes), low=0)
    forest = Forest.from_arrays(checked, criterion, width)
    _require(forest.features().max() < n_features, "forest/tests")
    # Children that follow their parents make every walk end. One parent each makes them trees.
    lefts = forest.children()[0]
    reached = np.concatenate([forest.roots, lefts[splits], lefts[splits] + 1])
    _require((lefts > np.arange(n_nodes))[splits].all(), "child order")
    _require((np.bincount(reached, minlength=n_nodes) == 1).all(), "tree shape")
    depths = np.maximum.reduceat(forest.node_depths(), forest.roots)
    _require(np.array_equal(depths, forest.depths), "depths")
    return forest


def _history(parts: list[Any], arrays: _Arrays, n_trees: int) -> EnsembleBags:
    history, start = EnsembleBags(), 0
    for part in parts:
        stop = _whole(part["stop"], start + 1, n_trees, "bags")
        n_units, replace = _whole(part["units"], 1, MAX_ROWS, "bags"), bool(part["replace"])
        groups = part["groups"] and arrays.integers(part["groups"], 0, n_units - 1, None)
        given = part["given"] and arrays.integers(part["given"], 0, MAX_DRAWS, stop, n_units)
        strata = [_stratum(arrays, n_units, replace, *stratum) for stratum in part["strata"]]
        _require(bool(strata) == (given is None) and sum(s.size for s in strata) <= n_units, "bags")
        seed, stream = (_whole(part[name], 0, 2**63, "bags") for name in ("seed", "stream"))
        given = None if given is None else given.astype(np.int32)
        groups = None if groups is None else groups.astype(np.int64)
        history = history.then(
            slice(start, stop), BagSampler(seed, n_units, strata, replace, groups, given, stream)
        )
        start = stop
    _require(start == n_trees, "bags")
    return history


def _stratum(
    arrays: _Arrays, n_units: int, replace: bool, units: Any, draws: Any, odds: Any
) -> Stratum:
    members = n_units if units is None else arrays.integers(units, 0, n_units - 1, None)
    size = members if isinstance(members, int) else len(members)
    _require(size > 0, "bags")
    stratum = Stratum.of(members, _whole(draws, 1, MAX_DRAWS if replace else size, "draws"))
    if odds is None:
        return stratum
    cumulative = arrays.floats(odds, size, low=0)
    _require(cumulative[-1] == 1 and (np.diff(cumulative) >= 0).all(), odds)
    return stratum.weighted(cumulative)


def _quantiles(arrays: _Arrays, forest: Forest) -> QuantileIndex:
    shares = arrays.floats("quantiles/shares", None, low=LEAST_SHARE)
    starts = arrays.integers("quantiles/starts", 0, len(shares), forest.starts[-1] + 1)
    _require((np.diff(starts) >= 0).all(), "quantiles")
    residents = []
    for suffix in ("", *range(1, forest.n_values)):
        targets = arrays.floats(f"quantiles/targets{suffix}", None)
        places = arrays.integers(f"quantiles/places{suffix}", 0, len(targets) - 1, len(shares))
        _require((np.diff(targets) > 0).all(), "quantiles")
        residents.append(LeafSamples(starts, places.astype(np.uint32), shares, targets))
    if "quantiles/reaches" in arrays or forest.n_values > 1:
        margins = arrays.floats("quantiles/margins", forest.n_values, len(COVERAGES), finite=False)
        reaches = arrays.floats("quantiles/reaches", forest.n_values, None)
        shifted = limits = None
        if "quantiles/shifted" in arrays:
            shifted = arrays.shaped("quantiles/shifted", "b", forest.n_values)
        if "quantiles/limits" in arrays:
            limits = arrays.floats("quantiles/limits", 2, forest.n_values, finite=False)
        conformal = [*map(ConformalCalibration, margins, reaches)]
        return QuantileIndex(tuple(residents), conformal, shifted, limits)
    held_out = arrays.floats("quantiles/held_out_targets", None)
    last_nodes = np.diff(forest.starts) - 1
    leaves = arrays.integers(
        "quantiles/held_out_leaves", -1, last_nodes, len(held_out), len(forest)
    )
    return QuantileIndex(tuple(residents), HeldOut(leaves.astype(np.int32), held_out))
