"""Make a forest's arrays small for a file, without losing a bit. Pickles hold them plain.

Whatever can be guessed from other arrays is stored as its XOR with the guess, which is mostly zero
bytes. Each array is then deflated, a byte of each item at a time.
"""

import zlib
from typing import Any

import numpy as np

from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.traversal.predictive_coding import FIRST_VALUE, WEIGHT, flip_guessed_bits
from fastbag.model.file.container import ModelContents

_COLUMNS = (
    "sizes",
    "weights",
    "impurities",
)  # Before the values, as `predictive_coding.py` numbers them.
_MAX_COUNT = 2.0**32


def _deflated(array: Array, dtype: Any) -> Array:
    items = np.ascontiguousarray(array, dtype).reshape(-1, 1)
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)
    parts = [deflater.compress(plane.tobytes()) for plane in items.view(np.uint8).T]
    return np.frombuffer(b"".join([*parts, deflater.flush()]), np.uint8)


def _inflated(stream: Array, dtype: Any, count: int) -> Array:
    size = np.dtype(dtype).itemsize
    try:
        planes = zlib.decompressobj().decompress(stream.tobytes(), count * size + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    return np.frombuffer(planes, np.uint8).reshape(size, count).T.copy().view(dtype)[:, 0]


def _xor(one: F64, other: F64) -> F64:
    return (one.view(np.uint64) ^ other.view(np.uint64)).view(np.float64)


def _roots_of_splits(starts: I64, splits: Array) -> I64:
    return np.repeat(starts[:-1], np.diff(starts))[splits]


def _guessed_shares(counts: Array, weights: F64, lengths: Array) -> F64:
    return np.divide(counts, np.repeat(weights, lengths), np.ones(len(counts)), where=counts > 0)


def packed(contents: ModelContents) -> ModelContents:
    arrays, of_classes = dict(contents.arrays), bool(contents.description["classes"])
    starts, splits, values = arrays["forest/starts"], *_pop(arrays, "splits", "values")
    lefts, tests, thresholds = _pop(arrays, "lefts", "tests", "thresholds")
    parents, lefts = np.flatnonzero(splits), lefts + _roots_of_splits(starts, splits)
    table = np.empty((FIRST_VALUE + values.shape[1], len(splits)))
    table[:FIRST_VALUE], table[FIRST_VALUE:] = _pop(arrays, *_COLUMNS), values.T
    streams = {
        "splits": np.packbits(splits),
        "offsets": _deflated(lefts - parents, np.uint32),
        "tests": _deflated(tests, np.uint32),
        "thresholds": _deflated(thresholds, np.float64),
        "close_sides": _deflated(arrays.pop("forest/close_sides"), np.uint8),
    }
    if "forest/lengths" in arrays:
        lengths, channels, shares = _pop(arrays, "lengths", "channels", "shares")
        counts = np.rint(np.minimum(shares * np.repeat(table[WEIGHT], lengths), _MAX_COUNT - 1))
        counts *= (shares < 1) & (_guessed_shares(counts, table[WEIGHT], lengths) == shares)
        wrong = _xor(shares, _guessed_shares(counts, table[WEIGHT], lengths))
        streams["lengths"] = _deflated(lengths, np.uint16)
        streams["channels"] = _deflated(channels, np.uint16)
        streams["counts"] = _deflated(counts, np.uint32)
        streams["shares"] = _deflated(wrong, np.float64)
    if of_classes and values.shape[1] == 2:
        streams["seconds"] = _deflated(_xor(table[-1], 1 - table[-2]), np.float64)
        table = table[:-1]
    flip_guessed_bits(table, parents, lefts, _factor(of_classes, values.shape[1]))
    streams["leaves"] = _deflated(table[:, ~splits], np.float64)
    streams["parents"] = _deflated(table[:, splits], np.float64)
    return contents._replace(arrays=arrays | {f"packed/{k}": a for k, a in streams.items()})


def _pop(arrays: dict[str, Array], *names: str) -> list[Array]:
    return [arrays.pop(f"forest/{name}") for name in names]


def _factor(of_classes: bool, width: int) -> float:
    """Gini impurity is twice the variance of one of two classes."""
    return 2.0 if of_classes else 1 / width


def unpacked(arrays: dict[str, Array], starts: I64, width: int, of_classes: bool) -> dict[str, Any]:
    """Return the plain arrays, which are unchecked. `starts` must be valid."""

    def read(name: str, dtype: Any, count: int) -> Array:
        return _inflated(arrays[f"packed/{name}"], dtype, count)

    splits = np.unpackbits(arrays["packed/splits"])[: starts[-1]] > 0
    n_nodes, parents = len(splits), np.flatnonzero(splits)
    lefts = parents + read("offsets", np.uint32, len(parents))
    if n_nodes != starts[-1] or (lefts + 1 >= n_nodes).any():
        raise ValueError("invalid packed/offsets")
    is_listed, has_seconds = "packed/lengths" in arrays, of_classes and width == 2
    n_columns = FIRST_VALUE + (0 if is_listed else width - has_seconds)
    parts = [
        read(name, np.float64, n_columns * count).reshape(n_columns, count)
        for name, count in [("leaves", n_nodes - len(parents)), ("parents", len(parents))]
    ]
    table = np.empty((n_columns + has_seconds, n_nodes))
    table[:n_columns, ~splits], table[:n_columns, splits] = parts
    falling = parents[::-1].copy(), lefts[::-1].copy()
    flip_guessed_bits(table[:n_columns], *falling, _factor(of_classes, width))
    if has_seconds:
        table[-1] = _xor(read("seconds", np.float64, n_nodes), 1 - table[-2])
    plain = dict(zip(_COLUMNS, table, strict=False)) | {
        "splits": splits,
        "lefts": lefts - _roots_of_splits(starts, splits),
        "tests": read("tests", np.uint32, len(parents)),
        "thresholds": read("thresholds", np.float64, len(parents)),
        "values": table[FIRST_VALUE:].T.copy(),
    }
    with np.errstate(invalid="ignore"):
        plain["sizes"] = plain["sizes"].astype(np.int64)
    plain["impurities"] = plain["impurities"].copy()  # A view would keep all of the table.
    if "packed/close_sides" in arrays:
        plain["close_sides"] = read("close_sides", np.uint8, len(parents))
    if is_listed:
        lengths = plain["lengths"] = read("lengths", np.uint16, n_nodes)
        plain["channels"] = read("channels", np.uint16, count := int(lengths.sum(dtype=np.int64)))
        guesses = _guessed_shares(read("counts", np.uint32, count), table[WEIGHT], lengths)
        plain["shares"] = _xor(read("shares", np.float64, count), guesses)
    return {f"forest/{name}": array for name, array in plain.items()}
