"""Mark the columns that `categorical_features` asks trees to split on sets of levels."""

from dataclasses import replace

from fastbag.data.categorical import FROM_DTYPE, CategoricalFeatures, listed_columns, sparse_error
from fastbag.data.columns.column import TEXT
from fastbag.data.schema import Schema
from fastbag.training.training_set import TrainingSet


def categorical_columns(features: CategoricalFeatures, schema: Schema) -> tuple[int, ...]:
    """Return the ascending positions of the columns that the parameter stands for."""
    if features == FROM_DTYPE:
        return tuple(at for at in sorted(schema.columns) if schema.column(at).kind == TEXT)
    return listed_columns(features, schema.n_columns, schema.labels)


def with_categorical(rows: TrainingSet, positions: tuple[int, ...]) -> TrainingSet:
    """Return the rows with exactly these columns marked as categorical in their schema."""
    dataset = rows.dataset
    if positions == dataset.schema.categorical:
        return rows
    if dataset.is_sparse:
        raise sparse_error()
    schema = replace(dataset.schema, categorical=positions)
    return replace(rows, dataset=dataset.with_features(schema, dataset.X))
