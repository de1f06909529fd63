"""`SweepCV`: a grid search that reads most of its grid off a few fits."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, ParameterSampler, check_cv
from sklearn.utils import indexable

from fastbag.parallel.progress import progress_bar
from fastbag.parallel.workers import count_workers, map_workers, uses_workers
from fastbag.sklearn_private import check_search_parameters
from fastbag.sweep.plan import Params, plan_families, split_pipeline
from fastbag.sweep.refit import refit
from fastbag.sweep.results import report_failures, score_names, tabulate
from fastbag.sweep.runner import Job, Outcome, Runner, Split
from fastbag.sweep.store import Checkpoint
from fastbag.training.weights import read_weights


class SweepCV(GridSearchCV):
    """Tune a fastbag estimator, or a pipeline that ends in one, as `GridSearchCV` does.

    One fit serves every `n_estimators`, `max_depth`, `min_samples_split`, `max_leaf_nodes` and
    `ccp_alpha` of a combination of the other parameters. `estimator`, `param_grid`, `scoring`,
    `refit` and `error_score` are as in `GridSearchCV`. docs/sweeps.md has the details.

    Parameters
    ----------
    cv : int, splitter, iterable of splits or "oob", default=5
        "oob" scores on out-of-bag rows, with no splits.
    n_jobs : int, optional
        Replaces the estimator's own while sweeping.
    verbose : int, default=0
        Show a progress bar.
    n_iter : int, optional
        Sample this many candidates from lists and distributions, seeded by `random_state`.
    checkpoint : path, optional
        A folder that keeps each finished fit, so that the same sweep does only what is left.

    Attributes
    ----------
    n_fits_ : int
        The fits that the scores came from, without the refit.
    n_resumed_ : int
        How many of those were read from the checkpoint.
    error_floor_, trees_to_floor_ : float
        For the best candidate of a regression: the squared error of infinitely many trees, and
        the number of trees that comes within 1% of it.
    """

    __module__ = "fastbag"

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = 5,
        refit: Any = True,
        n_jobs: int | None = None,
        verbose: int = 0,
        error_score: Any = np.nan,
        n_iter: int | None = None,
        random_state: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.refit = refit
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.error_score = error_score
        self.n_iter = n_iter
        self.random_state = random_state
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Score every candidate, and refit the best.

        `groups` goes to the splitter, or to the bags under `cv="oob"`. `sample_weight` weights
        both the model's fit and the score.
        """
        check_search_parameters(self, GridSearchCV)
        grid, scoring = self._candidates(), self._named_scoring()
        X, y, groups = indexable(X, y, groups)
        families = plan_families(self.estimator, grid)
        out_of_bag = isinstance(self.cv, str)
        if out_of_bag and any(split_pipeline(family.estimator)[0] for family in families):
            raise ValueError(
                'cv="oob" cannot score a pipeline: its earlier steps would be fitted on the rows '
                "that are scored, and leak their targets. Use cross-validation."
            )
        splits: list[Split] = [None]
        if not out_of_bag:
            splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
            splits = list(splitter.split(X, y, groups))
        if not grid or not splits:
            raise ValueError("No fits were performed: there is no candidate or no split.")
        weights = None
        if sample_weight is not None:
            # Checked but not rescaled, because a scorer may depend on their scale.
            read_weights(sample_weight, len(y))
            weights = np.full(len(y), sample_weight, np.float64)
        runner = Runner(
            X, y, weights, groups, splits, families, scoring, self.error_score, self.n_jobs
        )
        outcomes, resumed = self._run(runner)
        report_failures(outcomes, self.error_score)

        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.cv_results_ = tabulate(grid, runner, outcomes)
        self.n_splits_ = len(splits)
        self.n_fits_ = sum(outcome.fits for outcome in outcomes.values())
        self.n_resumed_ = resumed
        self._choose(score_names(outcomes, scoring), scoring)
        if self.refit:
            self._refit(
                X, y, {"sample_weight": sample_weight, "groups": groups if out_of_bag else None}
            )
        return self

    def _candidates(self) -> list[Params]:
        if self.n_iter is None:
            return list(ParameterGrid(self.param_grid))
        return list(ParameterSampler(self.param_grid, self.n_iter, random_state=self.random_state))

    def _named_scoring(self) -> dict[str, Any]:
        check_scoring(self.estimator, self.scoring)
        if not isinstance(self.scoring, list | tuple | set | dict):
            return {"score": self.scoring}
        names = sorted(self.scoring) if isinstance(self.scoring, set) else self.scoring
        self._check_refit(names)
        return dict(names) if isinstance(names, dict) else {name: name for name in names}

    def _check_refit(self, names: Any) -> None:
        named = isinstance(self.refit, str) and self.refit in names
        if not (named or self.refit is False or callable(self.refit)):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key, a "
                f"callable or False, not {self.refit!r}."
            )

    def _run(self, runner: Runner) -> tuple[dict[Job, Outcome], int]:
        """Return every job's outcome, and the number of fits that the checkpoint already held."""
        jobs = [Job(*pair) for pair in np.ndindex(len(runner.splits), len(runner.families))]
        store = None if self.checkpoint is None else Checkpoint(Path(self.checkpoint), runner)
        outcomes = {job: kept for job in jobs if store and (kept := store.load(job))}
        resumed = sum(outcome.fits for outcome in outcomes.values())
        left = [job for job in jobs if job not in outcomes]
        finished: Iterator[tuple[int, Outcome]] = enumerate(map(runner.run, left))
        # With fewer jobs than workers, it is better that each fit spreads its own trees.
        if left and uses_workers(self.n_jobs) and len(left) >= count_workers(self.n_jobs):
            runner.n_jobs = 1
            finished = map_workers(Runner.run, runner, left, self.n_jobs)
        runner.show_trees = bool(self.verbose) and len(left) == 1  # A bar of one fit says nothing.
        with progress_bar(len(left), "fit", self.verbose if len(left) > 1 else 0) as report:
            for index, outcome in finished:
                outcomes[left[index]] = outcome
                if store:
                    store.save(left[index], outcome)
                report(1)
        return outcomes, resumed

    def _choose(self, names: list[str], scoring: dict[str, Any]) -> None:
        results = self.cv_results_
        scorers = {name: check_scoring(self.estimator, spec) for name, spec in scoring.items()}
        several = isinstance(self.scoring, list | tuple | set | dict)
        self.scorer_ = scorers if several else scorers["score"]
        self.multimetric_ = several or names != ["score"]
        if self.multimetric_:
            self._check_refit(names)
            if not self.refit:
                return
        if callable(self.refit):
            self.best_index_ = range(len(results["params"]))[self.refit(results)]
        else:
            name = self.refit if self.multimetric_ else "score"
            self.best_index_ = int(results[f"rank_test_{name}"].argmin())
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]
        if "error_floor" in results:
            self.error_floor_ = results["error_floor"][self.best_index_]
            self.trees_to_floor_ = results["trees_to_floor"][self.best_index_]

    def _refit(self, X: Any, y: Any, metadata: dict[str, Any]) -> None:
        began = time.perf_counter()
        best = refit(self.estimator, self.best_params_, X, y, self.n_jobs, **metadata)
        self.best_estimator_ = best
        self.refit_time_ = time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
