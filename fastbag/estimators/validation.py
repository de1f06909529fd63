"""Read X and y as scikit-learn's contract asks, with its conversions and its messages."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastbag.data.arrays import MAX_CLASSES
from fastbag.data.columns.cells import is_missing
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.kernels.layout import Array
from fastbag.model.fitted import FittedModel
from fastbag.warning import warn


def read_y(y: Any, classes: bool) -> Array:
    """Return y as a (rows, outputs) array of finite floats, or of labels with none missing."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("sparse multilabel-indicator for y is not supported.")
    if classes and (labels := np.asarray(y)).dtype.kind == "O":
        if any(map(is_missing, set(labels.ravel().tolist()))):
            raise ValueError("Input y contains NaN or another missing label. Drop those rows.")
        y = check_array(labels, ensure_2d=False, dtype=None, ensure_all_finite=False)
    else:
        y = check_array(y, ensure_2d=False, dtype=None if classes else np.float64, input_name="y")
    return y.reshape(len(y), -1)


def read_training_data(X: Any, y: Any, classes: bool, raw_text: bool) -> Dataset:
    """Read the rows that a model learns its columns and classes from."""
    schema, matrix = Schema.learn(X, raw_text)
    table = read_y(y, classes)
    if table.shape[1] == 1 and np.asarray(y).ndim == 2:
        message = (
            "A column-vector y was passed when a 1d array was expected. "
            "Change its shape to (n_samples,), for example with ravel()."
        )
        warn(message, DataConversionWarning)
    outputs = Outputs.learn(table, classes)
    # The distinct labels tell the kind of target, without sorting all rows again.
    for distinct in outputs.classes:
        check_classification_targets(np.repeat(distinct[:MAX_CLASSES], 2))
    return Dataset(Features(schema, matrix), outputs, table)


def read_like_model(X: Any, y: Any, model: FittedModel, owner: str) -> Dataset:
    """Read rows for a model that has already learned them."""
    schema, outputs = model.schema, model.outputs
    return Dataset(
        Features(schema, schema.encode(X, owner)), outputs, read_y(y, bool(outputs.classes))
    )
