"""Gather the jobs' outcomes into `cv_results_`."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fastbag.kernels.layout import F64, Array
from fastbag.sweep.plan import Params
from fastbag.sweep.runner import Job, Outcome, Runner
from fastbag.sweep.scoring import FLOOR, SCORED_SHARE, VARIANCE

NEAR_FLOOR = 0.01
_COMPARABLE_SHARE = 0.99
_EXTRAS = (FLOOR, VARIANCE, SCORED_SHARE)


def score_names(outcomes: dict[Job, Outcome], scoring: dict[str, Any]) -> list[str]:
    """Return the names of the scores. A callable that returns a dict chooses its own."""
    found = {name: None for job in sorted(outcomes) for name in outcomes[job].scores}
    return [name for name in {**scoring, **found} if name in found and name not in _EXTRAS]


def report_failures(outcomes: dict[Job, Outcome], error_score: Any) -> None:
    causes = Counter(error for outcome in outcomes.values() for error in outcome.errors)
    listed = "; ".join(cause for cause, _ in causes.most_common(5))
    if not any(outcome.fits for outcome in outcomes.values()):
        raise ValueError(f"All the {len(outcomes)} fits failed. {listed}")
    if causes:
        message = f"{causes.total()} fits or scores failed, and score {error_score}. {listed}"
        warnings.warn(message, FitFailedWarning, stacklevel=3)


def tabulate(
    grid: Sequence[Params], runner: Runner, outcomes: dict[Job, Outcome]
) -> dict[str, Any]:
    names = score_names(outcomes, runner.scoring)
    shape = (len(grid), len(runner.splits))
    failed = np.nan if runner.error_score == "raise" else runner.error_score
    tables = {name: np.full(shape, failed, np.float64) for name in names}
    tables |= {name: np.full(shape, np.nan) for name in _EXTRAS}
    times = {name: np.zeros(shape) for name in ("fit_time", "score_time")}
    for job, outcome in outcomes.items():
        rows = [candidate.position for candidate in runner.families[job.family].candidates]
        for name, values in outcome.scores.items():
            tables[name][rows, job.split] = values
        times["fit_time"][rows, job.split] = outcome.fit_seconds
        times["score_time"][rows, job.split] = outcome.score_seconds

    results: dict[str, Any] = {}
    for name, table in times.items():
        results |= {f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)}
    for name in sorted({name for params in grid for name in params}):
        results[f"param_{name}"] = _parameter_column(grid, name)
    results["params"] = list(grid)
    comparable = np.ones(len(grid), bool)
    if runner.splits[0] is None:
        results["oob_share"] = tables[SCORED_SHARE][:, 0]
        comparable = _comparable(results["oob_share"])
    for name in names:
        table = tables[name]
        results |= {f"split{split}_test_{name}": table[:, split] for split in range(shape[1])}
        results[f"mean_test_{name}"] = table.mean(axis=1)
        results[f"std_test_{name}"] = table.std(axis=1)
        results[f"rank_test_{name}"] = _ranks(table.mean(axis=1), comparable)
    if any(FLOOR in outcome.scores for outcome in outcomes.values()):
        floors, variances = tables[FLOOR].mean(axis=1), tables[VARIANCE].mean(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.where(variances == 0, 1, np.ceil(variances / (NEAR_FLOOR * floors)))
        results |= {"error_floor": floors, "trees_to_floor": needed}
    return results


def _parameter_column(grid: Sequence[Params], name: str) -> Array:
    column = np.fromiter((params.get(name) for params in grid), object, len(grid))
    absent = np.array([name not in params for params in grid])
    if all(isinstance(value, int | float | np.number) for value in column[~absent]):
        column = np.array(np.where(absent, column[~absent][0], column).tolist())
    return np.ma.masked_array(column, absent)


def _comparable(shares: F64) -> Array:
    """Mark the candidates that were scored on nearly the same rows as the best covered one."""
    few = shares < _COMPARABLE_SHARE * np.nanmax(shares, initial=0)
    if few.any():
        warnings.warn(
            f"{np.count_nonzero(few)} candidates have too few trees to leave out every row, so "
            "they were scored on other rows than the rest and are ranked last. See oob_share.",
            stacklevel=4,
        )
    return np.asarray(~few)


def _ranks(means: F64, comparable: Array) -> Array:
    ranks = np.empty(len(means), np.int32)
    failed, ahead = np.isnan(means), 0
    for tier in (comparable & ~failed, ~comparable & ~failed):
        ranks[tier] = ahead + rankdata(-means[tier], method="min")
        ahead += int(tier.sum())
    ranks[failed] = ahead + 1
    return ranks
