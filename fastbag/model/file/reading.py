"""Rebuild a fitted model from its stored contents. This is the inverse of `writing.py`.

The kernels check no bounds, and anyone can give an altered file a valid checksum. So every index,
shape and link that a kernel will follow is checked here. The contents are first migrated to the
current format, by `compat/model_files.py`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from fastbag.compat.model_files import migrate
from fastbag.data.arrays import MAX_CLASSES, MAX_DRAWS, MAX_FEATURES, MAX_ROWS
from fastbag.data.columns.column import KINDS, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.formats import PARSERS
from fastbag.data.columns.numbers import DECIMAL_MARKS
from fastbag.data.columns.times import DATE_ORDERS
from fastbag.data.derived import (
    CYCLES,
    N_FOLDS,
    CalendarPhase,
    ColumnDifference,
    DerivedColumn,
    TargetMeans,
)
from fastbag.data.outputs import Outputs, check_threshold
from fastbag.data.profile import Profile
from fastbag.data.schema import Schema
from fastbag.kernels.layout import MAX_INT64
from fastbag.kernels.statistics.quantiles import LeafSamples
from fastbag.model.bags import BagSampler, EnsembleBags, Stratum
from fastbag.model.calibration import Calibration, LinearCalibration, TemperatureScaling
from fastbag.model.criteria import is_criterion
from fastbag.model.file import container
from fastbag.model.file.checking import StoredArrays, checked_integer, require
from fastbag.model.file.container import COLUMN_DEFAULTS, ModelContents
from fastbag.model.file.packing import unpack_leaf_samples
from fastbag.model.file.reading_trees import read_boosted, read_forest
from fastbag.model.file.texts import TextReader
from fastbag.model.fit_records import TrainingSummary, ValidationScores
from fastbag.model.fitted import Component, FittedModel
from fastbag.model.forest import Forest
from fastbag.model.intervals import COVERAGES, ConformalCalibration
from fastbag.model.members import Members
from fastbag.model.quantiles import MIN_SHARE, LegacyCalibration, QuantileIndex

_MAX_OFFSET = 10**308  # About the largest number that a float can hold.
_MembersFactory = Callable[[Outputs], Members]


def read_model(path: Path) -> FittedModel:
    """Return the model in a model file, without an estimator around it."""
    return from_contents(container.read_container(path), path)


def from_contents(
    contents: ModelContents, source: object, make_members: _MembersFactory | None = None
) -> FittedModel:
    """Return the stored model, or raise a `ValueError` that names `source` if it is invalid.

    `make_members` builds the members if they are not compiled trees. Only pickles hold such models.
    """
    container.check_version(contents.format, source)
    with container.reporting_damage(source):
        description, arrays = migrate(*contents)
        return _model(description, StoredArrays(arrays), make_members)


def _model(
    description: dict[str, Any], arrays: StoredArrays, make_members: _MembersFactory | None
) -> FittedModel:
    data = arrays.shaped("texts/bytes", "u", None)
    texts = TextReader(data, arrays.integers("texts/ends", 0, len(data), None))
    schema, outputs = _schema(description, arrays, texts), _outputs(description, texts)
    quantiles = blend = boosted = None
    require(make_members or schema.n_features <= MAX_FEATURES, "width")
    if "boosting/rounds" in arrays:
        sizes = schema.n_features, outputs.n_values
        boosted = read_boosted(arrays.under("boosting/"), description["learning_rate"], *sizes)
        require(not outputs.classes or "calibration/floors" in arrays, "calibration")
    if make_members:
        members = make_members(outputs)
    elif boosted and "blend" not in description:
        members = boosted
    else:
        criterion = description["template"]["tree"]["criterion"]
        require(is_criterion(criterion, bool(outputs.classes)), "criterion")
        members = forest = read_forest(arrays, schema.n_features, outputs, criterion)
        if "packed/samples/lengths" in arrays:
            arrays.update(unpack_leaf_samples(arrays, forest.weights, forest.n_values))
        quantiles = _quantiles(arrays, forest) if "quantiles/starts" in arrays else None
    features = _bags(description["features"], arrays, len(members))
    for _, bags in features.parts:
        require(bags.groups is None and bags.fixed_counts is None, "features")
        require(len(bags.strata) == 1, "features")
        require(bags.strata[0].draws <= bags.n_units == schema.n_features, "features")
    results = {key.removeprefix("results/"): arrays[key] for key in arrays if "results/" in key}
    if results:
        results["oob_score_"] = description["oob_score"]
    rows = _bags(description["rows"], arrays, len(members))
    if boosted and members is not boosted:
        weight, stored_bags = description["blend"]["weight"], description["blend"]["rows"]
        blend = Component(boosted, weight, _bags(stored_bags, arrays, len(boosted)))
        require(isinstance(weight, float) and 0 < weight <= 1, "weight of the blend")
        require(blend.row_bags.row_counts() == rows.row_counts(), "bags")
    arrays.setdefault("weightless_rows", np.empty(0, np.int64))
    return FittedModel(
        schema=schema,
        outputs=outputs,
        members=members,
        seed=checked_integer(description["seed"], 0, 2**63, "seed"),
        row_bags=rows,
        feature_bags=features,
        checksums=frozenset(description["checksums"]),
        out_of_bag=results,
        quantiles=quantiles,
        calibration=_calibration(arrays, outputs),
        search_results=_search_results(description["search"]),
        saw_float32=bool(description["float32"]),
        zero_weight_rows=arrays.integers("weightless_rows", 0, max(rows.row_counts()) - 1, None),
        blend=blend,
        summary=_summary(arrays, schema, outputs),
        validation=_validation(description["validation"]) if "validation" in description else None,
    )


def _summary(arrays: StoredArrays, schema: Schema, outputs: Outputs) -> TrainingSummary | None:
    if "training/target_means" not in arrays:
        return None
    ranges = None
    if "training/ranges" in arrays:
        ranges = arrays.shaped("training/ranges", "f", 2, schema.n_columns).astype(np.float64)
    return TrainingSummary(arrays.floats("training/target_means", outputs.n_values), ranges)


def _validation(stored: dict[str, Any]) -> ValidationScores:
    found = ValidationScores(stored["method"], stored["scores"], stored["standard_errors"])
    figures = [*found.scores.values(), *found.standard_errors.values()]
    require(isinstance(found.method, str) and all(type(f) is float for f in figures), "validation")
    return found


def _calibration(arrays: StoredArrays, outputs: Outputs) -> Calibration | None:
    if "calibration/line" in arrays and not outputs.classes:
        return LinearCalibration(*arrays.floats("calibration/line", 4, outputs.n_outputs))
    if "calibration/power" in arrays and outputs.classes:
        [exponent] = arrays.floats("calibration/power", 1, low=MIN_SHARE)
        floors = None
        if "calibration/floors" in arrays:
            floors = arrays.floats("calibration/floors", outputs.n_values, low=MIN_SHARE)
        return TemperatureScaling(float(exponent), outputs.class_ends, floors)
    return None


def _search_results(stored: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the tuner's results. JSON has turned each tuple into a list."""
    if not stored:
        return {}
    params = [
        {name: tuple(value) if isinstance(value, list) else value for name, value in each.items()}
        for each in stored["params"]
    ]
    require(all(isinstance(each["derive"], tuple) for each in params), "search")
    require(0 < len(params) == len(stored["trees"]) == len(stored["score"]), "search")
    return stored | {"params": params}


def _schema(description: dict[str, Any], arrays: StoredArrays, texts: TextReader) -> Schema:
    n_columns = checked_integer(description["width"], 1, 2**63, "width")
    names = description["names"] and texts.get(description["names"])
    require(names is None or len(set(names)) == len(names) == n_columns, "names")
    columns = {}
    for position, stored in description["columns"]:
        levels = texts.get(stored.get("levels", [0, 0]))
        column = Column(*(COLUMN_DEFAULTS | stored | {"levels": levels}).values())
        require(column.kind in KINDS and isinstance(column.pattern, str), "column")
        require(column.format in ("", *DECIMAL_MARKS, *DATE_ORDERS), "column format")
        require(column.level_kind in ("", *PARSERS), "kind of levels")
        require(column.levels or column.kind != TEXT, "levels")
        require(isinstance(column.largest_percentage, float), "percentage")
        require(column.zone == "" or ZoneInfo(column.zone), "time zone")
        limit = _MAX_OFFSET if column.kind == NUMBER else MAX_INT64
        checked_integer(column.offset, -limit, limit, "column offset")
        columns[checked_integer(position, 0, n_columns - 1, "column position")] = column
    missing = tuple(description["missing"])
    require(all(isinstance(marker, str) for marker in missing), "missing")
    derived = tuple(
        _derived(stored, n_columns, columns, arrays, texts) for stored in description["derived"]
    )
    named, raw = bool(description["named"]), "raw" in description
    encoding = description.get("encoding", "")
    require(isinstance(encoding, str), "encoding")
    profile = None
    if "profile/missing" in arrays:
        in_points = arrays.shaped("profile/in_points", "b", n_columns)
        profile = Profile(arrays.floats("profile/missing", n_columns), in_points)
    positions = description.get("categorical", ())
    categorical = tuple(checked_integer(at, 0, n_columns - 1, "categorical") for at in positions)
    return Schema(
        n_columns, names, columns, named, missing, raw, derived, encoding, profile, categorical
    )


def _derived(
    stored: dict[str, Any],
    n_columns: int,
    columns: dict[int, Column],
    arrays: StoredArrays,
    texts: TextReader,
) -> DerivedColumn:
    source = checked_integer(stored["source"], 0, n_columns - 1, "derived column")
    if "other" in stored:
        other, factor = (
            checked_integer(stored["other"], 0, n_columns - 1, "derived column"),
            stored["factor"],
        )
        require(
            other != source and isinstance(factor, float) and np.isfinite(factor), "derived column"
        )
        return ColumnDifference(source, other, factor)
    column = columns[source]
    if "cycle" in stored:
        require(column.kind == TIME and stored["cycle"] in CYCLES, "derived column")
        return CalendarPhase(source, stored["cycle"])
    require(column.kind == TEXT, "derived column")
    [meaning] = texts.get(stored["meaning"])
    table = arrays.floats(stored["table"], N_FOLDS + 1, len(column.levels) + 1)
    return TargetMeans(source, meaning, table)


def _outputs(description: dict[str, Any], texts: TextReader) -> Outputs:
    count = checked_integer(description["outputs"], 1, MAX_FEATURES, "outputs")
    classes = []
    for labels in description["classes"]:
        dtype = np.dtype(labels["dtype"])
        values = list(texts.get(labels["texts"])) if "texts" in labels else labels["values"]
        require(dtype.itemsize <= 16 and dtype.kind in "biufmMUO", "classes")
        require(isinstance(values, list), "classes")
        require(0 < len(set(values)) == len(values) <= MAX_CLASSES, "classes")
        classes.append(np.array(values, dtype))
    require(len(classes) in (0, count) and sum(map(len, classes)) <= MAX_CLASSES, "classes")
    names, threshold = texts.get(description.get("targets", [0, 0])), description.get("threshold")
    require(len(names) in (0, count), "targets")
    require(threshold is None or isinstance(threshold, float), "threshold")
    outputs = Outputs(count, tuple(classes), tuple(names), threshold)
    check_threshold(threshold, outputs)
    return outputs


def _bags(parts: list[Any], arrays: StoredArrays, n_trees: int) -> EnsembleBags:
    """Return the bags of `n_trees` members, from the description of each fit's sampler."""
    bags, start = EnsembleBags(), 0
    for part in parts:
        stop = checked_integer(part["stop"], start + 1, n_trees, "bags")
        n_units, replace = (
            checked_integer(part["units"], 1, MAX_ROWS, "bags"),
            bool(part["replace"]),
        )
        groups = part["groups"] and arrays.integers(part["groups"], 0, n_units - 1, None)
        counts = part["given"] and arrays.integers(part["given"], 0, MAX_DRAWS, stop, n_units)
        strata = [_stratum(stratum, arrays, n_units, replace) for stratum in part["strata"]]
        require(bool(strata) == (counts is None), "bags")
        require(sum(stratum.size for stratum in strata) <= n_units, "bags")
        seed, stream = (
            checked_integer(part[name], 0, 2**63, "bags") for name in ("seed", "stream")
        )
        counts = None if counts is None else counts.astype(np.int32)
        groups = None if groups is None else groups.astype(np.int64)
        n_folds = checked_integer(part.get("folds", 0), 0, n_units, "bags")
        sampler = BagSampler(seed, n_units, strata, replace, groups, counts, stream, n_folds)
        bags = bags.with_part(slice(start, stop), sampler)
        start = stop
    require(start == n_trees, "bags")
    return bags


def _stratum(stored: list[Any], arrays: StoredArrays, n_units: int, replace: bool) -> Stratum:
    units_key, draws, cumulative_key = stored
    units = n_units if units_key is None else arrays.integers(units_key, 0, n_units - 1, None)
    size = units if isinstance(units, int) else len(units)
    require(size > 0, "bags")
    stratum = Stratum.of(units, checked_integer(draws, 1, MAX_DRAWS if replace else size, "draws"))
    if cumulative_key is None:
        return stratum
    cumulative = arrays.floats(cumulative_key, size, low=0)
    require(cumulative[-1] == 1 and (np.diff(cumulative) >= 0).all(), cumulative_key)
    return stratum.with_cumulative(cumulative)


def _quantiles(arrays: StoredArrays, forest: Forest) -> QuantileIndex:
    """Return the quantile index.

    A model from formats 1 to 3 stores its calibration rows in place of conformity scores, even
    after it has been saved again in the current format. It gets a `LegacyCalibration`.
    """
    shares = arrays.floats("quantiles/shares", None, low=MIN_SHARE)
    starts = arrays.integers("quantiles/starts", 0, len(shares), forest.starts[-1] + 1)
    require((np.diff(starts) >= 0).all(), "quantiles")
    samples = []
    for suffix in ("", *range(1, forest.n_values)):
        targets = arrays.floats(f"quantiles/targets{suffix}", None)
        indices = arrays.integers(f"quantiles/places{suffix}", 0, len(targets) - 1, len(shares))
        require((np.diff(targets) > 0).all(), "quantiles")
        samples.append(LeafSamples(starts, indices.astype(np.uint32), shares, targets))
    if "quantiles/reaches" in arrays or forest.n_values > 1:
        margins = arrays.floats("quantiles/margins", forest.n_values, len(COVERAGES), finite=False)
        level_scores = arrays.floats("quantiles/reaches", forest.n_values, None)
        shifted = limits = None
        if "quantiles/shifted" in arrays:
            shifted = arrays.shaped("quantiles/shifted", "b", forest.n_values)
        if "quantiles/limits" in arrays:
            limits = arrays.floats("quantiles/limits", 2, forest.n_values, finite=False)
        conformal = list(map(ConformalCalibration, margins, level_scores))
        return QuantileIndex(tuple(samples), conformal, shifted, limits)
    targets = arrays.floats("quantiles/held_out_targets", None)
    last_nodes = np.diff(forest.starts) - 1
    leaves = arrays.integers("quantiles/held_out_leaves", -1, last_nodes, len(targets), len(forest))
    return QuantileIndex(tuple(samples), LegacyCalibration(leaves.astype(np.int32), targets))
