"""Validate X and y as scikit-learn's estimator contract asks, with its conversions and messages."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from fastbag.data.arrays import MAX_CLASSES, RawX
from fastbag.data.categorical import CategoricalFeatures
from fastbag.data.columns.cells import is_missing
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.kernels.layout import Array
from fastbag.warning import warn


class InputReader(NamedTuple):
    """How an estimator reads X and y. Estimators with equal readers can share a dataset."""

    classifies: bool
    raw_text: bool = False  # Leave text unencoded, for a base estimator with its own encoder.
    multi_output: bool = True
    categories: CategoricalFeatures = None  # Text in the columns that it lists is not parsed.

    def read(self, X: RawX, y: Any) -> Dataset:
        """Learn the schema and the classes from some training rows, and encode those rows."""
        features = Features(*Schema.learn(X, self.raw_text, self.categories))
        table = read_y(y, self.classifies)
        if table.shape[1] == 1 and np.asarray(y).ndim == 2:
            message = (
                "A column-vector y was passed when a 1d array was expected. "
                "Change its shape to (n_samples,), for example with ravel()."
            )
            warn(message, DataConversionWarning)
        if table.shape[1] > 1 and not self.multi_output:
            raise ValueError(
                "y should be a 1d array. RandomForestClassifier takes several outputs."
            )
        outputs = Outputs.learn(table, self.classifies, _target_names(y))
        # The distinct labels show the type of target, without sorting all rows again. Each is
        # repeated, because scikit-learn warns if most labels are unique.
        for labels in outputs.classes:
            check_classification_targets(np.repeat(labels[:MAX_CLASSES], 2))
        return Dataset(features, outputs, table)


def _target_names(y: Any) -> tuple[str, ...]:
    """Return the names of a series or a frame of targets, if they are all text."""
    names = tuple(y.columns) if hasattr(type(y), "columns") else (getattr(y, "name", ""),)
    return names if all(isinstance(name, str) and name for name in names) else ()


def read_with_schema(X: RawX, y: Any, schema: Schema, outputs: Outputs, owner: str) -> Dataset:
    """Encode rows as an already fitted model does. `owner` names that model in messages."""
    features = Features(schema, schema.encode(X, owner))
    return Dataset(features, outputs, read_y(y, bool(outputs.classes)))


def read_y(y: Any, classifies: bool) -> Array:
    """Return y as a (rows, outputs) array of finite floats, or of labels with none missing."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("sparse multilabel-indicator for y is not supported.")
    if classifies and (labels := np.asarray(y)).dtype.kind == "O":
        if any(map(is_missing, set(labels.ravel().tolist()))):
            raise ValueError("Input y contains NaN or another missing label. Drop those rows.")
        y = check_array(labels, ensure_2d=False, dtype=None, ensure_all_finite=False)
    else:
        dtype = None if classifies else np.float64
        y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    return y.reshape(len(y), -1)
