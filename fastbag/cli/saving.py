"""Save the model of `sweep`, `fit` or `tune`, and check before training that this will work."""

from collections.abc import Sequence
from pathlib import Path

from fastbag.cli.options import SingleModelOptions, SweepOptions
from fastbag.data.problem import Problem
from fastbag.estimators.base import Ensemble
from fastbag.files import check_destination


def check_saving(options: SingleModelOptions | SweepOptions, problem: Problem) -> None:
    """Raise if `--save` or `--intervals` would fail after the fit."""
    if options.intervals and problem.task != "regression":
        raise ValueError("--intervals is for regression. For classes, predict with --proba.")
    if options.save is not None:
        check_destination(options.save, inputs=[options.file] if options.file else [])
    elif options.intervals:
        raise ValueError("--intervals needs --save.")


def check_intervals(intervals: bool, bootstrap_values: Sequence[bool]) -> None:
    if intervals and not all(bootstrap_values):
        raise ValueError("--intervals are calibrated out of bag, so they need bootstrap=true.")


def save_model(estimator: Ensemble, path: Path) -> None:
    """Save an estimator without its `n_jobs`, which was chosen for this machine."""
    n_jobs = estimator.n_jobs
    estimator.set_params(n_jobs=None).save(path)
    estimator.set_params(n_jobs=n_jobs)
