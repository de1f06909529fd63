"""Learn the columns that `derive` asks for, and append them to a dataset.

`data/derived.py` defines the columns. Calendar columns need no learning. Target means are learned
in `target_encoding.py`, and the pairs for differences in `differences.py`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from fastbag.data import derived
from fastbag.data.arrays import EncodedX
from fastbag.data.columns.column import TEXT, TIME
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import I64
from fastbag.training.differences import choose_differences
from fastbag.training.target_encoding import TargetEncoder, assign_folds, rows_sharing_folds
from fastbag.training.training_set import TrainingSet


def read_derive(derive: Any) -> tuple[str, ...]:
    """Validate the `derive` parameter, and return its names in a fixed order."""
    if derive is None:
        return ()
    names = derive if isinstance(derive, list | tuple) else [derive]
    if not all(isinstance(name, str) and name in derived.DERIVATIONS for name in names):
        options = ", ".join(f'"{name}"' for name in derived.DERIVATIONS)
        raise ValueError(f"derive takes {options}, a tuple of them or None, not {derive!r}.")
    return tuple(name for name in derived.DERIVATIONS if name in names)


def with_derived(rows: TrainingSet, derive: Sequence[str], constrained: Collection[int]) -> Dataset:
    """Return the dataset with exactly these kinds of derived column.

    An input under a monotonic constraint gets none, since splits on them would escape it.
    """
    dataset, schema = rows.dataset, rows.dataset.schema
    if derive and schema.raw:
        raise ValueError("derive cannot go with a base estimator that reads text itself.")
    kinds = {at: schema.column(at).kind for at in sorted(schema.columns) if at not in constrained}
    times = [at for at, kind in kinds.items() if kind == TIME and derived.CALENDAR in derive]
    texts = [at for at, kind in kinds.items() if kind == TEXT and derived.TARGET_MEANS in derive]
    phases = [derived.CalendarPhase(source, cycle) for source in times for cycle in derived.CYCLES]
    means, folds = [], None
    if texts:
        encoder = TargetEncoder(rows)
        means, folds = encoder.learn(texts), encoder.folds
    differences = choose_differences(rows, constrained) if derived.DIFFERENCES in derive else []
    if not (phases or means or differences or schema.derived):
        return dataset
    schema = replace(schema, derived=(*phases, *means, *differences))
    return dataset.with_features(schema, schema.with_derived(dataset.X, folds))


def training_matrix(dataset: Dataset, inputs: EncodedX, rows: I64, groups: I64 | None) -> EncodedX:
    """Append to a training set's input columns the derived values that they had during the fit.

    Training rows get cross-fitted target means, which differ from those of new rows. `rows` are
    the ones with positive weight.
    """
    schema = dataset.schema
    if not any(isinstance(column, derived.TargetMeans) for column in schema.derived):
        return schema.with_derived(inputs)
    units = rows_sharing_folds(dataset, rows, groups)
    return schema.with_derived(inputs, assign_folds(dataset.n_rows, units))
