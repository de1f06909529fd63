"""One tree of a compiled forest, with the interface of scikit-learn's decision trees."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast, overload

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.metrics import accuracy_score, r2_score

from fastbag.data.arrays import EncodedX, RawX
from fastbag.data.frames import open_table
from fastbag.data.schema import Schema
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.pickling import ModelPicklingMixin
from fastbag.estimators.sklearn_trees import tree_settings
from fastbag.estimators.to_sklearn import sklearn_single_tree
from fastbag.estimators.validation import InputReader
from fastbag.export.nodes import NodeArrays
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet


def _encode_for_tree(model: FittedModel, X: RawX) -> EncodedX:
    """Encode X, which may be the input columns or the ensemble's `encode(X)`."""
    schema = model.schema
    if schema.derived and open_table(X).shape[1] == schema.n_features:
        schema = Schema(schema.n_features, None, {})
    return schema.encode(X, None)


class TreeArrays(ModelPicklingMixin, NodeArrays):
    __doc__ = f"""{inspect.getdoc(NodeArrays)}

Parameters
----------
model : FittedModel
    The model of one tree."""
    __module__ = "fastbag"

    def __init__(self, model: FittedModel) -> None:
        super().__init__(model.require_forest("tree_"), model.outputs, model.schema.n_features)
        self._model = model

    @with_parameters
    def apply(self, X: RawX) -> I64:
        """Find the leaf that each row reaches.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._model.members.leaves(_encode_for_tree(self._model, X), 1)[:, 0]

    def compute_feature_importances(self, normalize: bool = True) -> F64:
        """Compute the decrease in impurity that is due to each feature.

        Parameters
        ----------
        normalize : bool, default=True
            Whether to scale the result so that it sums to one.

        Returns
        -------
        ndarray of shape (n_features,)
        """
        tree = self._model.require_forest("tree_")
        shares = tree.feature_importances(self.n_features)
        gains, units = tree.split_gains()
        return shares if normalize else shares * gains.sum() * units[0] ** 2 / tree.weights[0]


class Tree(ModelPicklingMixin):
    """One fitted tree of an ensemble. Users do not create it, but get it from `estimators_`.

    As in scikit-learn, it takes only the columns that it drew, and predicts class indices in place
    of labels. Parameters such as `max_depth` can be read as attributes.

    Parameters
    ----------
    model : FittedModel
        The model of this tree alone.
    member : estimator
        The unfitted scikit-learn tree that has its parameters.
    number : int
        Its index in the ensemble, which decides its random numbers.
    """

    __module__ = "fastbag"

    def __init__(self, model: FittedModel, member: Any, number: int) -> None:
        self._model, self._member, self._number = model, member, number

    def __repr__(self) -> str:
        return f"Tree(depth={self.get_depth()}, leaves={self.get_n_leaves()})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.get_params():
            raise AttributeError(f"A fastbag tree has no {name!r}. Try tree.to_sklearn().")
        return getattr(self._member, name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the tree's parameters by name.

        Parameters
        ----------
        deep : bool, default=True
            Accepted for compatibility with scikit-learn. A tree has no nested estimators.

        Returns
        -------
        dict
        """
        return dict(self._member.get_params(deep))

    def __sklearn_clone__(self) -> "Tree":
        return Tree(self._model, self._member, self._number)

    def _settings(self) -> TreeSettings:
        settings = tree_settings(self._member, bool(self._model.outputs.classes))
        if settings is None:
            raise ValueError(
                "The ensemble's estimator_ was changed, and is no longer a plain tree."
            )
        return replace(settings, shrinkage=self._model.require_forest("A tree").shrinkage[0])

    @with_parameters
    def fit(self, X: RawX, y: Any, sample_weight: Any = None) -> "Tree":
        """Grow this tree again on other rows, with the same random numbers, outside its forest.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            The rows' weights in the split criterion.

        Returns
        -------
        self
        """
        categorical = self._model.schema.categorical or None
        dataset = InputReader(bool(self._model.outputs.classes), categories=categorical).read(X, y)
        rows = replace(TrainingSet.of(dataset, sample_weight), has_final_levels=True)
        sampling = SamplingSettings(self._model.seed, 1, bootstrap=False)
        learner = TreeLearner(self._settings())
        trainer = Trainer(rows, FitSettings(learner, sampling, categorical_features=categorical))
        tree = cast(Forest, trainer.fit_members(slice(self._number, self._number + 1), n_jobs=1))
        self._model = FittedModel.of_trees(
            trainer.dataset.schema, dataset.outputs, tree, sampling.seed
        )
        self.__dict__.pop("tree_", None)
        return self

    @cached_property
    def tree_(self) -> TreeArrays:
        """The nodes, in arrays with scikit-learn's names."""
        return TreeArrays(self._model)

    @property
    def n_features_in_(self) -> int:
        """The number of columns that this tree can split, including derived ones."""
        return self._model.schema.n_features

    @property
    def is_categorical_(self) -> Array | None:
        """A mask of the columns that are split on sets of levels, or None if there are none."""
        return self._model.schema.categorical_mask(self.n_features_in_)

    @property
    def n_outputs_(self) -> int:
        """The number of outputs."""
        return self._model.outputs.n_outputs

    @property
    def max_features_(self) -> int:
        """The number of features that each node tried."""
        return self._settings().features_tried(self.n_features_in_)

    @property
    def classes_(self) -> Any:
        """The class indices, or a list with those of each output."""
        return self._model.outputs.public_classes()

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or a list with that of each output."""
        return self._model.outputs.public_class_counts()

    @property
    def feature_importances_(self) -> F64:
        """Each feature's share of the tree's decrease in impurity."""
        return self._model.members.feature_importances(self.n_features_in_)

    def get_depth(self) -> int:
        """Return the number of splits on the longest path from the root to a leaf."""
        return int(self._model.require_forest("get_depth").depths[0])

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return (self._model.require_forest("get_n_leaves").n_nodes + 1) // 2

    def _encode(self, X: RawX) -> EncodedX:
        return _encode_for_tree(self._model, X)

    @with_parameters
    def predict(self, X: RawX, check_input: bool = True) -> Array:
        """Predict the value, or the index of the most probable class.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._model.outputs.predictions(self._model.members.mean(self._encode(X), 1))

    @with_parameters
    def predict_proba(self, X: RawX, check_input: bool = True) -> Any:
        """Predict the probability of each class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        if not self._model.outputs.classes:
            raise AttributeError("A regression tree has no predict_proba.")
        return self._model.outputs.probabilities(self._model.members.mean(self._encode(X), 1))

    @with_parameters
    def predict_log_proba(self, X: RawX) -> Any:
        """Predict the natural logarithm of each class's probability.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        return log_probabilities(self.predict_proba(X))

    @with_parameters
    def score(self, X: RawX, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classification tree, or the R² of a regression tree.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            The rows' weights in the score.

        Returns
        -------
        float
        """
        metric = accuracy_score if self._model.outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @with_parameters
    def apply(self, X: RawX, check_input: bool = True) -> I64:
        """Find the leaf that each row reaches.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._model.members.leaves(self._encode(X), 1)[:, 0]

    @with_parameters
    def decision_path(self, X: RawX, check_input: bool = True) -> Any:
        """Find the nodes that each row passes through.

        Returns
        -------
        sparse matrix of shape (n_samples, n_nodes)
        """
        return as_configured(self._model.members.decision_paths(self._encode(X), 1)[0])

    def to_sklearn(self) -> Any:
        """Convert this tree to a fitted scikit-learn tree, for `plot_tree` and `export_text`.

        Returns
        -------
        estimator
            It rounds X to float32, so it may predict differently for values that float32 merges.
        """
        return sklearn_single_tree(self._member, self.tree_, self._model)


class LazyTrees(ModelPicklingMixin, Sequence[Tree]):
    """A forest's `estimators_`: a read-only sequence that creates each `Tree` on access.

    Parameters
    ----------
    model : FittedModel
        The whole forest.
    member : estimator
        The unfitted scikit-learn tree that has its trees' parameters.
    """

    __module__ = "fastbag"

    def __init__(self, model: FittedModel, member: Any) -> None:
        self._model, self._member = model, member

    def __len__(self) -> int:
        return len(self._model.members)

    @overload
    def __getitem__(self, index: int) -> Tree: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tree]: ...
    def __getitem__(self, index: int | slice) -> Tree | list[Tree]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = range(len(self))[index]
        return Tree(self._model.tree(number), self._member, number)

    def __repr__(self) -> str:
        return f"<{len(self)} fastbag trees>"


def log_probabilities(probabilities: Any) -> Any:
    """Return the logarithms of an array of probabilities, or of each array in a list."""
    with np.errstate(divide="ignore"):
        if isinstance(probabilities, list):
            return [np.log(output) for output in probabilities]
        return np.log(probabilities)


def as_configured(array: Any) -> Any:
    """Return a sparse array as an array or a matrix, as scikit-learn's configuration asks."""
    return array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix(array)
