"""Read `categorical_features`, which names the columns that are split on sets of levels.

Its forms, and the beginnings of its error messages, are those of scikit-learn 1.10.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbag.data.columns.normalisation import text_form
from fastbag.data.names import match_names, no_column_error

FROM_DTYPE = "from_dtype"
# None, `FROM_DTYPE`, or a mask, positions or names.
CategoricalFeatures = None | str | tuple[bool, ...] | tuple[int, ...] | tuple[str, ...]


def read_categorical_features(parameter: Any) -> CategoricalFeatures:
    """Return the parameter in a hashable form, or raise if its items have the wrong type."""
    if parameter is None or isinstance(parameter, str):
        return parameter
    items = np.asarray(parameter, object)
    values = [item.item() if isinstance(item, np.generic) else item for item in items.flat]
    types = sorted({type(value).__name__ for value in values})
    if items.ndim != 1 or types not in ([], ["bool"], ["int"], ["str"]):
        got = ", ".join(types) if items.ndim == 1 else repr(parameter)
        raise ValueError(
            f"categorical_features must be an array-like of bool, int or str, got: {got}."
        )
    return tuple(values) or None


def listed_columns(
    features: CategoricalFeatures, n_columns: int, labels: Sequence[str] | None
) -> tuple[int, ...]:
    """Return the ascending positions of the columns in a mask, or in a list of positions or names.

    The other forms list none.
    """
    if not isinstance(features, tuple):
        return ()
    if isinstance(features[0], bool):
        if len(features) != n_columns:
            raise ValueError(
                "categorical_features set as a boolean mask must have shape (n_features,), got: "
                f"({len(features)},). X has {n_columns} columns."
            )
        return tuple(np.flatnonzero(features).tolist())
    if isinstance(features[0], int):
        if outside := [position for position in features if position not in range(n_columns)]:
            raise ValueError(
                "categorical_features set as integer indices must be in [0, n_features - 1], but "
                f"it has {outside[0]}, and X has {n_columns} columns."
            )
        return tuple(sorted(set(map(int, features))))
    if labels is None:
        raise ValueError(
            "categorical_features should be passed as an array of integers or as a boolean mask "
            "when the model is fitted on data without feature names."
        )
    names = list(dict.fromkeys(map(text_form, features)))
    matches = match_names(names, labels)
    for name, match in zip(names, matches, strict=True):
        if match is None:
            raise ValueError(
                f"categorical_features has an item value '{name}' which is not a valid feature "
                f"name of the training data. {no_column_error(name, labels, 'X')}"
            )
    return tuple(sorted(match for match in matches if match is not None))


def sparse_error() -> NotImplementedError:
    return NotImplementedError(
        "Categorical features not supported with sparse inputs. Pass X.toarray()."
    )
