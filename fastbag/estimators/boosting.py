"""Bagged boosting: an average of gradient-boosted sequences of trees, each with its own bag."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Self, cast

from sklearn import clone

from fastbag.data.arrays import MAX_MEMBERS, RawX, check_limit
from fastbag.data.outputs import Outputs
from fastbag.estimators import parameters
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.fitting import BaggedEnsemble, set_model
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.estimators.tree import LazyTrees
from fastbag.kernels.layout import I64
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.training.boosting.learner import BoostingLearner
from fastbag.training.boosting.settings import BoostingSettings

_CONSTRAINTS = {
    "learning_rate": [parameters.SHARE],
    "subsample": [parameters.SHARE],
    "n_iter_no_change": [parameters.integer(1), parameters.NONE],
    "n_folds": [parameters.integer(2)],
    "init": [parameters.one_of("mean", "ridge")],
    "class_weight": parameters.tree_constraints(classifies=True)["class_weight"],
}
_SHARED_DOC = """Each member leaves out one fold of the rows, and boosts exact regression trees on
    the others (Friedman, 2001). Its out-of-bag rows tell it when to stop, and then score it. The
    members are fitted in parallel and averaged. docs/boosting.md describes the method.

    Parameters
    ----------
    n_estimators : int
        The number of members. With fewer than `n_folds`, some rows are never out of bag.
    n_rounds : int
        The most rounds of boosting in a member. Each round adds one tree.
    learning_rate : float
        The factor of each tree's predictions, above 0 and at most 1.
    max_features : {"sqrt", "log2"}, int, float or None
        How many randomly chosen features each tree may split on. A float is a fraction of the
        features, and None means all of them.
    subsample : float
        The chance that a round uses each row of its member's bag, above 0 and at most 1.
    n_iter_no_change : int or None
        A member stops after this many rounds without a new lowest out-of-bag error, and drops all
        but three of those rounds. With None, it keeps all `n_rounds`.
    n_folds : int
        The number of folds. After this many members, the rows are divided anew.
    init : {"mean", "ridge"}
        What a member starts from: the mean of its targets, or a ridge regression on the numeric
        features that have no monotonic constraint.
    class_weight : "balanced", dict, list of dicts or None
        A weight for each class label, which multiplies `sample_weight`. "balanced" gives the
        classes equal total weight."""


class BaggedBoosting(BaggedEnsemble):
    """The base of the two estimators of bagged boosting."""

    bootstrap = warm_start = False
    max_samples = class_weight = None
    n_folds: int

    @with_parameters
    def fit(
        self, X: RawX, y: Any, sample_weight: Any = None, *, groups: Any = None, inbag: Any = None
    ) -> Self:
        """Fit the members. If the fit fails, the estimator is left as it was.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            Non-negative row weights, whose scale does not matter. They weight the squared error,
            both in the bag and when a member decides to stop.

        Returns
        -------
        self
        """
        return self._fit(X, y, {}, sample_weight=sample_weight, groups=groups, inbag=inbag)

    def _check_parameters(self) -> None:
        parameters.check_parameters(self, _CONSTRAINTS)
        check_limit(self.n_rounds, MAX_MEMBERS, "rounds (n_rounds)")

    def _tree_settings(self) -> None:
        return None

    def _learner(self, fit_params: dict[str, Any], previous: FittedModel | None) -> BoostingLearner:
        names = [field.name for field in fields(BoostingSettings)]
        return BoostingLearner(BoostingSettings(**{name: getattr(self, name) for name in names}))

    def _sampling_options(self) -> dict[str, Any]:
        return {"class_weight": self.class_weight, "n_folds": int(self.n_folds)}

    def _make_member(self) -> Any:
        names = ("max_depth", "min_samples_leaf", "monotonic_cst")
        return tree_class(classifies=False)(**{name: getattr(self, name) for name in names})

    @property
    def _members(self) -> BoostedMembers:
        return cast(BoostedMembers, self._fitted.members)

    @property
    def estimator_(self) -> Any:
        """An unfitted scikit-learn regression tree with the parameters of the members' trees."""
        return super().estimator_

    @property
    def estimators_(self) -> Sequence[Any]:
        """The members, each as a fitted estimator of this class that has only that member."""
        model, members = self._fitted, []
        for index in range(len(self)):
            alone = replace(model.first(1), members=model.members[index : index + 1])
            alone = replace(alone, row_bags=model.row_bags.of_member(index))
            members.append(set_model(clone(self).set_params(n_estimators=1), alone))
        return members

    @property
    def n_rounds_(self) -> I64:
        """The number of rounds that each member kept."""
        return self._members.n_rounds

    @property
    def trees_(self) -> list[LazyTrees]:
        """Each member's regression trees. Their values include the learning rate."""
        model, outputs = self._fitted, Outputs(self._members.n_values)
        forests = (sequence.trees for sequence in self._members.sequences)
        models = (FittedModel.of_trees(model.schema, outputs, f, model.seed) for f in forests)
        return [LazyTrees(of_member, self._member) for of_member in models]


@with_parameters
class BaggedBoostingRegressor(Regressor, BaggedBoosting):
    __doc__ = f"""An average of gradient-boosted models, for regression with the squared error.

    {_SHARED_DOC}"""
    __module__ = "fastbag"

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        n_rounds: int = 1000,
        learning_rate: float = 0.1,
        max_depth: int | None = 3,
        min_samples_leaf: float = 1,
        max_features: float | str | None = 1.0,
        subsample: float = 0.8,
        n_iter_no_change: int | None = 30,
        n_folds: int = 5,
        init: str = "mean",
        monotonic_cst: Any = None,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
        oob_score: Any = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        parameters.store_parameters(self, locals())


@with_parameters
class BaggedBoostingClassifier(Classifier, BaggedBoosting):
    __doc__ = f"""An average of gradient-boosted models, for classification with the Brier score.

    {_SHARED_DOC}"""
    __module__ = "fastbag"

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        n_rounds: int = 1000,
        learning_rate: float = 0.1,
        max_depth: int | None = 3,
        min_samples_leaf: float = 1,
        max_features: float | str | None = 1.0,
        subsample: float = 0.8,
        n_iter_no_change: int | None = 30,
        n_folds: int = 5,
        init: str = "mean",
        monotonic_cst: Any = None,
        class_weight: Any = None,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
        oob_score: Any = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        threshold: float | str | None = None,
    ) -> None:
        parameters.store_parameters(self, locals())
