"""Split an ensemble's squared error into bias and two kinds of variance.

The rows are divided into thirds, and an ensemble of T members is fitted on each. A row is then new
to two ensembles that share no training row. If they predict it as a and b, and their single members
vary by s2, then these estimates are unbiased (Geman, Bienenstock and Doursat, 1992):

    tree variance of t members = s2 / t
    data variance              = (a - b)**2 / 2 - s2 / T
    bias, with the noise       = mean squared error of a and b - s2 / T - data variance
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils import check_random_state, indexable

from fastbag.data.arrays import EncodedX, RawX, slices
from fastbag.data.outputs import Outputs
from fastbag.estimators.boosting import BaggedBoosting
from fastbag.estimators.validation import InputReader, read_y
from fastbag.evaluation.curves import (
    CurveExtras,
    compute_curves,
    curve_targets,
    has_compiled_curves,
)
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.evaluation.error_floor import floor_of_members
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.evaluation.predictions import running_means
from fastbag.evaluation.time_order import find_time_order
from fastbag.kernels.layout import F64, I64
from fastbag.parallel.progress import progress_bar
from fastbag.studies.decomposition import BiasVariance
from fastbag.sweep import wrappers
from fastbag.sweep.fast_path import FastPathJob, SplitCache
from fastbag.sweep.grid import CandidateGroup, group_candidates, list_candidates
from fastbag.sweep.job import Job, Sweep, TrainTestRows
from fastbag.sweep.records import plain_params
from fastbag.sweep.settings import trees_param_name
from fastbag.sweep.shared_fit import TraversalBatch
from fastbag.training.training_set import number_groups
from fastbag.warning import warn

_N_PARTS = 3
_MIN_MEMBERS = 16  # With fewer, the variance between members would hide that between datasets.
_MAX_SCORED_ROWS = 10_000  # Of each third. More would take memory, and add little precision.
_DEPTHS_PER_TRAVERSAL = 8
_N_SEEDS = 2**31


def bias_variance(
    model: Any,
    grid: Any,
    X: RawX,
    y: Any,
    *,
    groups: Any = None,
    n_repeats: int = 5,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
) -> BiasVariance:
    """Split the squared error or the Brier score of each candidate into bias and variance.

    The figures describe ensembles that are fitted on a third of the rows, since measuring the
    variance between training sets takes two that share no row, and a third part to test them on.
    As in `SweepCV`, all depths and numbers of trees come from the same fits.

    Parameters
    ----------
    model : estimator
        A fastbag forest or bagging estimator, or a `Pipeline` that ends in one. The members may be
        of any kind.
    grid : dict or list of dicts
        The values to try for each parameter, as in `SweepCV`.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The data, in any form that the model takes.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets or class labels.
    groups : array-like of shape (n_samples,), default=None
        Rows with the same label stay in the same third. So do duplicate rows, in any case.
    n_repeats : int, default=5
        The number of times that the rows are divided. Each takes three fits for each combination
        of the parameters that cannot share one.
    n_jobs : int, default=None
        The number of threads, or -1 for all cores. None keeps the model's own.
    verbose : int, default=0
        If positive, show a progress bar on a terminal.
    random_state : int, RandomState instance or None, default=None
        The seed for dividing the rows, and for a model that has no seed of its own.

    Returns
    -------
    records : BiasVariance
        A list with a dict for each candidate, which prints as a table and has a `plot` method. The
        keys are the parameters, "trees", "error", "bias", "data_variance" and "tree_variance". The
        last three add up to the error.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from fastbag import BaggingRegressor, bias_variance
    >>> X, y = load_diabetes(return_X_y=True)
    >>> grid = {"n_estimators": [1, 50], "max_depth": [1, None]}
    >>> stump, _, tree, _ = bias_variance(BaggingRegressor(), grid, X, y, random_state=0)
    >>> stump["bias"] > tree["bias"], stump["tree_variance"] < tree["tree_variance"]
    (True, True)
    """
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be an int of at least 1, not {n_repeats!r}.")
    if not (hasattr(model, "get_params") and wrappers.find_models(model)):
        raise TypeError(
            f"bias_variance needs a fastbag forest or bagging estimator, not {model!r}."
        )
    if any(isinstance(found, BaggedBoosting) for found in wrappers.find_models(model).values()):
        raise TypeError(
            "bias_variance needs members that are drawn independently, but those of bagged "
            "boosting leave out the folds of one division of the rows."
        )
    random, classifies = check_random_state(random_state), is_classifier(model)
    seeds = wrappers.params_of_models(model, "random_state")
    unseeded = [name for name, seed in seeds.items() if seed is None]
    model = wrappers.configure(model, {name: random.randint(_N_SEEDS) for name in unseeded})
    candidates = list_candidates(grid)
    if not candidates:
        raise ValueError("The grid has no candidate.")
    candidate_groups = group_candidates(model, candidates)
    X, y, groups = indexable(X, y, groups)
    labels = read_y(y, classifies)
    outputs = Outputs.learn(labels, classifies)
    targets, units = outputs.encode(labels, len(labels)), _units(X, y, groups, classifies)

    fitted_groups = [_for_estimates(group) for group in candidate_groups]
    terms = [np.zeros((len(group.tree_params), len(_Terms._fields))) for group in candidate_groups]
    with progress_bar(n_repeats * _N_PARTS * len(fitted_groups), "fit", verbose) as report:
        for repeat in range(n_repeats):
            thirds = _Thirds(X, y, units, fitted_groups, n_jobs, random)
            for index, by_setting in enumerate(terms):
                by_setting += thirds.estimate(index, repeat, outputs, targets) / n_repeats
                report(_N_PARTS)

    records: list[Any] = [None] * len(candidates)
    trees_param = trees_param_name(candidates)
    names = [
        name for name in dict.fromkeys(n for p in candidates for n in p) if name != trees_param
    ]
    for group, by_setting in zip(candidate_groups, terms, strict=True):
        for position, n_trees, setting, _ in group.candidates:
            params = plain_params({name: candidates[position].get(name) for name in names})
            records[position] = params | _Terms(*by_setting[setting]).record(int(n_trees))
    return BiasVariance(records, "Brier score" if classifies else "mean squared error")


class _Terms(NamedTuple):
    """The estimates for one setting, which do not depend on its number of members."""

    floor: float  # The error of infinitely many members.
    data_variance: float
    member_variance: float

    def record(self, n_trees: int) -> dict[str, Any]:
        """Return the decomposition for this many members. Noise cannot make a term negative."""
        floor = max(float(self.floor), 0.0)
        data_variance = min(max(float(self.data_variance), 0.0), floor)
        tree_variance = float(self.member_variance) / n_trees
        return {
            "trees": n_trees,
            "error": floor + tree_variance,
            "bias": floor - data_variance,
            "data_variance": data_variance,
            "tree_variance": tree_variance,
        }


def _units(X: RawX, y: Any, groups: Any, classifies: bool) -> I64:
    """Return a number from 0 for each row. Rows with the same number must stay together."""
    units, duplicates = number_groups(groups, len(y)), None
    with suppress(ValueError, TypeError):  # Only the steps of a pipeline may be able to read X.
        dataset = InputReader(classifies).read(X, y)
        duplicates = find_duplicates(dataset)
        if order := find_time_order(dataset):
            warn(
                f'The rows follow "{order.column}", but bias and variance are measured on random '
                "thirds of them. The error of a forecast may be higher."
            )
    units = merge_groups(units, duplicates)
    units = np.arange(len(y)) if units is None else np.unique(units, return_inverse=True)[1]
    if (n_units := units.max() + 1) < _N_PARTS:
        raise ValueError(f"bias_variance needs 3 distinct rows or groups, but there are {n_units}.")
    return units


def _for_estimates(group: CandidateGroup) -> CandidateGroup:
    """Return the group with one candidate for each setting, all with the most members."""
    candidates = [group.candidates[indices[0]] for indices in group.by_setting()]
    if isinstance(candidates[0].n_trees, Integral) and candidates[0].n_trees > 0:  # Else, it fails.
        n_trees = max(_MIN_MEMBERS, *(candidate.n_trees for candidate in group.candidates))
        candidates = [candidate._replace(n_trees=n_trees) for candidate in candidates]
    return group._replace(candidates=candidates)


class _Thirds:
    """One random division of the rows. Each third trains models, which predict the other two."""

    def __init__(
        self,
        X: RawX,
        y: Any,
        units: I64,
        groups: list[CandidateGroup],
        n_jobs: int | None,
        random: np.random.RandomState,
    ) -> None:
        parts = (random.permutation(units.max() + 1) % _N_PARTS)[units]
        train = [np.flatnonzero(parts == part) for part in range(_N_PARTS)]
        self._scored = [np.sort(random.permutation(rows)[:_MAX_SCORED_ROWS]) for rows in train]
        # The models of third k predict third k + 1, and then third k + 2.
        splits: list[TrainTestRows] = [
            (train[k], np.concatenate([self._scored[(k + step) % _N_PARTS] for step in (1, 2)]))
            for k in range(_N_PARTS)
        ]
        self._sweep = Sweep(
            X=X, y=y, groups=None, fit_params={}, score_params={}, splits=splits, test_blocks=[],
            candidate_groups=groups, n_seeds=1, scoring={}, scorer=None, error_score="raise",
            train_scores=False, n_jobs=n_jobs, sklearn_config=get_config(),
        )  # fmt: skip
        self._caches = [SplitCache() for _ in range(_N_PARTS)]
        if not all(map(self._sweep.takes_fast_path, groups)):
            raise TypeError(
                "bias_variance needs the predictions of single members, so the model must be a "
                "fastbag forest or bagging estimator, on its own or at the end of a Pipeline. "
                "It must not choose its threshold by a scorer."
            )

    def estimate(self, group_index: int, repeat: int, outputs: Outputs, targets: F64) -> F64:
        """Return the `_Terms` of each setting of a group, as the rows of an array."""
        group = self._sweep.candidate_groups[group_index]
        means, variances = defaultdict(list), np.zeros(len(group.candidates))
        for part in range(_N_PARTS):
            # Each fit has its own seed, or else the members' noise would cancel between the two.
            job = Job(part, group_index, seed_offset=repeat * _N_PARTS + part)
            path = FastPathJob(self._sweep, job, self._caches[part])
            for setting, predicted, variance in _predict_settings(path, len(variances), outputs):
                means[setting].append(predicted)
                variances[setting] += variance / _N_PARTS
        errors, spreads = np.zeros((2, len(variances)))
        for setting, part in product(means, range(_N_PARTS)):
            rows = self._scored[part]
            truth = as_value_vectors(outputs, targets[rows])
            a, b = means[setting][part - 1][: len(rows)], means[setting][part - 2][-len(rows) :]
            errors[setting] += (((a - truth) ** 2).sum() + ((b - truth) ** 2).sum()) / 2
            spreads[setting] += ((a - b) ** 2).sum() / 2
        divisor = sum(map(len, self._scored)) * outputs.error_divisor
        of_mean = variances / group.candidates[0].n_trees
        return np.column_stack([errors / divisor - of_mean, spreads / divisor - of_mean, variances])


def _predict_settings(
    path: FastPathJob, n_settings: int, outputs: Outputs
) -> Iterator[tuple[int, F64, float]]:
    """Fit a job, and yield each setting with its predictions and the variance between its members.

    Both are in terms of `outputs`, whose classes a third of the rows may not all have.
    """
    fit, rows = path.fit(range(n_settings)), path.scored_rows[""]
    own = fit.model.outputs
    columns = np.arange(own.n_values)
    if own.classes:
        by_output = zip(outputs.classes, own.classes, outputs.class_starts, strict=True)
        columns = np.concatenate(
            [start + all_.searchsorted(some) for all_, some, start in by_output]
        )
    targets = own.encode(rows.y, rows.X.shape[0])
    for batch in fit.batches():
        for depth, own_means, variance in _predict_depths(batch, rows.X, targets, fit.n_jobs):
            means = np.zeros((len(own_means), outputs.n_values))
            means[:, columns] = own_means
            for setting in batch.by_depth[depth]:
                yield setting, means, variance * own.error_divisor / outputs.error_divisor


def _predict_depths(
    batch: TraversalBatch, X: EncodedX, targets: F64, n_jobs: int | None
) -> Iterator[tuple[int, F64, float]]:
    """Yield each depth of a batch, with the mean and the variance of its members' predictions."""
    model, depths = batch.model, sorted(batch.by_depth)
    truth = curve_targets(targets, None, bool(model.outputs.classes), CurveExtras.FLOOR)
    if not has_compiled_curves(model):
        for depth in depths:
            *_, mean = running_means(batch.at_depth(depth).members, X, n_jobs, with_scatter=True)
            yield depth, mean.means(), floor_of_members(mean, truth, model.outputs).variances[0]
        return
    for chunk in slices(len(depths), _DEPTHS_PER_TRAVERSAL):
        curves = compute_curves(model, X, truth, n_jobs, depths=depths[chunk], tree_counts=[])
        variances = curves.error_floor(n_jobs).variances
        yield from zip(depths[chunk], curves.final_means(), variances, strict=True)
