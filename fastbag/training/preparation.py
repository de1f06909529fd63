"""Turn an encoded table into the features that the members are fitted on."""

from dataclasses import replace

import numpy as np

from fastbag.training.derived_columns import with_derived
from fastbag.training.rare_levels import with_common_levels
from fastbag.training.settings import FitSettings
from fastbag.training.training_set import TrainingSet


def prepare_features(rows: TrainingSet, settings: FitSettings) -> TrainingSet:
    """Return the rows without id-like levels, and with the derived columns that are asked for.

    The result is cached on `rows`, so fits whose settings agree on these steps share it.
    """
    learner = settings.learner
    constraints = learner.monotonic_cst
    constrained = () if constraints is None else tuple(np.flatnonzero(constraints).tolist())
    key = (learner.takes_missing, settings.derive, constrained)
    if key not in rows.prepared:
        # A level that is dropped becomes NaN, which some base estimators would refuse.
        common = with_common_levels(rows) if learner.takes_missing else rows
        dataset = with_derived(common, settings.derive, constrained)
        rows.prepared[key] = replace(common, dataset=dataset)
    return rows.prepared[key]
