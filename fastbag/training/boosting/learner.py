"""The learner of boosted members. It fits them in parallel, on threads or on a joblib backend."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastbag.data.columns.column import TEXT
from fastbag.data.dataset import Dataset
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.kernels.growing.boosting.histograms import SUMS
from fastbag.kernels.layout import F64, I64
from fastbag.model.boosted import BoostedMembers, BoostedSequence
from fastbag.model.calibration import TemperatureScaling, class_floors
from fastbag.parallel.memory import WORKING_SHARE, n_jobs_within_memory, require_memory
from fastbag.parallel.progress import Progress
from fastbag.parallel.threads import map_threads, new_cancel_flag
from fastbag.parallel.workers import map_workers, uses_workers
from fastbag.training.boosting.member import BoostingJob, BoostingTargets, fit_member
from fastbag.training.boosting.settings import BoostingSettings
from fastbag.training.criteria import monotonic_directions
from fastbag.training.sampling import Sampling

# A thread's memory: for each row and statistic, and at most for each feature and statistic.
_BYTES_PER_ROW, _BYTES_PER_FEATURE = 64, 24_000


@dataclass(frozen=True)
class BoostingLearner:
    """Fits gradient-boosted sequences of exact regression trees, with the compiled kernels."""

    engine: ClassVar[str] = BoostedMembers.engine
    takes_missing: ClassVar[bool] = True
    settings: BoostingSettings

    @property
    def monotonic_cst(self) -> Any:
        return self.settings.monotonic_cst

    def fit(
        self,
        dataset: Dataset,
        sampling: Sampling,
        members: slice,
        n_jobs: int | None,
        report: Progress,
    ) -> BoostedMembers:
        settings, indices = self.settings, range(members.start, members.stop)
        directions = monotonic_directions(settings.monotonic_cst, dataset)
        n_features, n_statistics = dataset.n_features, SUMS + dataset.outputs.n_values
        n_tried = settings.tree.features_tried(n_features)
        n_bytes = n_statistics * (dataset.n_rows * _BYTES_PER_ROW + n_tried * _BYTES_PER_FEATURE)
        purpose = "Boosting keeps residuals and histograms for every class or output"
        require_memory(n_bytes, purpose, "Use fewer rows or columns, or a forest.", WORKING_SHARE)
        X = dataset.features.binned_columns(n_jobs)
        features = np.empty(0, np.int64)
        if settings.init == "ridge":
            features = _numeric_features(dataset, directions)
        targets = _targets(dataset, sampling.weights)
        categories = dataset.features.ranked(n_jobs).categories
        job = BoostingJob(X, categories, targets, settings, sampling, directions, features)
        fitted: dict[int, BoostedSequence] = {}
        if uses_workers(n_jobs):
            for position, sequence in map_workers(_fit_on_worker, job, indices, n_jobs):
                fitted[indices[position]] = sequence
                report(1)
        else:
            cancel = new_cancel_flag()

            def fit_on_thread(index: int) -> None:
                fitted[index] = fit_member(job, index, cancel)
                report(1)

            steps = len(indices) * settings.n_rounds * job.max_depth * dataset.n_rows * n_features
            map_threads(
                fit_on_thread, indices, n_jobs_within_memory(n_jobs, n_bytes), steps, cancel
            )
        return BoostedMembers([fitted[index] for index in indices], float(settings.learning_rate))


def score_calibration(dataset: Dataset, weights: F64 | None) -> TemperatureScaling:
    """Return the calibration that only turns the class scores of boosting into probabilities."""
    outputs, by_output = dataset.outputs, dataset.targets.T.astype(np.intp)
    totals = np.sum([np.bincount(classes, weights, outputs.n_values) for classes in by_output], 0)
    shares = totals * outputs.n_outputs / totals.sum()
    return TemperatureScaling(1.0, outputs.class_ends, class_floors(shares))


def _fit_on_worker(job: BoostingJob, member: int) -> BoostedSequence:
    return fit_member(job, member, new_cancel_flag())


def _targets(dataset: Dataset, weights: F64 | None) -> BoostingTargets:
    outputs = dataset.outputs
    values = np.ascontiguousarray(as_value_vectors(outputs, dataset.targets).T)
    if outputs.is_binary:
        return BoostingTargets(values[1:], np.array([1.0, 0.0]), 1.0, True, is_binary=True)
    if outputs.classes:
        return BoostingTargets(values, np.zeros(len(values)), 1.0, True, is_binary=False)
    has_weight = np.ones(dataset.n_rows, bool) if weights is None else weights > 0
    centres = np.median(values[:, has_weight], axis=1)
    values = (values - centres[:, None]) * has_weight
    scale = float(np.ldexp(1.0, np.frexp(np.abs(values).max())[1]))  # Dividing by it is exact.
    return BoostingTargets(values / scale, centres, scale, False, is_binary=False)


def _numeric_features(dataset: Dataset, directions: F64) -> I64:
    """Return the features for a linear term: not levels, differences or constrained."""
    is_usable = directions == 0 if len(directions) else np.ones(dataset.n_features, bool)
    for position, column in dataset.schema.columns.items():
        is_usable[position] &= column.kind != TEXT or column.ordered
    is_usable[[*dataset.schema.differences(), *dataset.schema.categorical]] = False
    return np.flatnonzero(is_usable)
