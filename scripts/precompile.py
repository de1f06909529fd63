"""Build the kernels for some CPUs, into a folder for each. `build_backend.py` calls it.

It keeps what Numba compiles for a few fits to a tiny table, so no signature is written twice.
"""

import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.evaluation.curves import CurveExtras, compute_curves, curve_targets
from fastbag.evaluation.predictions import OutOfBagPredictions
from fastbag.explain.importance import out_of_bag_importance
from fastbag.explain.shapley import shap_values
from fastbag.kernels.code_cache.cpu_targets import CpuTarget, host_target, target_named
from fastbag.kernels.code_cache.folders import write_label
from fastbag.model.file.packing import pack_forest
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from fastbag.model.fitted import FittedModel
from fastbag.model.row_blocks import RowBlocks
from fastbag.model.tree_settings import TreeSettings
from fastbag.parallel.memory import n_jobs_within_memory
from fastbag.training.boosting.learner import BoostingLearner
from fastbag.training.boosting.settings import BoostingSettings
from fastbag.training.folds import out_of_bag_fold
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet

BYTES_PER_COMPILER = 1 << 30
X = np.random.default_rng(0).random((60, 3))
SPARSE = sparse.csr_array(X)
SAMPLING = SamplingSettings(seed=0, n_members=30)


def table(cells: Any, n_classes: int = 0) -> Dataset:
    y = (X[:, :1] * n_classes).astype(int) if n_classes else X[:, :1]
    return Dataset(Features(*Schema.learn(cells, False)), Outputs.learn(y, bool(n_classes)), y)


def fit(
    dataset: Dataset,
    sampling: SamplingSettings = SAMPLING,
    weights: Any = None,
    quantiles: bool = False,
    **tree: Any,
) -> FittedModel:
    learner = TreeLearner(
        replace(TreeSettings("gini" if dataset.outputs.classes else "squared_error"), **tree)
    )
    settings = FitSettings(learner, sampling, quantiles=quantiles, n_jobs=1)
    return Trainer(TrainingSet.of(dataset, weights), settings).train()


def use_forests() -> None:
    """Call every kernel but the growers, on each form that X can take."""
    fit(table(X), weights=X[:, 0], max_leaf_nodes=4, ccp_alpha=1e-9)
    fit(table(X), replace(SAMPLING, bootstrap=False, max_samples=9))
    fit(table(np.zeros_like(X)), quantiles=True).predict_quantiles(X, 0.5, 1)  # Large leaves.
    for model in fit(table(X), quantiles=True), fit(table(X, n_classes=3), shrinkage=1):
        from_contents(pack_forest(to_contents(model)), "the sample model").means(X, 1)
    model = fit(labelled := table(X, n_classes=2))
    forest, truth = (
        model.require_forest("It"),
        curve_targets(labelled.targets, None, True, CurveExtras.AUC),
    )
    votes = OutOfBagPredictions(len(X), 2, np.arange(8.0), np.asarray)
    for cells in X, X.astype(np.float32), SPARSE:
        table(cells).features.ranked(1)
        model.means(cells, 1)
        model.means(cells[:1], 1)
        forest.leaves(cells, 1)
        compute_curves(model, cells, truth, 1)
        votes.add(forest, cells, slice(None), model.row_bags.counts(slice(0, len(forest))), 1)
        shap_values(model, cells, 1)
        out_of_bag_importance(out_of_bag_fold(model, table(cells, n_classes=2)), 1)
    # Narrow sparse X is expanded for a prediction, so only this reaches the sparse traversal.
    wide = sparse.hstack([SPARSE, sparse.csr_array((len(X), 1000))], format="csr")
    forest.leaves(wide, 1)
    forest.mean(wide, 1)
    RowBlocks(wide, depths=np.array([1000]))[slice(0, len(X))]  # Only deep trees transpose it.


def use_boosting() -> None:
    settings = FitSettings(BoostingLearner(BoostingSettings(3)), replace(SAMPLING, n_folds=5))
    Trainer(TrainingSet.of(table(X)), replace(settings, n_jobs=1)).train()


def use_gini_grower() -> None:
    """Fit enough trees for the Gini grower to be chosen."""
    fit(table(X, n_classes=3))


# The slowest come first. One grower serves Poisson and all else that needs floating-point sums.
WORKLOADS: list[Callable[[], Any]] = [
    use_forests,
    partial(fit, table(X), criterion="poisson"),
    partial(fit, table(SPARSE), criterion="poisson"),
    partial(fit, table(X), splitter="random"),
    use_gini_grower,
    partial(fit, table(SPARSE)),
    use_boosting,
]


def run_workload(index: int) -> None:
    gc.set_threshold(1_000_000)  # Searching the compiler's small objects for garbage is slow.
    WORKLOADS[index]()


def compile_kernels() -> None:
    """Run every workload in new processes, which compile the kernels that their cache lacks."""
    n_jobs = min(n_jobs_within_memory(None, BYTES_PER_COMPILER), len(WORKLOADS))
    with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_workload, range(len(WORKLOADS))))


def build(folder: Path, target: CpuTarget) -> None:
    with TemporaryDirectory() as cache:
        os.environ.update(
            NUMBA_CACHE_DIR=cache, NUMBA_CPU_NAME=target.cpu, NUMBA_CPU_FEATURES=target.features
        )
        compile_kernels()
        [compiled] = Path(cache).iterdir()
        shutil.copytree(compiled, folder)
    write_label(folder, target)


def main(folder: str, *cpus: str) -> None:
    try:
        targets = {cpu: target_named(cpu, host_target()) for cpu in cpus}
    except ValueError as error:
        sys.exit(str(error))
    for cpu, target in targets.items():
        build(Path(folder, cpu), target)
