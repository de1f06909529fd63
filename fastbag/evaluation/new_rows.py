"""Labelled rows that a fitted model has not seen, and the ways in which they are related."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbag.data.arrays import EncodedX
from fastbag.data.columns.column import TEXT
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.outputs import Outputs
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.evaluation.splits import blocks_in_time
from fastbag.evaluation.time_order import find_time_order
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fit_records import TrainingSummary
from fastbag.model.fitted import FittedModel
from fastbag.text import quoted

TRAINING_ROWS = "These are the rows that the model was fitted on"  # How such messages begin.


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows and targets in a model's encoding. A label that the model does not know is -1.

    Attributes
    ----------
    clusters
        Numbers the sets of rows that a standard error treats as independent of each other. They are
        periods if the rows are in time order and have no groups. Otherwise they are the user's
        groups or single rows, with duplicate rows joined.
    in_time
        Whether the clusters are periods, because the rows follow a column of dates.
    unknown_labels
        The distinct labels that are not among the model's classes.
    are_training_rows
        Whether they are not new after all, but the very rows that the model was fitted on.
    """

    X: EncodedX
    targets: F64
    clusters: I64
    in_time: bool
    unknown_labels: list[Any]
    are_training_rows: bool

    @classmethod
    def of(cls, model: FittedModel, X: EncodedX, y: Array, groups: I64 | None = None) -> "NewRows":
        """Return rows with the (n_rows, n_outputs) values or labels y."""
        outputs, targets = model.outputs, model.outputs.encode(y, X.shape[0], mixed_labels=True)
        is_unknown = (targets < 0) & bool(outputs.classes)
        unknown = list(dict.fromkeys(y[is_unknown].tolist()))
        if is_unknown.mean() > 1 / 2:
            raise ValueError(
                f"Most of the labels, such as {quoted(unknown)}, are not among the model's "
                f"classes: {quoted(outputs.class_labels())}."
            )
        # A dataset takes only known classes, so here the codes serve as labels.
        as_seen = Outputs.learn(targets, bool(outputs.classes))
        dataset = Dataset(Features(model.schema, X), as_seen, targets)
        order = find_time_order(dataset) if groups is None and not dataset.is_sparse else None
        if order is not None:
            clusters = blocks_in_time(len(targets))[order.rows.argsort()]
        elif (merged := merge_groups(groups, find_duplicates(dataset))) is not None:
            clusters = merged
        else:
            clusters = np.arange(len(targets))
        return cls(X, targets, clusters, order is not None, unknown, _was_fitted_on(model, dataset))


def _was_fitted_on(model: FittedModel, dataset: Dataset) -> bool:
    """Compare the columns' ranges as well as y, since two sorted sets can have the same labels."""
    if not model.was_fitted_on(dataset):
        return False
    at_fit, here = model.summary, TrainingSummary.of(dataset, model.weighted_rows())
    if at_fit is None or at_fit.ranges is None or here.ranges is None:
        return True
    not_text = [model.schema.column(k).kind != TEXT for k in range(model.schema.n_columns)]
    return np.array_equal(at_fit.ranges[:, not_text], here.ranges[:, not_text], equal_nan=True)
