"""Forests that choose their own hyperparameters. The `tuning` package does the search."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import indexable

from fastbag.data.arrays import MAX_MEMBERS, RawX, check_limit
from fastbag.data.categorical import FROM_DTYPE, CategoricalFeatures, read_categorical_features
from fastbag.data.dataset import Dataset
from fastbag.estimators import parameters
from fastbag.estimators.base import Ensemble, draw_seed
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.metrics import PrecomputedPredictor, default_scoring
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.estimators.validation import InputReader
from fastbag.evaluation.cross_validation import CrossValidation
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_set import Scorer
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.sklearn_private import take_rows, takes_weights
from fastbag.training.categorical import categorical_columns
from fastbag.training.rare_levels import warn_of_ids, with_common_levels, without_numeric_ids
from fastbag.training.training_set import TrainingSet
from fastbag.tuning.settings import TuningSettings
from fastbag.tuning.tuner import Tuner
from fastbag.tuning.zero_weights import with_zero_weight_rows

CATEGORICAL_CONSTRAINTS = {
    "categorical_features": [
        parameters.ARRAY,
        parameters.one_of("auto", FROM_DTYPE),
        parameters.NONE,
    ]
}
_CONSTRAINTS = {
    "cv": [parameters.one_of("auto", "oob"), *parameters.SPLITS],
    "boosting": [parameters.BOOLEAN],
    **CATEGORICAL_CONSTRAINTS,
    "scoring": [parameters.SCORER_NAME, parameters.CALLABLE, parameters.NONE],
}
_SHARED_DOC = """It compares random forests and extra trees with several values of `max_features`,
    `shrinkage`, `derive` and `categorical_features`. Each candidate grows a few trees, and only the
    best ones grow more (successive halving). The winner is grown to full size, blended with bagged
    boosting where that helps, and calibrated. The result replaces the default random forest only if
    it is clearly better. docs/tuning.md describes the method.

    Parameters
    ----------
    n_estimators : int
        The number of trees in the final forest.
    scoring : str, callable or None
        A scikit-learn scorer to choose by. None means the squared error or the Brier score.
    cv : {"auto", "oob"}, int, cross-validation splitter or iterable of splits
        Which rows score the candidates and calibrate the forest. "auto" makes time-series splits
        if the rows are sorted by a column of dates, and otherwise scores out of bag.
    boosting : bool
        Whether to try blending the forest with bagged boosting. False gives a forest alone, which
        is faster to fit and to predict with.
    categorical_features : "auto", array-like of bool, int or str, "from_dtype" or None
        With "auto", splits on sets of levels are tried for the text columns. Any other value names
        the columns that every candidate splits so, as in `RandomForestRegressor`."""


class AutoForest(Ensemble):
    """The base of the two forests that tune themselves."""

    __metadata_request__fit: ClassVar = {"groups": False}

    n_estimators: int
    scoring: Any
    cv: Any
    random_state: Any
    # Pickles from before these parameters existed get their values from here.
    boosting: bool = True
    monotonic_cst: Any = None
    categorical_features: Any = "auto"

    @with_parameters
    def fit(self, X: RawX, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Choose the hyperparameters, and fit the forest.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            Row weights for the split criterion, the scores and the calibration. A row of weight
            zero has no effect.

        Returns
        -------
        self
        """
        parameters.check_parameters(self, _CONSTRAINTS)
        categorical = self._categorical_features()
        dataset = InputReader(self._classifies, categories=categorical).read(X, y)
        dataset = without_numeric_ids(dataset, categorical_columns(categorical, dataset.schema))
        all_rows = TrainingSet.of(dataset, sample_weight, groups)
        rows = with_common_levels(all_rows.take(all_rows.weighted_rows))
        splits = self._splits(X, all_rows, rows)
        model = self._tuner(rows, splits, self._scorer(X, all_rows)).tune()
        warn_of_ids(model.schema)
        model = with_zero_weight_rows(model, dataset, all_rows.weighted_rows, self.n_jobs)
        return self._store_tuned(model)

    @property
    def _races_sets(self) -> bool:
        return isinstance(self.categorical_features, str) and self.categorical_features == "auto"

    def _categorical_features(self) -> CategoricalFeatures:
        """Return the columns that every candidate splits on sets of levels."""
        return None if self._races_sets else read_categorical_features(self.categorical_features)

    def _tuner(self, rows: TrainingSet, splits: ValidationSplits, scorer: Scorer | None) -> Tuner:
        check_limit(self.n_estimators, MAX_MEMBERS, "members (n_estimators)")
        settings = TuningSettings(
            seed=draw_seed(self.random_state),
            n_trees=int(self.n_estimators),
            scorer=scorer,
            boosting=bool(self.boosting),
            monotonic_cst=self.monotonic_cst,
            categorical_features=self._categorical_features(),
            races_sets=self._races_sets,
            quantiles=getattr(self, "quantiles", False),
            threshold=getattr(self, "threshold", None),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        # The splits' groups also join duplicate rows, which can reveal more levels as ids.
        grouped = TrainingSet.of(rows.dataset, rows.weights, splits.groups)
        return Tuner(with_common_levels(grouped), splits, settings)

    def _store_tuned(self, model: FittedModel) -> Self:
        best = model.search_results["params"][0]
        tree = tree_class(self._classifies, extra=best["splitter"] == "random")
        member = tree(max_features=best["max_features"], monotonic_cst=self.monotonic_cst)
        return self._store(model, member)

    def _splits(self, X: RawX, all_rows: TrainingSet, rows: TrainingSet) -> ValidationSplits:
        """Return splits of `rows`, which are those with weight. A user's splitter sees all rows."""
        splitter = CrossValidation(rows.dataset, rows.groups, find_duplicates(rows.dataset), seed=0)
        if isinstance(self.cv, str):
            by_dates = splitter.by_dates() if self.cv == "auto" else None
            return by_dates or splitter.out_of_bag()
        y, groups = _sklearn_y(all_rows.dataset), all_rows.arguments["groups"]
        by_group = groups is not None and isinstance(self.cv, int | np.integer)
        cv = GroupKFold(self.cv) if by_group else check_cv(self.cv, y, classifier=self._classifies)
        positions = np.full(len(y), -1)  # In `rows`.
        positions[all_rows.weighted_rows] = np.arange(rows.dataset.n_rows)
        pairs = ((positions[train], positions[test]) for train, test in cv.split(X, y, groups))
        return splitter.from_pairs([(train[train >= 0], test[test >= 0]) for train, test in pairs])

    def _scorer(self, X: RawX, all_rows: TrainingSet) -> Scorer | None:
        """Wrap `scoring` for the tuner. Return None if the tuner computes that score itself."""
        if self.scoring in (None, default_scoring(self._classifies)):
            return None
        scorer, [X], y = get_scorer(self.scoring), indexable(X), _sklearn_y(all_rows.dataset)
        weights, kept = all_rows.weights, all_rows.weighted_rows
        if weights is not None and np.ptp(weights[kept]) == 0:
            weights = None
        if weights is not None and not takes_weights(scorer):
            raise ValueError("This scoring takes no sample_weight, so it would ignore the weights.")
        outputs, threshold = all_rows.dataset.outputs, getattr(self, "threshold", None)
        if not isinstance(threshold, str):  # One that is chosen depends on the final model.
            outputs = replace(outputs, threshold=threshold)

        def score(positions: I64, means: F64) -> float:
            rows = kept[positions]
            params = {} if weights is None else {"sample_weight": weights[rows]}
            predictor = PrecomputedPredictor(self, outputs, means)
            return float(scorer(predictor, take_rows(X, rows), y[rows], **params))

        return score

    @property
    def search_results_(self) -> dict[str, list[Any]]:
        """All candidates, best first: a dict with lists under "params", "trees" and "score"."""
        return self._fitted.search_results

    @property
    def best_params_(self) -> dict[str, Any]:
        """The winner's `splitter`, and the parameters that give its trees in a plain forest."""
        return dict(self.search_results_["params"][0])

    @property
    def blend_weights_(self) -> dict[str, float]:
        """The weights of the "forest" and of "boosting" in the model. They add up to 1."""
        weight = self._fitted.blend.weight if self._fitted.blend else 0.0
        return {"forest": round(1 - weight, 12), "boosting": weight}

    @property
    def n_rounds_(self) -> I64:
        """The number of trees in each boosted member. It is empty for a forest alone."""
        members = self._fitted.blend and self._fitted.blend.members
        return members.n_rounds if isinstance(members, BoostedMembers) else np.empty(0, np.int64)

    @property
    def best_score_(self) -> float:
        """The model's score. It is a little optimistic, since the same rows chose the model."""
        return float(self.search_results_["score"][0])


def tune_on_splits(estimator: AutoForest, dataset: Dataset, splits: ValidationSplits) -> Tuner:
    """Fit an estimator to rows that are already read and split. Return the finished tuner."""
    rows = TrainingSet(dataset)
    tuner = estimator._tuner(rows, splits, estimator._scorer(dataset.X, rows))
    estimator._store_tuned(tuner.tune())
    return tuner


def _sklearn_y(dataset: Dataset) -> Array:
    """Return y in the shape that scikit-learn's splitters and scorers take."""
    return dataset.y[:, 0] if dataset.outputs.n_outputs == 1 else dataset.y


@with_parameters
class AutoForestRegressor(Regressor, AutoForest):
    __doc__ = f"""A regression forest that tunes itself, and predicts within the targets' range.

    {_SHARED_DOC}"""
    __module__ = "fastbag"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        scoring: Any = None,
        cv: Any = "auto",
        boosting: bool = True,
        monotonic_cst: Any = None,
        categorical_features: Any = "auto",
        quantiles: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        parameters.store_parameters(self, locals())


@with_parameters
class AutoForestClassifier(Classifier, AutoForest):
    __doc__ = f"""A classification forest that tunes itself, and calibrates its probabilities.

    {_SHARED_DOC}"""
    __module__ = "fastbag"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        scoring: Any = None,
        cv: Any = "auto",
        boosting: bool = True,
        monotonic_cst: Any = None,
        categorical_features: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        threshold: float | str | None = None,
    ) -> None:
        parameters.store_parameters(self, locals())
