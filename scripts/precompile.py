"""Build the kernels for some CPUs, into a folder for each. `build_backend.py` calls it.

It keeps what Numba compiles in a rehearsal on a tiny table, so no signature is written twice.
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
from fastbag.model.file.packing import packed
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from fastbag.model.fitted import FittedModel
from fastbag.model.tree_settings import TreeSettings
from fastbag.parallel.memory import affordable_jobs
from fastbag.training.folds import out_of_bag_fold
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings
from fastbag.training.trainer import FitSettings, train

BYTES_PER_COMPILER = 1 << 30
X = np.random.default_rng(0).random((60, 3))
SPARSE = sparse.csr_array(X)
PLAN = SamplingSettings(seed=0, n_members=30)


def table(cells: Any, n_classes: int = 0) -> Dataset:
    y = (X[:, :1] * n_classes).astype(int) if n_classes else X[:, :1]
    return Dataset(Features(*Schema.learn(cells, False)), Outputs.learn(y, bool(n_classes)), y)


def fit(
    dataset: Dataset, plan: SamplingSettings = PLAN, quantiles: bool = False, **tree: Any
) -> FittedModel:
    spec = replace(TreeSettings("gini") if dataset.outputs.classes else TreeSettings(), **tree)
    return train(dataset, FitSettings(TreeLearner(spec), plan, quantiles=quantiles, n_jobs=1))


def use_forests() -> None:
    """Call every kernel but the growers, on each form that X can take."""
    for plan in replace(PLAN, sample_weight=X[:, 0]), replace(PLAN, bootstrap=False, max_samples=9):
        fit(table(X), plan, max_leaf_nodes=4, ccp_alpha=1e-9)
    fit(table(np.zeros_like(X)), quantiles=True).predict_quantiles(X, 0.5, 1)  # Large leaves.
    for model in fit(table(X), quantiles=True), fit(table(X, n_classes=3), shrinkage=1):
        from_contents(packed(to_contents(model)), "the rehearsal").means(X, 1)
    model = fit(labelled := table(X, n_classes=2))
    forest, truth = (
        model.require_forest("It"),
        curve_targets(labelled.targets, None, True, CurveExtras.ORDER),
    )
    votes = OutOfBagPredictions(len(X), 2, np.arange(8.0), np.asarray)
    for cells in X, X.astype(np.float32), SPARSE:
        table(cells).features.ranked(1)
        model.means(cells, 1)
        model.means(cells[:1], 1)
        forest.leaves(cells, 1)
        compute_curves(model, cells, truth, 1)
        votes.add(forest, cells, slice(None), model.rows.counts(slice(0, len(forest))), 1)
        shap_values(model, cells, 1)
        out_of_bag_importance(out_of_bag_fold(model, table(cells, n_classes=2)), 1)


# The slowest come first. One grower serves Poisson and all else that needs real sums.
ACTS: list[Callable[[], Any]] = [
    use_forests,
    partial(fit, table(X), criterion="poisson"),
    partial(fit, table(SPARSE), criterion="poisson"),
    partial(fit, table(X), splitter="random"),
    partial(fit, table(SPARSE)),
]


def perform(act: int) -> None:
    gc.set_threshold(1_000_000)  # Searching the compiler's small objects for garbage is slow.
    ACTS[act]()


def build(folder: Path, target: CpuTarget) -> None:
    n_jobs = min(affordable_jobs(None, BYTES_PER_COMPILER), len(ACTS))
    with TemporaryDirectory() as cache:
        os.environ.update(
            NUMBA_CACHE_DIR=cache, NUMBA_CPU_NAME=target.cpu, NUMBA_CPU_FEATURES=target.features
        )
        with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(perform, range(len(ACTS))))
        [shelf] = Path(cache).iterdir()
        shutil.copytree(shelf, folder)
    write_label(folder, target)


def main(folder: str, *cpus: str) -> None:
    try:
        targets = {cpu: target_named(cpu, host_target()) for cpu in cpus}
    except ValueError as error:
        sys.exit(str(error))
    for cpu, target in targets.items():
        build(Path(folder, cpu), target)
