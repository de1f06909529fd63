"""Gather the jobs' outcomes into `cv_results_`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fastbag.kernels.layout import F64, Array
from fastbag.sweep.job import (
    CORRECTED,
    EXTRAS,
    FLOOR,
    NODES,
    REPLICATE,
    SCORED_SHARE,
    TRAIN,
    TREES,
    VARIANCE,
    VOTES,
    Job,
    Outcome,
    Sweep,
)
from fastbag.sweep.wrappers import Params
from fastbag.warning import warn

NEAR_FLOOR = 0.01
OVERLAP = "overlap"
_COMPARABLE_SHARE = 0.99
# Few votes add one tree's variance over their number to a row's error. A candidate may have this
# much more of that variance in its score than the best covered one would with as many trees.
_COMPARABLE_EXCESS = 1 / 40


def score_names(outcomes: dict[Job, Outcome], scoring: dict[str, Any]) -> list[str]:
    """Return the names of the scores. A callable that returns a dict chooses its own."""
    found = {name: None for job in sorted(outcomes) for name in outcomes[job].scores}
    own = [n for n in found if n not in EXTRAS and not n.startswith((TRAIN, REPLICATE, CORRECTED))]
    return own if own and list(scoring) == ["score"] else list(scoring | dict.fromkeys(own))


def report_failures(outcomes: dict[Job, Outcome], error_score: Any) -> None:
    causes = Counter(error for outcome in outcomes.values() for error in outcome.errors)
    listed = "; ".join(cause for cause, _ in causes.most_common(5))
    if not any(outcome.fits for outcome in outcomes.values()):
        raise ValueError(f"All the {len(outcomes)} fits failed. {listed}")
    if causes:
        message = f"{causes.total()} fits or scores failed, and score {error_score}. {listed}"
        warn(message, FitFailedWarning)


def tabulate(grid: Sequence[Params], sweep: Sweep, outcomes: dict[Job, Outcome]) -> dict[str, Any]:
    names = score_names(outcomes, sweep.scoring)
    prefixes = ("", TRAIN) if sweep.train_scores else ("",)
    shape = (len(grid), len(sweep.splits), sweep.n_seeds)
    tables = {p + name: sweep.unscored(shape) for p in prefixes for name in names}
    tables |= {name: np.full(shape, np.nan) for name in EXTRAS}
    tables |= {CORRECTED + name: np.zeros(shape) for name in names if sweep.out_of_bag}
    times = {name: np.zeros(shape) for name in ("fit_time", "score_time")}
    for job, outcome in outcomes.items():
        rows = [candidate.position for candidate in sweep.families[job.family].candidates]
        for name in outcome.scores.keys() & tables.keys():
            tables[name][rows, job.split, job.repeat] = outcome.scores[name]
        times["fit_time"][rows, job.split, job.repeat] = outcome.fit_seconds
        times["score_time"][rows, job.split, job.repeat] = outcome.score_seconds

    results: dict[str, Any] = {}
    for name, table in times.items():
        results |= {f"mean_{name}": table.mean(axis=(1, 2)), f"std_{name}": table.std(axis=(1, 2))}
    for name in sorted({name for params in grid for name in params}):
        results[f"param_{name}"] = _parameter_column(grid, name)
    results["params"] = list(grid)
    extras = {name: tables[name].mean(axis=(1, 2)) for name in EXTRAS}
    if sweep.out_of_bag:
        results |= {"oob_share": extras[SCORED_SHARE], "oob_votes": extras[VOTES]}
        corrected = {name: tables[CORRECTED + name][:, 0, 0] > 0 for name in names}
        results |= _mark_comparable(results, extras[TREES], corrected)
    for name in names:
        results |= _score_columns(f"test_{name}", tables[name])
        results[f"rank_test_{name}"] = ranks(
            results[f"mean_test_{name}"], comparable_candidates(results, name)
        )
        if sweep.train_scores:
            results |= _score_columns(f"train_{name}", tables[TRAIN + name])
    results["nodes"] = extras[NODES]
    if any(FLOOR in outcome.scores for outcome in outcomes.values()):
        floors, variances = extras[FLOOR], extras[VARIANCE]
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.where(variances == 0, 1, np.ceil(variances / (NEAR_FLOOR * floors)))
        results |= {"error_floor": floors, "trees_to_floor": needed}
    return results


def _score_columns(name: str, table: F64) -> dict[str, F64]:
    """Return the columns of one score, from its (candidates, splits, seeds) table."""
    by_split = table.mean(axis=2)
    columns = {f"split{k}_{name}": column for k, column in enumerate(by_split.T)}
    if table.shape[2] > 1:
        columns |= {f"seed{k}_{name}": column for k, column in enumerate(table.mean(axis=1).T)}
    return columns | {f"mean_{name}": by_split.mean(axis=1), f"std_{name}": by_split.std(axis=1)}


def _parameter_column(grid: Sequence[Params], name: str) -> Array:
    column = np.fromiter((params.get(name) for params in grid), object, len(grid))
    absent = np.array([name not in params for params in grid])
    if all(isinstance(value, int | float | np.number) for value in column[~absent]):
        column = np.array(np.where(absent, column[~absent][0], column).tolist())
    return np.ma.masked_array(column, absent)


def _mark_comparable(
    results: dict[str, Any], trees: F64, corrected: dict[str, Array]
) -> dict[str, Array]:
    """Return, for each out-of-bag score, which candidates it can rank. Warn of the others."""
    if not (on_same_rows := _scored_on_same_rows(results)).all():
        warn(
            f"{np.count_nonzero(~on_same_rows)} candidates have too few trees to leave out every "
            "row, so they were scored on other rows than the rest and are ranked last. See "
            "oob_share."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        trees_per_vote = trees / results["oob_votes"]
        excess = (trees_per_vote - np.fmin.reduce(trees_per_vote)) / trees
    has_few_votes = excess > _COMPARABLE_EXCESS
    biased = {name: has_few_votes & on_same_rows & ~marked for name, marked in corrected.items()}
    if count := np.count_nonzero(np.any([*biased.values()], axis=0)):
        warn(
            f"{count} candidates leave each row out of so few trees that their scores cannot "
            "be compared with the rest, and are ranked last. See oob_votes, and use "
            "more trees, cross-validation, or a squared error or Brier score."
        )
    return {f"comparable_test_{name}": on_same_rows & ~marked for name, marked in biased.items()}


def _scored_on_same_rows(results: dict[str, Any]) -> Array:
    """Mark the candidates that were scored on nearly the same rows as the best covered one."""
    shares = results.get("oob_share", np.ones(len(results["params"])))
    return np.asarray(~(shares < _COMPARABLE_SHARE * np.nanmax(shares, initial=0)))


def comparable_candidates(results: dict[str, Any], name: str) -> Array:
    marked = results.get(f"comparable_test_{name}")
    return _scored_on_same_rows(results) if marked is None else marked


def gather_replicates(
    n_candidates: int, sweep: Sweep, outcomes: dict[Job, Outcome]
) -> dict[str, Any]:
    """Return each replicate's mean over the fits that have it, and how the splits overlap."""
    sums: dict[str, F64] = defaultdict(lambda: np.zeros(n_candidates))
    counts: dict[str, F64] = defaultdict(lambda: np.zeros(n_candidates))
    for job, outcome in sorted(outcomes.items()):
        rows = np.array([candidate.position for candidate in sweep.families[job.family].candidates])
        for key, values in outcome.scores.items():
            if key.startswith(REPLICATE):
                sums[key][rows] += values
                counts[key][rows] += 1
    found: dict[str, Any] = {
        key: sums[key] / np.where(counts[key], counts[key], np.nan) for key in sums
    }
    if not sweep.out_of_bag:
        every = np.arange(len(sweep.y))
        sizes = [[len(every[side]) for side in split] for split in filter(None, sweep.splits)]
        n_train, n_test = np.sum(sizes, axis=0)
        found[OVERLAP] = n_test / n_train
    return found


def ranks(means: F64, comparable: Array) -> Array:
    places = np.empty(len(means), np.int32)
    failed, ahead = np.isnan(means), 0
    for tier in (comparable & ~failed, ~comparable & ~failed):
        places[tier] = ahead + rankdata(-means[tier], method="min")
        ahead += int(tier.sum())
    places[failed] = ahead + 1
    return places
