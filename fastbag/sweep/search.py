"""`SweepCV`: a grid search that reads most of its grid off a few fits."""

import os
import time
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils import indexable

from fastbag.estimators import parameters
from fastbag.estimators.fitting import BaggedEnsemble, input_reader
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.kernels.layout import I64
from fastbag.sklearn_private import route_search
from fastbag.sweep.job import Sweep, TrainTestRows
from fastbag.sweep.plan import check_seeds, list_candidates, plan_families
from fastbag.sweep.refit import refit
from fastbag.sweep.replicates import blocks_of_test_rows
from fastbag.sweep.report import SweepReportMixin
from fastbag.sweep.results import gather_replicates, report_failures, score_names, tabulate
from fastbag.sweep.runner import takes_shortcut
from fastbag.sweep.schedule import run_jobs
from fastbag.sweep.settings import collect_settings
from fastbag.sweep.wrappers import Params, split_known
from fastbag.training.training_set import TrainingSet
from fastbag.training.weights import read_weights

_CONSTRAINTS = {
    "estimator": [parameters.with_methods("fit")],
    "param_grid": [parameters.instance("a dict or a list", dict, list)],
    "scoring": [
        parameters.SCORER_NAME,
        parameters.CALLABLE,
        parameters.instance("a list, a tuple or a dict", list, tuple, dict),
        parameters.NONE,
    ],
    "cv": [parameters.one_of("oob"), *parameters.SPLITS],
    "refit": [parameters.BOOLEAN, parameters.instance("a str", str), parameters.CALLABLE],
    "choose": [parameters.one_of("candidates", "settings")],
    "n_seeds": [parameters.integer(1)],
    "return_train_score": [parameters.BOOLEAN],
    "error_score": [parameters.one_of("raise"), parameters.instance("a number", Real)],
    "n_iter": [parameters.integer(1), parameters.NONE],
    "checkpoint": [parameters.instance("a path", str, os.PathLike), parameters.NONE],
}


class SweepCV(SweepReportMixin, GridSearchCV):
    """Tune an estimator that is or wraps a fastbag one, with the scores of `GridSearchCV`.

    One fit serves every `n_estimators`, `max_depth`, `min_samples_split`, `max_leaf_nodes`,
    `min_impurity_decrease`, `ccp_alpha` and `shrinkage` of a combination of the other parameters.
    `estimator`, `param_grid`, `scoring`, `refit`, `error_score` and `return_train_score` are as in
    `GridSearchCV`. The best model's methods, such as `save`, are the search's too.

    `summary` compares the settings and names the cheapest that is as good as the best.
    `plot_curves`, `plot_heatmap` and `plot_effects` draw them. docs/sweeps.md has the details.

    Parameters
    ----------
    cv : int, splitter, iterable of splits or "oob", default=5
        "oob" scores on out-of-bag rows, with no splits. Without `groups`, it draws duplicate rows
        together.
    choose : {"candidates", "settings"}, default="candidates"
        "candidates" takes the best score of all, as `GridSearchCV` does. "settings" compares
        settings at their largest number of trees, and refits with that number.
    n_seeds : int, default=1
        Average every score over this many seeds, counting up from the model's own.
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
        For the best candidate: the squared error or Brier score of infinitely many trees, and
        the number of trees that comes within 1% of it.
    """

    __module__ = "fastbag"
    choose, n_seeds, return_train_score = "candidates", 1, False  # Pickles of 0.1 lack them.

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = 5,
        refit: Any = True,
        choose: str = "candidates",
        n_seeds: int = 1,
        return_train_score: bool = False,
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
        self.choose = choose
        self.n_seeds = n_seeds
        self.return_train_score = return_train_score
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.error_score = error_score
        self.n_iter = n_iter
        self.random_state = random_state
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Score every candidate, and refit the best.

        `params` are routed as by `GridSearchCV`. A bare `sample_weight` also reaches the end of
        a pipeline, and `groups` the bags of a model that is judged out of bag.
        """
        parameters.check_parameters(self, _CONSTRAINTS)
        grid = list_candidates(self.param_grid, self.n_iter, self.random_state)
        check_seeds(len(grid), self.n_seeds)
        sweep = self._plan(grid, X, y, {n: v for n, v in params.items() if v is not None})
        folder = None if self.checkpoint is None else Path(self.checkpoint)
        outcomes, resumed = run_jobs(sweep, folder, self.verbose)
        report_failures(outcomes, self.error_score)

        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        self.cv_results_ = tabulate(grid, sweep, outcomes)
        self._replicates = gather_replicates(len(grid), sweep, outcomes)
        self.n_splits_ = len(sweep.splits)
        self.n_fits_ = sum(outcome.fits for outcome in outcomes.values())
        self.n_resumed_ = resumed
        self._choose(score_names(outcomes, sweep.scoring), sweep.scoring)
        if self.refit:
            self._refit(sweep)
        return self

    @property
    def set_callbacks(self) -> NoReturn:
        """It is absent, which is how scikit-learn knows that an estimator takes no callbacks."""
        raise AttributeError(
            "SweepCV takes no callbacks, since it does not fit its candidates one by one. "
            "verbose=1 shows its progress."
        )

    def __getattr__(self, name: str) -> Any:
        """Pass on the best model's methods, but none that would change it."""
        passed = not name.startswith(("_", "set_", "fit", "partial_fit"))
        if passed and callable(method := getattr(vars(self).get("best_estimator_"), name, None)):
            return method
        return object.__getattribute__(self, name)  # For its error.

    def _plan(self, grid: list[Params], X: Any, y: Any, params: Params) -> Sweep:
        scoring, families = self._named_scoring(), plan_families(self.estimator, grid)
        X, y, groups = indexable(X, y, params.get("groups"))
        if "sample_weight" in params:
            # Checked but not rescaled, because a scorer may depend on their scale.
            read_weights(params["sample_weight"], len(y))
            params["sample_weight"] = np.full(len(y), params["sample_weight"], np.float64)
        if out_of_bag := isinstance(self.cv, str):
            params.pop("groups", None)
            if (
                groups is None
                and families
                and isinstance(model := families[0].estimator, BaggedEnsemble)
            ):
                groups = _duplicates_as_groups(model, X, y, params.get("sample_weight"))
        scorer, fit_params, split_params, score_params = route_search(self, X, params)
        splits: list[TrainTestRows] = [None]
        if not out_of_bag:
            splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
            splits = list(splitter.split(X, y, **split_params))
        if not grid or not splits:
            raise ValueError("No fits were performed: there is no candidate or no split.")
        sweep = Sweep(
            X, y, groups, fit_params, score_params, splits, families, self.n_seeds, scoring,
            scorer, self.error_score, self.return_train_score, self.n_jobs, get_config(),
            blocks_of_test_rows(splits, len(y), groups),
        )  # fmt: skip
        for family in families if out_of_bag else ():
            known = split_known(family.estimator)
            if not known or known[0] or not takes_shortcut(sweep, family):
                raise ValueError(
                    'cv="oob" cannot score a pipeline, wrapper or subclass: what it adds would be '
                    "fitted on the rows that are scored, and leak their targets. Use "
                    "cross-validation."
                )
        return sweep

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
            if self.choose == "settings":
                best = collect_settings(results, name, self._replicates)[0]
                self.best_index_, self.best_score_ = best.index, best.score
        self.best_params_ = results["params"][self.best_index_]
        if "error_floor" in results:
            self.error_floor_ = results["error_floor"][self.best_index_]
            self.trees_to_floor_ = results["trees_to_floor"][self.best_index_]

    def _refit(self, sweep: Sweep) -> None:
        began = time.perf_counter()
        best = refit(
            self.estimator, self.best_params_, sweep.X, sweep.y, self.n_jobs,
            fit_params=sweep.fit_params, groups=sweep.groups, out_of_bag=sweep.out_of_bag,
        )  # fmt: skip
        self.best_estimator_ = best
        self.refit_time_ = time.perf_counter() - began
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


def _duplicates_as_groups(model: BaggedEnsemble, X: Any, y: Any, sample_weight: Any) -> I64 | None:
    rows = TrainingSet.of(input_reader(model).read(X, y), sample_weight)
    return merge_groups(None, find_duplicates(rows.dataset, rows.weighted_rows))
