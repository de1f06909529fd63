"""A search leaves out the rows of weight zero. Its model still describes all rows of the table."""

from dataclasses import replace

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import I64
from fastbag.model.bags import EnsembleBags, Stratum
from fastbag.model.fitted import FittedModel
from fastbag.training.folds import held_out_fold


def with_weightless_rows(
    model: FittedModel, dataset: Dataset, kept: I64, n_jobs: int | None
) -> FittedModel:
    """Return the model of a dataset's `kept` rows as one of all its rows, which no bag draws."""
    if len(kept) == dataset.n_rows:
        return model
    [(trees, bags)], others = model.rows.parts, np.delete(np.arange(dataset.n_rows), kept)
    groups = np.full(dataset.n_rows, bags.n_units)  # One more group, which is in no stratum.
    groups[kept] = np.arange(len(kept)) if bags.groups is None else bags.groups
    strata = [Stratum.of(np.arange(bags.n_units), bags.strata[0].draws)]
    bags = replace(bags, n_units=bags.n_units + 1, strata=strata, groups=groups)
    results, outputs = dict(model.out_of_bag), model.outputs
    if (name := "oob_decision_function_" if outputs.classes else "oob_prediction_") in results:
        means = held_out_fold(model, dataset, others).means(n_jobs)
        added = outputs.stacked(means) if outputs.classes else outputs.predictions(means)
        results[name] = np.concatenate([results[name], added])[np.append(kept, others).argsort()]
    return replace(
        model,
        rows=EnsembleBags().then(trees, bags),
        checksums=frozenset([dataset.checksum]),
        out_of_bag=results,
        zero_weight_rows=others,
    )
