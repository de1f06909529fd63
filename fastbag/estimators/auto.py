"""Forests that choose their own settings."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, indexable

from fastbag.data.arrays import MAX_MEMBERS, check_limit
from fastbag.data.dataset import Dataset
from fastbag.estimators.base import Ensemble, draw_seed
from fastbag.estimators.docstrings import described
from fastbag.estimators.metrics import PrecomputedPredictor
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.estimators.validation import read_training_data
from fastbag.evaluation.cross_validation import CrossValidation
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_set import Scorer
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.sklearn_private import check_tuning_parameters, take_rows, takes_weights
from fastbag.training.rare_levels import note_ids, without_numeric_ids
from fastbag.training.sampling import number_groups
from fastbag.training.weights import read_weights, rows_with_weight
from fastbag.tuning.folds import TrainingSet
from fastbag.tuning.settings import TuningSettings
from fastbag.tuning.tuner import Tuner
from fastbag.tuning.zero_weights import with_weightless_rows

_SHARED_DOC = """It races best and random splits, shares of the features, shrinkage and derived
    columns on few trees, grows the winner to its full size, and calibrates it. It keeps the
    default random forest unless the result is clearly better.
    `best_params_` holds the settings that won, `best_score_` their score, and `search_results_`
    every candidate. docs/tuning.md has the method.

    Parameters
    ----------
    n_estimators : int, default=100
        The trees of the final forest.
    scoring : str or callable, optional
        A scikit-learn scorer to choose by, in the place of squared error or Brier score.
    cv : "auto", "oob", int, splitter or iterable of splits, default="auto"
        The rows that score the candidates and calibrate the intervals. "auto" splits in time
        where the rows follow a column of dates, and otherwise scores out of bag.
    random_state : int or RandomState, optional
    verbose : int, default=0
        Show a progress bar."""


class AutoForest(Ensemble):
    __metadata_request__fit: ClassVar = {"groups": False}
    _own_scoring: ClassVar[str]  # The scorer that the race measures by itself.

    n_estimators: int
    scoring: Any
    cv: Any
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Choose the settings, and fit the forest.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, text, categories, booleans and times. Cells may be missing.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
            It weighs the rows in the criterion, the scores and the calibration. A row of weight
            zero changes nothing.
        groups : array of shape (rows,), optional
            Related rows, which never score a tree that saw one of them.
        """
        check_tuning_parameters(self)
        dataset = without_numeric_ids(read_training_data(X, y, self._classifies, raw_text=False))
        weights = read_weights(sample_weight, dataset.n_rows)
        kept = rows_with_weight(weights, dataset.n_rows)
        rows = TrainingSet(dataset, weights, number_groups(groups, dataset.n_rows)).take(kept)
        splits = self._splits(rows, kept, X, dataset, groups)
        model = self._tuner(rows, splits, self._scorer(X, dataset, kept, weights)).tune()
        note_ids(model.schema)
        return self._adopt_tuned(with_weightless_rows(model, dataset, kept, self.n_jobs))

    def _tuner(self, rows: TrainingSet, splits: ValidationSplits, scorer: Scorer | None) -> Tuner:
        check_limit(self.n_estimators, MAX_MEMBERS, "members (n_estimators)")
        request = TuningSettings(
            seed=draw_seed(self.random_state),
            n_trees=int(self.n_estimators),
            scorer=scorer,
            quantiles=getattr(self, "quantiles", False),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        # The groups now hold the duplicates too, which can show more levels to be ids.
        grouped = replace(rows, groups=splits.groups).take(np.arange(rows.dataset.n_rows))
        return Tuner(grouped, splits, request)

    def _adopt_tuned(self, model: FittedModel) -> Self:
        best = model.search["params"][0]
        tree = tree_class(self._classifies, extra=best["splitter"] == "random")
        return self._adopt(model, tree(max_features=best["max_features"]))

    def _splits(
        self, rows: TrainingSet, kept: I64, X: Any, whole: Dataset, groups: Any
    ) -> ValidationSplits:
        """Return splits of the `kept` rows. A splitter is given all rows, as the user gave them."""
        splitter = CrossValidation(rows.dataset, rows.groups, find_duplicates(rows.dataset), seed=0)
        if isinstance(self.cv, str):
            return (splitter.by_dates() if self.cv == "auto" else None) or splitter.out_of_bag()
        y, places = _as_given(whole), np.full(whole.n_rows, -1)
        by_group = groups is not None and isinstance(self.cv, int | np.integer)
        cv = GroupKFold(self.cv) if by_group else check_cv(self.cv, y, classifier=self._classifies)
        places[kept] = np.arange(len(kept))
        pairs = ((places[train], places[test]) for train, test in cv.split(X, y, groups))
        return splitter.given([(train[train >= 0], test[test >= 0]) for train, test in pairs])

    def _scorer(self, X: Any, dataset: Dataset, kept: I64, weights: F64 | None) -> Scorer | None:
        """Return a function of places among the `kept` rows, and of their predictions."""
        if self.scoring is None or self.scoring == self._own_scoring:
            return None
        scorer, [X], y = get_scorer(self.scoring), indexable(X), _as_given(dataset)
        weights = None if weights is None or np.ptp(weights[kept]) == 0 else weights
        if weights is not None and not takes_weights(scorer):
            raise ValueError("This scoring takes no sample_weight, so it would ignore the weights.")

        def score(places: I64, means: F64) -> float:
            rows = kept[places]
            weighted = {} if weights is None else {"sample_weight": weights[rows]}
            answers = PrecomputedPredictor(self, dataset.outputs, means)
            return float(scorer(answers, take_rows(X, rows), y[rows], **weighted))

        return score

    @property
    def search_results_(self) -> dict[str, list[Any]]:
        """A list for each of `params`, `trees` and `score`, with the best candidate first."""
        return self._fitted.search

    @property
    def best_params_(self) -> dict[str, Any]:
        """The winner's `splitter`, and the parameters that grow its trees in a plain forest."""
        return dict(self.search_results_["params"][0])

    @property
    def best_score_(self) -> float:
        """The winner's score on the rows that picked it, which is a little optimistic."""
        return float(self.search_results_["score"][0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


def _as_given(dataset: Dataset) -> Array:
    """Return y in the shape that scikit-learn's splitters and scorers take."""
    return dataset.y[:, 0] if dataset.outputs.count == 1 else dataset.y


@described
class AutoForestRegressor(Regressor, AutoForest):
    __doc__ = f"""A forest that tunes itself, and predicts within the range of its training targets.

    {_SHARED_DOC}"""
    __module__ = "fastbag"
    _own_scoring = "neg_mean_squared_error"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        scoring: Any = None,
        cv: Any = "auto",
        quantiles: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())


@described
class AutoForestClassifier(Classifier, AutoForest):
    __doc__ = f"""A forest that tunes itself, and calibrates its probabilities.

    {_SHARED_DOC}"""
    __module__ = "fastbag"
    _own_scoring = "neg_brier_score"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        scoring: Any = None,
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())
