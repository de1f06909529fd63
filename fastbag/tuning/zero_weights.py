"""Put the rows of weight zero back into a tuned model.

The search leaves them out altogether. But out-of-bag attributes and `estimators_samples_` must
index the rows that the user passed.
"""

from dataclasses import replace

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import I64
from fastbag.model.bags import EnsembleBags
from fastbag.model.fitted import FittedModel
from fastbag.training.folds import held_out_fold


def with_zero_weight_rows(
    model: FittedModel, dataset: Dataset, kept: I64, n_jobs: int | None
) -> FittedModel:
    """Turn a model of the `kept` rows into one of all rows, in which no bag draws the others."""
    if len(kept) == dataset.n_rows:
        return model
    others, blend = np.delete(np.arange(dataset.n_rows), kept), model.blend
    results, outputs = dict(model.out_of_bag), model.outputs
    if (name := "oob_decision_function_" if outputs.classes else "oob_prediction_") in results:
        means = held_out_fold(model, dataset, others).means(n_jobs)
        as_attribute = outputs.stacked_probabilities if outputs.classes else outputs.predictions
        order = np.append(kept, others).argsort()
        results[name] = np.concatenate([results[name], as_attribute(means)])[order]
    return replace(
        model,
        row_bags=_of_all_rows(model.row_bags, kept, dataset.n_rows),
        blend=blend and blend._replace(row_bags=_of_all_rows(blend.row_bags, kept, dataset.n_rows)),
        checksums=frozenset([dataset.checksum]),
        out_of_bag=results,
        zero_weight_rows=others,
    )


def _of_all_rows(ensemble: EnsembleBags, kept: I64, n_rows: int) -> EnsembleBags:
    """Return the same bags, with the rows that were not kept in a group that is never drawn."""
    [(members, bags)] = ensemble.parts
    groups = np.full(n_rows, bags.n_units)
    groups[kept] = np.arange(len(kept)) if bags.groups is None else bags.groups
    strata = [s._replace(units=np.arange(bags.n_units)[s.units]) for s in bags.strata]
    bags = replace(bags, n_units=bags.n_units + 1, strata=strata, groups=groups)
    return EnsembleBags().with_part(members, bags)
