"""Lossless compression of a forest and its leaf samples, for model files. Pickles are not packed.

There are two stages:

1. Predictive coding. Many floats can be predicted from others, such as a node's weight from its
   children's. Such a float is stored as the XOR of its bits with those of the prediction, which
   is mostly zero bytes.
2. Byte shuffling and deflate. An array is written as the first byte of every item, then the second
   byte of every item, and so on. That gives long runs, which zlib compresses.

docs/model-file.md lists the resulting arrays, under "Packing".
"""

import zlib

import numpy as np
from numpy.typing import DTypeLike

from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.traversal.predictive_coding import FIRST_VALUE, WEIGHT, xor_with_estimates
from fastbag.model.file.container import ModelContents

# The rows of the table in `predictive_coding.py` that come before the node values.
_NODE_STATISTICS = ("sizes", "weights", "impurities")
_MAX_COUNT = 2.0**32 - 1


def pack_forest(contents: ModelContents) -> ModelContents:
    """Return the contents with the arrays of nodes and leaf samples replaced by `packed/` ones."""
    arrays = dict(contents.arrays)
    if "forest/starts" in arrays:
        arrays = _pack_trees(arrays, is_classifier=bool(contents.description["classes"]))
    if "boosting/rounds" in arrays:  # Boosted trees are regression trees, even in a classifier.
        keys = [key for key in arrays if key.startswith("boosting/forest/")]
        boosted = {key.removeprefix("boosting/"): arrays.pop(key) for key in keys}
        arrays |= {f"boosting/{k}": array for k, array in _pack_trees(boosted, False).items()}
    return contents._replace(arrays=arrays)


def _pack_trees(arrays: dict[str, Array], is_classifier: bool) -> dict[str, Array]:
    """Remove the plain arrays of one forest from `arrays`, and return the rest with its streams."""

    def pop(*names: str) -> list[Array]:
        return [arrays.pop(f"forest/{name}") for name in names]

    splits, lefts, values = pop("splits", "lefts", "values")
    parents = np.flatnonzero(splits)
    lefts = lefts + _roots_of_splits(arrays["forest/starts"], splits)
    table = np.empty((FIRST_VALUE + values.shape[1], len(splits)))
    table[:FIRST_VALUE], table[FIRST_VALUE:] = pop(*_NODE_STATISTICS), values.T
    streams = {
        "splits": np.packbits(splits),
        "offsets": _compress(lefts - parents, np.uint32),
        "tests": _compress(arrays.pop("forest/tests"), np.uint32),
        "thresholds": _compress(arrays.pop("forest/thresholds"), np.float64),
        "close_sides": _compress(arrays.pop("forest/close_sides"), np.uint8),
    }
    if "forest/set_sizes" in arrays:
        streams["set_sizes"] = _compress(arrays.pop("forest/set_sizes"), np.uint32)
        streams["set_values"] = _compress(arrays.pop("forest/set_values"), np.float64)
    if "forest/lengths" in arrays:
        lengths, classes, shares = pop("lengths", "channels", "shares")
        streams["lengths"] = _compress(lengths, np.uint16)
        streams["channels"] = _compress(classes, np.uint16)
        streams["counts"], streams["shares"] = _pack_shares(shares, table[WEIGHT], lengths)
    if "quantiles/starts" in arrays:
        streams |= _pack_leaf_samples(arrays, table[WEIGHT], values.shape[1])
    if is_classifier and values.shape[1] == 2:  # The second share is about 1 minus the first.
        streams["seconds"] = _compress(_xor(table[-1], 1 - table[-2]), np.float64)
        table = table[:-1]
    xor_with_estimates(table, parents, lefts, _impurity_factor(is_classifier, values.shape[1]))
    streams["leaves"] = _compress(table[:, ~splits], np.float64)
    streams["parents"] = _compress(table[:, splits], np.float64)
    return arrays | {f"packed/{name}": stream for name, stream in streams.items()}


def unpack_forest(arrays: dict[str, Array], starts: I64, outputs: Outputs) -> dict[str, Array]:
    """Return the plain `forest/` arrays that `pack_forest` replaced.

    `starts` must be valid. Only what decoding itself indexes is checked here, so the caller must
    check the result.
    """

    def read(name: str, dtype: DTypeLike, count: int) -> Array:
        return _decompress(arrays[f"packed/{name}"], dtype, count)

    splits = np.unpackbits(arrays["packed/splits"])[: starts[-1]] > 0
    n_nodes, parents = len(splits), np.flatnonzero(splits)
    lefts = parents + read("offsets", np.uint32, len(parents))
    if n_nodes != starts[-1] or (lefts + 1 >= n_nodes).any():
        raise ValueError("invalid packed/offsets")
    n_values, is_classifier = outputs.n_values, bool(outputs.classes)
    has_sparse_values = "packed/lengths" in arrays
    has_two_classes = is_classifier and n_values == 2
    n_coded = FIRST_VALUE + (0 if has_sparse_values else n_values - has_two_classes)
    # These are decoded before the table is allocated, so that false sizes cannot exhaust memory.
    of_leaves = read("leaves", np.float64, n_coded * (n_nodes - len(parents))).reshape(n_coded, -1)
    of_parents = read("parents", np.float64, n_coded * len(parents)).reshape(n_coded, -1)
    table = np.empty((n_coded + has_two_classes, n_nodes))
    table[:n_coded, ~splits], table[:n_coded, splits] = of_leaves, of_parents
    bottom_up = parents[::-1].copy(), lefts[::-1].copy()  # A node is predicted from its children.
    xor_with_estimates(table[:n_coded], *bottom_up, _impurity_factor(is_classifier, n_values))
    if has_two_classes:
        table[-1] = _xor(read("seconds", np.float64, n_nodes), 1 - table[-2])
    plain = dict(zip(_NODE_STATISTICS, table, strict=False)) | {
        "splits": splits,
        "lefts": lefts - _roots_of_splits(starts, splits),
        "tests": read("tests", np.uint32, len(parents)),
        "thresholds": read("thresholds", np.float64, len(parents)),
        "values": table[FIRST_VALUE:].T.copy(),
    }
    with np.errstate(invalid="ignore"):
        plain["sizes"] = plain["sizes"].astype(np.int64)
    plain["impurities"] = plain["impurities"].copy()  # A view would keep the whole table alive.
    if "packed/close_sides" in arrays:  # Format 4 and earlier lack it.
        plain["close_sides"] = read("close_sides", np.uint8, len(parents))
    if "packed/set_sizes" in arrays:
        sizes = plain["set_sizes"] = read("set_sizes", np.uint32, len(parents))
        plain["set_values"] = read("set_values", np.float64, int(sizes.sum(dtype=np.int64)))
    if has_sparse_values:
        lengths = plain["lengths"] = read("lengths", np.uint16, n_nodes)
        n_entries = int(lengths.sum(dtype=np.int64))
        plain["channels"] = read("channels", np.uint16, n_entries)
        streams = arrays["packed/counts"], arrays["packed/shares"]
        plain["shares"] = _unpack_shares(*streams, table[WEIGHT], lengths)
    return {f"forest/{name}": array for name, array in plain.items()}


def _pack_leaf_samples(arrays: dict[str, Array], weights: F64, n_outputs: int) -> dict[str, Array]:
    """Remove the leaf samples from `arrays`, and return their streams. `weights` are by node."""
    starts = arrays.pop("quantiles/starts")
    lengths, used = np.diff(starts), slice(starts[0], starts[-1])
    counts, shares = _pack_shares(arrays.pop("quantiles/shares")[used], weights, lengths)
    streams = {"lengths": _compress(lengths, np.uint32), "counts": counts, "shares": shares}
    for name in _names_of_places(n_outputs):
        streams[name] = _compress(arrays.pop(f"quantiles/{name}")[used], np.uint32)
    return {f"samples/{name}": stream for name, stream in streams.items()}


def unpack_leaf_samples(arrays: dict[str, Array], weights: F64, n_outputs: int) -> dict[str, Array]:
    """Return the plain `quantiles/` arrays that `pack_forest` replaced, for the caller to check.

    `weights` are those of the nodes.
    """
    lengths = _decompress(arrays["packed/samples/lengths"], np.uint32, len(weights))
    plain = {"starts": np.append(0, np.cumsum(lengths, dtype=np.int64))}
    for name in _names_of_places(n_outputs):
        plain[name] = _decompress(
            arrays[f"packed/samples/{name}"], np.uint32, int(plain["starts"][-1])
        )
    streams = arrays["packed/samples/counts"], arrays["packed/samples/shares"]
    plain["shares"] = _unpack_shares(*streams, weights, lengths)
    return {f"quantiles/{name}": array for name, array in plain.items()}


def _names_of_places(n_outputs: int) -> list[str]:
    return [f"places{output or ''}" for output in range(n_outputs)]


def _pack_shares(shares: F64, weights: F64, lengths: Array) -> tuple[Array, Array]:
    """Return the streams of counts and of shares, where node i has `lengths[i]` of the shares."""
    weights = np.repeat(weights, lengths)
    counts = np.rint(np.minimum(shares * weights, _MAX_COUNT))
    # Zero compresses best, so it replaces each count that is not needed or not exact.
    counts *= (shares < 1) & (_predicted_shares(counts, weights) == shares)
    residuals = _xor(shares, _predicted_shares(counts, weights))
    return _compress(counts, np.uint32), _compress(residuals, np.float64)


def _unpack_shares(counts: Array, residuals: Array, weights: F64, lengths: Array) -> F64:
    """Return the shares, from the two streams of `_pack_shares`."""
    n_shares = int(lengths.sum(dtype=np.int64))
    counts = _decompress(counts, np.uint32, n_shares)  # False lengths fail before any allocation.
    predicted = _predicted_shares(counts, np.repeat(weights, lengths))
    return _xor(_decompress(residuals, np.float64, n_shares), predicted)


def _compress(array: Array, dtype: DTypeLike) -> Array:
    """Return the zlib stream of an array's shuffled bytes, after converting it to `dtype`."""
    items = np.ascontiguousarray(array, dtype).reshape(-1, 1)
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    parts = [compressor.compress(plane.tobytes()) for plane in items.view(np.uint8).T]
    return np.frombuffer(b"".join([*parts, compressor.flush()]), np.uint8)


def _decompress(stream: Array, dtype: DTypeLike, count: int) -> Array:
    """Return the `count` items of a stream. One of another length raises a `ValueError`."""
    size = np.dtype(dtype).itemsize
    try:
        planes = zlib.decompressobj().decompress(stream.tobytes(), count * size + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    return np.frombuffer(planes, np.uint8).reshape(size, count).T.copy().view(dtype)[:, 0]


def _xor(one: F64, other: F64) -> F64:
    return (one.view(np.uint64) ^ other.view(np.uint64)).view(np.float64)


def _roots_of_splits(starts: I64, splits: Array) -> I64:
    """Return, for each split, the root of its tree."""
    return np.repeat(starts[:-1], np.diff(starts))[splits]


def _predicted_shares(counts: Array, node_weights: F64) -> F64:
    """Predict each share as its count over its node's weight, or as 1 for a count of 0."""
    return np.divide(counts, node_weights, out=np.ones(len(counts)), where=counts > 0)


def _impurity_factor(is_classifier: bool, n_values: int) -> float:
    """Return the factor that turns the summed variances of a node's values into its impurity.

    Squared error is the mean over the outputs. With two classes only the first share is coded,
    and the Gini impurity is twice its variance.
    """
    return 2.0 if is_classifier else 1 / n_values
