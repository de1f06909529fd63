"""Put the rows of weight zero back into a tuned model.

The search leaves them out altogether. But out-of-bag attributes and `estimators_samples_` must
index the rows that the user passed.
"""

from dataclasses import replace

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import I64
from fastbag.model.bags import EnsembleBags, Stratum
from fastbag.model.fitted import FittedModel
from fastbag.training.folds import held_out_fold


def with_zero_weight_rows(
    model: FittedModel, dataset: Dataset, kept: I64, n_jobs: int | None
) -> FittedModel:
    """Turn a model of the `kept` rows into one of all rows, in which no bag draws the others."""
    if len(kept) == dataset.n_rows:
        return model
    [(trees, bags)] = model.row_bags.parts
    others = np.delete(np.arange(dataset.n_rows), kept)
    groups = np.full(dataset.n_rows, bags.n_units)  # The others form a group that is never drawn.
    groups[kept] = np.arange(len(kept)) if bags.groups is None else bags.groups
    strata = [Stratum.of(np.arange(bags.n_units), bags.strata[0].draws)]
    bags = replace(bags, n_units=bags.n_units + 1, strata=strata, groups=groups)
    results, outputs = dict(model.out_of_bag), model.outputs
    if (name := "oob_decision_function_" if outputs.classes else "oob_prediction_") in results:
        means = held_out_fold(model, dataset, others).means(n_jobs)
        as_attribute = outputs.stacked_probabilities if outputs.classes else outputs.predictions
        order = np.append(kept, others).argsort()
        results[name] = np.concatenate([results[name], as_attribute(means)])[order]
    return replace(
        model,
        row_bags=EnsembleBags().with_part(trees, bags),
        checksums=frozenset([dataset.checksum]),
        out_of_bag=results,
        zero_weight_rows=others,
    )
