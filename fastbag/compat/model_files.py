"""Migrate the contents of a model file, or of a pickle, from an earlier format to the current one.

docs/model-file.md describes the formats.
"""

from typing import Any

import numpy as np

Entries = dict[str, Any]
_SQUARED_ERROR = "neg_mean_squared_error"


def migrate(version: int, description: Entries, arrays: Entries) -> tuple[Entries, Entries]:
    """Return a model's description and arrays in the current format."""
    description, arrays = dict(description), dict(arrays)
    if version < 2:
        _move_texts_to_arrays(description, arrays)
    if version < 3 and description["classes"]:
        _make_class_shares_sparse(arrays)
    if version < 4:
        description |= {"derived": [], "search": {}}
    if version < 5:
        description["float32"] = False
    if version < 6 and "results/oob_error_curve_" in arrays:
        _add_validation_scores(description, float(arrays["results/oob_error_curve_"][-1]))
    return description, arrays


def _add_validation_scores(description: Entries, error: float) -> None:
    """Format 5 did not say which metric its `oob_score` was, but that of its curve is known."""
    if np.isfinite(error):
        scores = {"accuracy": 1 - error} if description["classes"] else {_SQUARED_ERROR: -error}
        stored = {"method": "out-of-bag rows", "scores": scores, "standard_errors": {}}
        description["validation"] = stored


def _move_texts_to_arrays(description: Entries, arrays: Entries) -> None:
    """Format 1 kept names and levels in the description, and matched levels only exactly."""
    encoded: list[bytes] = []

    def add(texts: list[str]) -> list[int]:
        first = len(encoded)
        encoded.extend(str.encode(text, errors="surrogatepass") for text in texts)
        return [first, len(encoded)]

    is_named = description["names"] is not None
    description["names"] = add(description["names"]) if is_named else None
    description["named"], description["missing"] = is_named, []
    description["columns"] = [
        [position, column | {"levels": add(column["levels"]), "literal": True}]
        for position, column in description["columns"]
    ]
    arrays["texts/bytes"] = np.frombuffer(b"".join(encoded), np.uint8)
    arrays["texts/ends"] = np.cumsum([len(text) for text in encoded], dtype=np.int64)


def _make_class_shares_sparse(arrays: Entries) -> None:
    """Format 2 stored every class's share in every node, even with more than two classes."""
    values = arrays.get("forest/values", np.empty((0, 0)))
    if values.shape[1] > 2:
        arrays["forest/values"] = np.empty((len(values), 0))
        arrays["forest/lengths"] = np.count_nonzero(values, axis=1)
        arrays["forest/channels"] = np.nonzero(values)[1]
        arrays["forest/shares"] = values[values != 0]
