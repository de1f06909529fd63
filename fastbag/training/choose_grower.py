"""Decide whether a fit uses the Gini grower. The general grower gives the same trees.

The Gini grower reads all features of a row at every level, and needs a second pass over a feature
with many distinct values. So it is the faster one unless the table is wide, and the more distinct
values there are, the sooner that is. The constants were chosen on benchmarks/test_growers.py.
"""

import numpy as np

from fastbag.data.features import Features
from fastbag.kernels.criteria.summary import GINI
from fastbag.kernels.growing.gini.bag import MAX_BAG_WEIGHT, MAX_CLASSES
from fastbag.kernels.layout import F64, Array
from fastbag.kernels.ranking.rank_rows import MAX_DISTINCT_VALUES
from fastbag.training.grow_job import GrowJob
from fastbag.training.weights import as_counts

_SAMPLED_ROWS = 512
# A feature's cost rises from 1 to this, as the share of distinct values in a sample rises to one.
_CONTINUOUS_COST = 4
_MAX_COST = 112  # Of all features, with two classes.
_MAX_TRIED_COST = 32  # Of the features that a node tries.
_MULTICLASS_FACTOR = 1.5  # The general grower is slower with more than two classes.
_MAX_CONTINUOUS_CLASSES = 64  # With more, a table has so few bins that they rule out little.
# The steps of growth, for each cell of X, that repay the conversion of its ranks, and the ranking.
_STEPS_TO_CONVERT, _STEPS_TO_RANK = 16, 64


def can_use_gini_grower(job: GrowJob) -> bool:
    """Return whether a job is within the Gini grower's limits, apart from those on X."""
    criterion, sampling = job.criterion, job.sampling
    if criterion.kind != GINI or criterion.targets.shape[1] > 1 or len(criterion.directions):
        return False
    if sampling.balance or not 2 <= job.n_values <= MAX_CLASSES:
        return False
    if job.has_categories and job.n_values > 2:
        return False
    weights, are_integers = as_counts(sampling.weights)
    return are_integers and sampling.rows.max_bag_size() * weights.max(initial=1) <= MAX_BAG_WEIGHT


def is_gini_grower_faster(job: GrowJob, features: Features, n_steps: int) -> bool:
    """Return whether the Gini grower is likely to be faster for a fit of this many steps."""
    X, factor = features.X, _MULTICLASS_FACTOR if job.n_values > 2 else 1
    if not isinstance(X, np.ndarray) or X.shape[1] > _MAX_COST * factor:
        return False
    needs_ranking = not features.has_ranks
    if not features.has_rank_rows:
        steps_per_cell = _STEPS_TO_RANK if needs_ranking else _STEPS_TO_CONVERT
        if n_steps < steps_per_cell * X.size:
            return False
    shares = _distinct_shares(X)
    if shares.max() == 1 and (needs_ranking and len(X) > MAX_DISTINCT_VALUES):
        return False  # The ranks would probably not fit in 16 bits.
    if shares.max() > 1 / 2 and job.n_values > _MAX_CONTINUOUS_CLASSES:
        return False
    mean_cost = (1 + (_CONTINUOUS_COST - 1) * shares.mean()) / factor
    n_tried = job.settings.features_tried(job.pool_size)
    return bool(mean_cost * X.shape[1] <= _MAX_COST and mean_cost * n_tried <= _MAX_TRIED_COST)


def _distinct_shares(X: Array) -> F64:
    """Return each feature's share of distinct values among evenly spaced rows."""
    sample = np.sort(X[:: max(len(X) // _SAMPLED_ROWS, 1)], axis=0)
    shares: F64 = (1 + np.count_nonzero(sample[1:] > sample[:-1], axis=0)) / len(sample)
    return shares
