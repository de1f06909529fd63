"""Gather the outcomes of a sweep's jobs into `cv_results_`, and rank the candidates."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from fastbag.kernels.layout import F64, Array
from fastbag.sweep import keys
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.job import Outcomes, Sweep
from fastbag.sweep.wrappers import Params
from fastbag.warning import warn

OVERLAP = "overlap"  # The key, among the replicates, of the ratio of test rows to training rows.
TIMES = ("fit_time", "score_time")
_NEAR_FLOOR = 0.01  # `trees_to_floor` trees come within this fraction of the error floor.
_MIN_RELATIVE_SHARE = 0.99  # A comparable candidate's `oob_share`, relative to the highest.
_MAX_EXCESS_VARIANCE = 1 / 40  # In units of one tree's variance. See `_comparable_columns`.


def score_names(outcomes: Outcomes, scoring: dict[str, Any]) -> list[str]:
    """Return the names of the scores. A callable scorer that returns a dict chooses its own."""
    reserved = (keys.TRAIN, keys.REPLICATE, keys.CORRECTED)
    stored = dict.fromkeys(key for job in sorted(outcomes) for key in outcomes[job].scores)
    names = [key for key in stored if key not in keys.DIAGNOSTICS and not key.startswith(reserved)]
    return names if names and list(scoring) == ["score"] else list(scoring | dict.fromkeys(names))


def report_failures(outcomes: Outcomes, error_score: Any) -> None:
    """Raise an error if every fit failed, and warn if some fits or scorers did."""
    causes = Counter(error for outcome in outcomes.values() for error in outcome.errors)
    commonest = "; ".join(cause for cause, _ in causes.most_common(5))
    if not any(outcome.fits for outcome in outcomes.values()):
        raise ValueError(f"All the {len(outcomes)} fits failed. {commonest}")
    if causes:
        message = f"{causes.total()} fits or scores failed, and score {error_score}. {commonest}"
        warn(message, FitFailedWarning)


def score_tables(
    sweep: Sweep, outcomes: Outcomes, with_diagnostics: bool = False
) -> tuple[dict[str, F64], dict[str, F64]]:
    """Return the scores by their key, and the `TIMES`, as (candidates, splits, seeds) arrays."""
    names = score_names(outcomes, sweep.scoring)
    prefixes = ("", keys.TRAIN) if sweep.train_scores else ("",)
    positions = [_positions(group) for group in sweep.candidate_groups]
    shape = (sum(map(len, positions)), len(sweep.splits), sweep.n_seeds)
    tables = {prefix + name: sweep.error_scores(shape) for prefix in prefixes for name in names}
    if with_diagnostics:
        tables |= {key: np.full(shape, np.nan) for key in keys.DIAGNOSTICS}
        tables |= {keys.CORRECTED + name: np.zeros(shape) for name in names if sweep.out_of_bag}
    times = {name: np.zeros(shape) for name in TIMES}
    for job, outcome in outcomes.items():
        cells = (positions[job.group_index], job.split_index, job.seed_offset)
        for key in outcome.scores.keys() & tables.keys():
            tables[key][cells] = outcome.scores[key]
        times["fit_time"][cells] = outcome.fit_seconds
        times["score_time"][cells] = outcome.score_seconds
    return tables, times


def build_cv_results(grid: Sequence[Params], sweep: Sweep, outcomes: Outcomes) -> dict[str, Any]:
    """Return the columns of `GridSearchCV.cv_results_`, and those that a sweep adds."""
    names = score_names(outcomes, sweep.scoring)
    tables, times = score_tables(sweep, outcomes, with_diagnostics=True)
    results: dict[str, Any] = {}
    for name, table in times.items():
        results |= {f"mean_{name}": table.mean(axis=(1, 2)), f"std_{name}": table.std(axis=(1, 2))}
    for name in sorted({name for params in grid for name in params}):
        results[f"param_{name}"] = _parameter_column(grid, name)
    results["params"] = list(grid)
    means = {key: tables[key].mean(axis=(1, 2)) for key in keys.DIAGNOSTICS}
    if sweep.out_of_bag:
        results |= {"oob_share": means[keys.SCORED_SHARE], "oob_votes": means[keys.OOB_TREES]}
        is_corrected = {name: tables[keys.CORRECTED + name][:, 0, 0] > 0 for name in names}
        results |= _comparable_columns(results, means[keys.TREES], is_corrected)
    for name in names:
        results |= _score_columns(f"test_{name}", tables[name])
        comparable = comparable_candidates(results, name)
        results[f"rank_test_{name}"] = rank_scores(results[f"mean_test_{name}"], comparable)
        if sweep.train_scores:
            results |= _score_columns(f"train_{name}", tables[keys.TRAIN + name])
    results["nodes"] = means[keys.NODES]
    if any(keys.FLOOR in outcome.scores for outcome in outcomes.values()):
        floors, variances = means[keys.FLOOR], means[keys.VARIANCE]
        # The expected error of t trees is floor + variance / t.
        with np.errstate(divide="ignore", invalid="ignore"):
            n_trees = np.where(variances == 0, 1, np.ceil(variances / (_NEAR_FLOOR * floors)))
        results |= {"error_floor": floors, "trees_to_floor": n_trees}
    return results


def _positions(group: CandidateGroup) -> Array:
    """Return the rows of `cv_results_` that a group's candidates have."""
    return np.array([candidate.position for candidate in group.candidates])


def _score_columns(name: str, table: F64) -> dict[str, F64]:
    """Return the columns of one score, from its (candidates, splits, seeds) table."""
    by_split = table.mean(axis=2)
    columns = {f"split{k}_{name}": column for k, column in enumerate(by_split.T)}
    if table.shape[2] > 1:
        columns |= {f"seed{k}_{name}": column for k, column in enumerate(table.mean(axis=1).T)}
    return columns | {f"mean_{name}": by_split.mean(axis=1), f"std_{name}": by_split.std(axis=1)}


def _parameter_column(grid: Sequence[Params], name: str) -> Array:
    """Return a parameter's values, masked where it is not set. Numbers get a numeric dtype."""
    column = np.fromiter((params.get(name) for params in grid), object, len(grid))
    absent = np.array([name not in params for params in grid])
    if all(isinstance(value, int | float | np.number) for value in column[~absent]):
        column = np.array(np.where(absent, column[~absent][0], column).tolist())
    return np.ma.masked_array(column, absent)


def _comparable_columns(
    results: dict[str, Any], n_trees: F64, is_corrected: dict[str, Array]
) -> dict[str, Array]:
    """Mark the candidates that each out-of-bag score can rank fairly, and warn of the others.

    A candidate must have been scored on nearly the same rows as the others. Unless its score is
    corrected, it also needs enough out-of-bag trees: a mean of k trees adds 1/k of one tree's
    variance to a row's error. Its 1/k may exceed by at most `_MAX_EXCESS_VARIANCE` what it would
    be at the highest out-of-bag rate in the sweep, with the same number of trees.
    """
    on_same_rows = _scored_on_same_rows(results)
    if not on_same_rows.all():
        warn(
            f"{np.count_nonzero(~on_same_rows)} candidates have too few trees to leave out every "
            "row, so they were scored on other rows than the rest and are ranked last. See "
            "oob_share."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_rates = n_trees / results["oob_votes"]
        excess = (inverse_rates - np.fmin.reduce(inverse_rates)) / n_trees
    has_few_trees = (excess > _MAX_EXCESS_VARIANCE) & on_same_rows
    is_biased = {name: has_few_trees & ~mask for name, mask in is_corrected.items()}
    if n_biased := np.count_nonzero(np.any(list(is_biased.values()), axis=0)):
        warn(
            f"{n_biased} candidates leave each row out of so few trees that their scores cannot "
            "be compared with the rest, and are ranked last. See oob_votes, and use "
            "more trees, cross-validation, or a squared error or Brier score."
        )
    return {f"comparable_test_{name}": on_same_rows & ~mask for name, mask in is_biased.items()}


def _scored_on_same_rows(results: dict[str, Any]) -> Array:
    """Mark the candidates that were scored on nearly as many rows as any other was."""
    shares = results.get("oob_share", np.ones(len(results["params"])))
    return np.asarray(~(shares < _MIN_RELATIVE_SHARE * np.nanmax(shares, initial=0)))


def comparable_candidates(results: dict[str, Any], name: str) -> Array:
    """Mark the candidates that a score can rank fairly. Under cross-validation, that is all."""
    mask = results.get(f"comparable_test_{name}")
    return _scored_on_same_rows(results) if mask is None else mask


def average_replicates(n_candidates: int, sweep: Sweep, outcomes: Outcomes) -> dict[str, Any]:
    """Return each replicate's mean over the jobs that have it, with a value for each candidate.

    Unless the sweep is out of bag, the result also has the `OVERLAP` of the splits.
    """
    sums: dict[str, F64] = defaultdict(lambda: np.zeros(n_candidates))
    counts: dict[str, F64] = defaultdict(lambda: np.zeros(n_candidates))
    # With one setting, only a checkpoint has replicates, and it must not change the results.
    for job, outcome in [] if sweep.has_one_setting else sorted(outcomes.items()):
        positions = _positions(sweep.candidate_groups[job.group_index])
        for key, values in outcome.scores.items():
            if key.startswith(keys.REPLICATE):
                sums[key][positions] += values
                counts[key][positions] += 1
    means: dict[str, Any] = {
        key: sums[key] / np.where(counts[key], counts[key], np.nan) for key in sums
    }
    if not sweep.out_of_bag:
        means[OVERLAP] = overlap_of_splits(sweep)
    return means


def overlap_of_splits(sweep: Sweep) -> float:
    """Return the ratio of test rows to training rows, or 0 out of bag."""
    all_rows = np.arange(len(sweep.y))  # A split may consist of boolean masks.
    sizes = [[len(all_rows[part]) for part in split] for split in sweep.splits if split]
    n_train, n_test = np.sum(sizes, axis=0) if sizes else (1, 0)
    return float(n_test / n_train)


def rank_scores(means: F64, comparable: Array) -> Array:
    """Rank scores from 1 for the highest. Those that are not comparable follow, and NaN is last."""
    result = np.empty(len(means), np.int32)
    failed, n_ranked = np.isnan(means), 0
    for tier in (comparable & ~failed, ~comparable & ~failed):
        result[tier] = n_ranked + rankdata(-means[tier], method="min")
        n_ranked += int(tier.sum())
    result[failed] = n_ranked + 1
    return result
