"""`SweepCV`: a grid search that scores many candidates from each fit."""

import os
import time
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils import indexable

from fastbag.data.arrays import RawX
from fastbag.data.outputs import label_indices
from fastbag.estimators import parameters
from fastbag.estimators.fitting import BaggedEnsemble, input_reader
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.sklearn_private import route_search
from fastbag.sweep import wrappers
from fastbag.sweep.execution import KeptMembers
from fastbag.sweep.grid import check_sweep_size, group_candidates, list_candidates
from fastbag.sweep.job import Outcomes, Sweep, TrainTestRows
from fastbag.sweep.race import SweepRace
from fastbag.sweep.records import SweepInterrupted, fit_tables
from fastbag.sweep.replicates import blocks_of_test_rows
from fastbag.sweep.report import SweepReportMixin
from fastbag.sweep.results import average_replicates, build_cv_results, report_failures, score_names
from fastbag.sweep.runner import run_jobs
from fastbag.sweep.settings import collect_settings
from fastbag.sweep.wrappers import Params
from fastbag.training.training_set import TrainingSet
from fastbag.training.weights import read_weights

_SEVERAL_SCORERS = parameters.instance("a list, a tuple or a dict", list, tuple, dict)
_CONSTRAINTS = {
    "estimator": [parameters.with_methods("fit")],
    "param_grid": [parameters.instance("a dict or a list", dict, list)],
    "scoring": [parameters.SCORER_NAME, parameters.CALLABLE, _SEVERAL_SCORERS, parameters.NONE],
    "cv": [parameters.one_of("oob"), *parameters.SPLITS],
    "refit": [parameters.BOOLEAN, parameters.instance("a str", str), parameters.CALLABLE],
    "choose": [parameters.one_of("candidates", "settings")],
    "n_seeds": [parameters.integer(1)],
    "return_train_score": [parameters.BOOLEAN],
    "error_score": [parameters.one_of("raise"), parameters.instance("a number", Real)],
    "n_iter": [parameters.integer(1), parameters.NONE],
    "race": [parameters.BOOLEAN],
    "checkpoint": [parameters.instance("a path", str, os.PathLike), parameters.NONE],
}


class SweepCV(SweepReportMixin, GridSearchCV):
    """Grid search that gives the scores of `GridSearchCV` from far fewer fits.

    One fit serves every value of `n_estimators`, `max_depth`, `min_samples_split`,
    `min_impurity_decrease`, `max_leaf_nodes`, `ccp_alpha` and `shrinkage`. Each combination of the
    other parameters needs one fit for each split and seed, unless it resolves to the same trees as
    another.

    A *candidate* is one point of the grid. A *setting* is a combination of all the parameters
    except `n_estimators` and `random_state`. `summary` compares the settings, with standard errors,
    and `plot_curves`, `plot_heatmap` and `plot_effects` draw them. `results` gives every score as a
    tidy record. After a refit, the search also has the methods of its best model, such as
    `predict`, `predict_interval` and `save`. docs/sweeps.md has the details.

    Parameters
    ----------
    estimator : estimator
        A fastbag forest or bagging estimator, or an estimator that wraps one, such as a `Pipeline`.
    param_grid : dict or list of dicts
        The values to try for each parameter, as in `GridSearchCV`. With `n_iter`, a distribution
        may take the place of a list. The number of candidates times `n_seeds` can be at most
        1,000,000.
    scoring : str, callable, list, tuple or dict, default=None
        The scorer or scorers, as in `GridSearchCV`. None uses the estimator's `score`. The common
        named scorers are the fastest, since they are computed while the trees are averaged.
    cv : int, splitter, iterable of splits or "oob", default=5
        The number of folds or the splits, as in `GridSearchCV`. "oob" fits on all the rows, and
        scores each row with the trees that left it out. It draws duplicate rows together unless
        `fit` gets `groups`, and refuses wrappers and pipelines with steps before the model.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the rows. With several scorers, give the name of
        the one that chooses it, or False. A callable receives `cv_results_`, and returns the
        index of the best candidate.
    choose : {"candidates", "settings"}, default="candidates"
        "candidates" takes the best score of all, as `GridSearchCV` does, which can pick a number
        of trees that was merely lucky. "settings" compares the settings at their largest number of
        trees, and refits with that number.
    n_seeds : int, default=1
        Average each score over this many seeds, counting up from the model's `random_state`. The
        refit uses the model's own seed.
    return_train_score : bool, default=False
        Whether `cv_results_` also has the scores on the training rows.
    n_jobs : int, default=None
        The number of threads or workers, or -1 for all cores. It overrides the models' own
        `n_jobs` during the sweep and the refit. With None, they keep their own, and small fits run
        side by side on all cores, or on as many as `joblib.parallel_config` sets.
    verbose : int, default=0
        If positive, show a progress bar on a terminal.
    error_score : "raise" or float, default=np.nan
        The score of a candidate whose fit or scorer fails, which also gives a warning. "raise"
        raises the error instead. The refit always raises its errors.
    n_iter : int, default=None
        Sample this many candidates from `param_grid`, as `RandomizedSearchCV` does. None tries all.
    random_state : int, RandomState instance or None, default=None
        The seed for sampling candidates with `n_iter`. It does not seed the models or the splits.
    checkpoint : str or path-like, default=None
        A folder in which to store the scores of each fit as soon as it finishes. A later sweep
        checks that it would get the same, and then scores only the candidates that the folder
        lacks, even if the grid has changed. Different sweeps can share a folder.
    race : bool, default=False
        Score a few trees of every fit first, and grow more only for the leading settings. The
        candidates that this leaves unscored get NaN. With several scorers, the one that `refit`
        names decides, or else the first.

    Attributes
    ----------
    cv_results_ : dict of arrays
        A column for each key and a row for each candidate, as in `GridSearchCV`. The times are
        those of the fit that a candidate shares with others. There are additional columns:

        - `nodes`: the number of nodes in all of the candidate's trees.
        - `error_floor`, `trees_to_floor`: see the attributes of these names.
        - `dropped_at`, with `race`: the number of trees at which the race dropped the
          candidate's setting, or 0 if it did not.
        - `seed0_test_score` and so on, with several seeds: each seed's mean over the splits.
        - `oob_share`, with `cv="oob"`: the fraction of the rows that had a prediction.
        - `oob_votes`, with `cv="oob"`: the mean number of trees that predicted each row.
        - `comparable_test_score`, with `cv="oob"`: False for a candidate that had too few such
          rows or trees to be compared fairly with the others. It is ranked last.
    best_estimator_ : estimator
        The best candidate, fitted on all the rows. Absent if `refit` is False.
    best_index_ : int
        The best candidate's row in `cv_results_`. With several scorers, this and the other
        attributes of the best candidate are absent if `refit` is False.
    best_params_ : dict
        The parameters of the best candidate.
    best_score_ : float
        The mean test score of the best candidate. It is optimistic, since the same rows chose
        that candidate. Absent if `refit` is a callable.
    error_floor_ : float
        The mean squared error, or the Brier score for a classifier, that the best candidate would
        reach with infinitely many trees. It needs a model that is unwrapped or at the end of a
        `Pipeline`.
    trees_to_floor_ : float
        The number of trees whose expected error is within 1% of `error_floor_`.
    scorer_ : callable or dict
        The scorer, or with several scorers a dict of them by name.
    multimetric_ : bool
        Whether the sweep has several scores.
    n_splits_ : int
        The number of splits, which is 1 with `cv="oob"`.
    n_fits_ : int
        The number of fits that the scores came from, not counting the refit.
    n_resumed_ : int
        How many of those fits were found in the checkpoint.
    refit_time_ : float
        The seconds that the refit took. Absent if `refit` is False.
    classes_ : ndarray of shape (n_classes,)
        The class labels of `best_estimator_`, if it is a classifier.
    n_features_in_ : int
        The number of columns that `best_estimator_` was fitted on.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if `best_estimator_` has them.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from fastbag import RandomForestRegressor, SweepCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> grid = {"n_estimators": range(1, 101), "max_depth": [2, 5], "max_features": [0.3, 1.0]}
    >>> search = SweepCV(RandomForestRegressor(random_state=0), grid).fit(X, y)
    >>> len(search.cv_results_["params"]), search.n_fits_
    (400, 10)
    """

    __module__ = "fastbag"
    # Pickles from earlier releases lack these parameters, and get their values from here.
    choose, n_seeds, return_train_score, race = "candidates", 1, False, False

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
        race: bool = False,
    ) -> None:
        parameters.store_parameters(self, locals())

    def fit(self, X: RawX, y: Any, **params: Any) -> Self:
        """Score every candidate, choose the best, and refit it on all the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training data, in any form that the estimator takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets or class labels.
        **params : dict
            Passed to the estimator's `fit`, the splitter and the scorers, as by `GridSearchCV`.
            Those with a value for each row are split with the rows, and those that are None are
            ignored. When metadata routing is off, two of them are passed on further:

            - `sample_weight`, with no step prefix, also reaches the model at the end of a pipeline.
            - `groups` also reaches a model that has `oob_score` or `quantiles` set, and any model
              with `cv="oob"`, so that each bag takes whole groups.

        Returns
        -------
        self : SweepCV
            The fitted search.
        """
        parameters.check_parameters(self, _CONSTRAINTS)
        grid = list_candidates(self.param_grid, self.n_iter, self.random_state)
        check_sweep_size(len(grid), self.n_seeds)
        params = {name: value for name, value in params.items() if value is not None}
        sweep = self._plan(grid, X, y, params)
        outcomes, trees_grown = self._run(grid, sweep)
        report_failures(outcomes, self.error_score)

        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)  # This fit may not set all the attributes that an earlier one did.
        self.cv_results_ = build_cv_results(grid, sweep, outcomes)
        if self.race:
            self.cv_results_["dropped_at"] = np.zeros(len(grid), int)
            for index, n_trees in trees_grown.items():
                positions = [c.position for c in sweep.candidate_groups[index].candidates]
                self.cv_results_["dropped_at"][positions] = n_trees
        self._fit_tables = fit_tables(sweep, outcomes, trees_grown)
        self._replicates = average_replicates(len(grid), sweep, outcomes)
        self.n_splits_ = len(sweep.splits)
        distinct = [outcome for outcome in outcomes.values() if not outcome.is_copy]
        self.n_fits_ = sum(outcome.fits for outcome in distinct)
        self.n_resumed_ = sum(outcome.resumed_fits for outcome in distinct)
        self._choose_best(score_names(outcomes, sweep.scoring), sweep.scoring)
        if self.refit:
            self._refit(sweep)
        return self

    @property
    def set_callbacks(self) -> NoReturn:
        """Not available. The `AttributeError` tells scikit-learn that it takes no callbacks."""
        raise AttributeError(
            "SweepCV takes no callbacks, since it does not fit its candidates one by one. "
            "verbose=1 shows its progress."
        )

    def __getattr__(self, name: str) -> Any:
        """Delegate to the best estimator's methods, except those that would change it."""
        if not name.startswith(("_", "set_", "fit", "partial_fit")):
            method = getattr(vars(self).get("best_estimator_"), name, None)
            if callable(method):
                return method
        return object.__getattribute__(self, name)  # Raises the usual error.

    def _run(self, grid: list[Params], sweep: Sweep) -> tuple[Outcomes, dict[int, int]]:
        """Return each job's outcome, and the `trees_grown` of any race."""
        folder = None if self.checkpoint is None else Path(self.checkpoint)
        outcomes: Outcomes = {}

        def run(sweep: Sweep, outcomes: Outcomes, kept: KeptMembers | None = None) -> None:
            run_jobs(sweep, outcomes, folder, self.verbose, kept)

        race = SweepRace(sweep, self.refit, run, outcomes) if self.race else None
        try:
            if race:
                race.run()
            else:
                run(sweep, outcomes)
        except KeyboardInterrupt:
            if folder is None:
                raise
            tables = fit_tables(sweep, outcomes, race.trees_grown if race else {})
            message = f"The finished fits are in {folder}. Run the sweep again to resume."
            scored = [each for each in self._records(grid, tables) if not np.isnan(each["value"])]
            raise SweepInterrupted(message, scored) from None
        return outcomes, race.trees_grown if race else {}

    def _plan(self, grid: list[Params], X: RawX, y: Any, params: Params) -> Sweep:
        """Check the inputs, group the candidates and split the rows."""
        scoring = self._scoring_by_name()
        candidate_groups = group_candidates(self.estimator, grid)
        X, y, groups = indexable(X, y, params.get("groups"))
        if "sample_weight" in params:
            # The weights are checked but not rescaled, because a scorer may depend on their scale.
            read_weights(params["sample_weight"], len(y))
            params["sample_weight"] = np.full(len(y), params["sample_weight"], np.float64)
        out_of_bag = isinstance(self.cv, str)
        if out_of_bag:
            params.pop("groups", None)  # There is no splitter to route them to.
            model = candidate_groups[0].estimator if grid else None
            if groups is None and isinstance(model, BaggedEnsemble):
                rows = TrainingSet.of(input_reader(model).read(X, y), params.get("sample_weight"))
                groups = merge_groups(None, find_duplicates(rows.dataset, rows.weighted_rows))
        scorer, fit_params, split_params, score_params = route_search(self, X, params)
        splits: list[TrainTestRows] = [None]
        if not out_of_bag:
            # scikit-learn sorts the labels several times, which is slow for text.
            labels = _numbered_text(y) if self.cv is None or isinstance(self.cv, Integral) else y
            splitter = check_cv(self.cv, labels, classifier=is_classifier(self.estimator))
            splits = list(splitter.split(X, labels, **split_params))
        if not grid or not splits:
            raise ValueError("No fits were performed: there is no candidate or no split.")
        sweep = Sweep(
            X=X, y=y, groups=groups, fit_params=fit_params, score_params=score_params,
            splits=splits, test_blocks=blocks_of_test_rows(splits, len(y), groups),
            candidate_groups=candidate_groups, n_seeds=self.n_seeds,
            scoring=scoring, scorer=scorer, error_score=self.error_score,
            train_scores=self.return_train_score, n_jobs=self.n_jobs, sklearn_config=get_config(),
        )  # fmt: skip
        if out_of_bag and any(
            wrappers.split_pipeline(group.estimator)[0] or not sweep.takes_fast_path(group)
            for group in candidate_groups
        ):
            raise ValueError(
                'cv="oob" cannot score a pipeline, wrapper or subclass, or a threshold that a '
                "scorer chooses: what it adds would be fitted on the rows that are scored, and "
                "leak their targets. Use cross-validation."
            )
        return sweep

    def _scoring_by_name(self) -> dict[str, Any]:
        """Check `scoring`, and return it as a dict. A single scorer is named "score"."""
        check_scoring(self.estimator, self.scoring)
        if not _SEVERAL_SCORERS.accepts(self.scoring):
            return {"score": self.scoring}
        self._check_refit(self.scoring)
        is_dict = isinstance(self.scoring, dict)
        return {name: self.scoring[name] if is_dict else name for name in self.scoring}

    def _check_refit(self, names: Any) -> None:
        """Raise an error if `refit` does not say how to choose among scores with these names."""
        is_name = isinstance(self.refit, str) and self.refit in names
        if not (is_name or self.refit is False or callable(self.refit)):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key, a "
                f"callable or False, not {self.refit!r}."
            )

    def _choose_best(self, names: list[str], scoring: dict[str, Any]) -> None:
        """Set the attributes that describe the scorers and, if there is one, the best candidate."""
        results = self.cv_results_
        scorers = {name: check_scoring(self.estimator, scoring[name]) for name in scoring}
        has_several = _SEVERAL_SCORERS.accepts(self.scoring)
        self.scorer_ = scorers if has_several else scorers["score"]
        self.multimetric_ = has_several or names != ["score"]
        if self.multimetric_:
            self._check_refit(names)
            if not self.refit:
                return
        if callable(self.refit):
            # Indexing a range checks the index, and makes a negative one positive.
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
        """Fit the best candidate on all rows. The search's `n_jobs` applies to this fit only."""
        start = time.perf_counter()
        best = wrappers.configure(self.estimator, self.best_params_)
        original_n_jobs = wrappers.override_n_jobs(best, self.n_jobs)
        best.fit(sweep.X, sweep.y, **sweep.routed_params(best))
        self.best_estimator_ = best.set_params(**original_n_jobs)
        self.refit_time_ = time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


def _numbered_text(y: Any) -> Any:
    """Return a column of text labels as numbers, which stratify alike, and any other y as it is."""
    labels = np.asarray(y)
    if labels.dtype != object or labels.ndim != 1 or set(map(type, labels.tolist())) != {str}:
        return y
    return label_indices(labels, sorted(set(labels.tolist())))
