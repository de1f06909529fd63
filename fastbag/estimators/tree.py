"""One tree of a compiled forest, with the interface of scikit-learn's decision trees."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.metrics import accuracy_score, r2_score

from fastbag.estimators.pickling import ModelPicklingMixin
from fastbag.estimators.sklearn_trees import tree_settings
from fastbag.estimators.to_sklearn import sklearn_tree
from fastbag.estimators.validation import read_training_data
from fastbag.export.nodes import NodeArrays
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings


class TreeArrays(ModelPicklingMixin, NodeArrays):
    """A tree's `tree_`."""

    __module__ = "fastbag"

    def __init__(self, model: FittedModel) -> None:
        super().__init__(model.require_forest("tree_"), model.outputs, model.schema.n_columns)
        self._model = model

    def apply(self, X: Any) -> I64:
        return self._model.members.leaves(self._model.schema.encode(X, None), 1)[:, 0]

    def compute_feature_importances(self, normalize: bool = True) -> F64:
        tree = self._model.require_forest("tree_")
        shares = tree.feature_importances(self.n_features)
        gains, units = tree.split_gains()
        return shares if normalize else shares * gains.sum() * units[0] ** 2 / tree.weights[0]


class Tree(ModelPicklingMixin):
    """A fitted tree. As in scikit-learn, it takes its own columns and predicts class numbers."""

    __module__ = "fastbag"

    def __init__(self, model: FittedModel, member: Any, number: int) -> None:
        self._model, self._member, self._number = model, member, number

    def __repr__(self) -> str:
        return f"Tree(depth={self.get_depth()}, leaves={self.get_n_leaves()})"

    def __getattr__(self, name: str) -> Any:
        """Read parameters such as `max_depth` from the unfitted tree that describes this one."""
        if name.startswith("_") or name not in self.get_params():
            raise AttributeError(f"A fastbag tree has no {name!r}. Try tree.to_sklearn().")
        return getattr(self._member, name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._member.get_params(deep))

    def __sklearn_clone__(self) -> "Tree":
        return Tree(self._model, self._member, self._number)

    def _spec(self) -> TreeSettings:
        spec = tree_settings(self._member, bool(self._model.outputs.classes))
        if spec is None:
            raise ValueError(
                "The ensemble's estimator_ was changed, and is no longer a plain tree."
            )
        return replace(spec, shrinkage=self._model.require_forest("A tree").shrinkage[0])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Tree":
        """Grow this tree again on other rows, with its own random numbers, outside the forest."""
        dataset = read_training_data(X, y, bool(self._model.outputs.classes), raw_text=False)
        plan = SamplingSettings(self._model.seed, 1, bootstrap=False, sample_weight=sample_weight)
        number = slice(self._number, self._number + 1)
        tree = TreeLearner(self._spec()).fit(dataset, plan.draws(dataset), number, n_jobs=1)
        self._model = FittedModel.of_tree(dataset.schema, dataset.outputs, tree, plan.seed)
        self.__dict__.pop("tree_", None)
        return self

    @cached_property
    def tree_(self) -> TreeArrays:
        return TreeArrays(self._model)

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.n_columns

    @property
    def n_outputs_(self) -> int:
        return self._model.outputs.count

    @property
    def max_features_(self) -> int:
        return self._spec().features_tried(self.n_features_in_)

    @property
    def classes_(self) -> Any:
        return self._model.outputs.public_classes()

    @property
    def n_classes_(self) -> Any:
        return self._model.outputs.public_class_counts()

    @property
    def feature_importances_(self) -> F64:
        return self._model.members.feature_importances(self.n_features_in_)

    def get_depth(self) -> int:
        return int(self._model.require_forest("get_depth").depths[0])

    def get_n_leaves(self) -> int:
        return (self._model.require_forest("get_n_leaves").n_nodes + 1) // 2

    def _encode(self, X: Any) -> Any:
        return self._model.schema.encode(X, None)

    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict. Input is always checked, since kernels check no bounds."""
        return self._model.outputs.predictions(self._model.members.mean(self._encode(X), 1))

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        if not self._model.outputs.classes:
            raise AttributeError("A regression tree has no predict_proba.")
        return self._model.outputs.probabilities(self._model.members.mean(self._encode(X), 1))

    def predict_log_proba(self, X: Any) -> Any:
        return logarithms(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if self._model.outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def apply(self, X: Any, check_input: bool = True) -> I64:
        return self._model.members.leaves(self._encode(X), 1)[:, 0]

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        return as_configured(self._model.members.decision_paths(self._encode(X), 1)[0])

    def to_sklearn(self) -> Any:
        """Return this tree as a fitted scikit-learn tree, for `plot_tree` and `export_text`.

        That tree rounds X to float32, so it may differ on values that float32 merges.
        """
        return sklearn_tree(self._member, self.tree_, self._model.outputs)


class LazyTrees(ModelPicklingMixin, Sequence[Tree]):
    """A forest's trees, each wrapped when it is asked for."""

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


def logarithms(probabilities: Any) -> Any:
    with np.errstate(divide="ignore"):
        several = isinstance(probabilities, list)
        return [*map(np.log, probabilities)] if several else np.log(probabilities)


def as_configured(visits: Any) -> Any:
    """Return a sparse array as the type that scikit-learn is set to give."""
    return visits if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix(visits)
