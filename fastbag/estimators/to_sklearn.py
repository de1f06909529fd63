"""Convert compiled trees to fitted scikit-learn estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import clone, ensemble

from fastbag.data.outputs import Outputs
from fastbag.export.nodes import NodeArrays
from fastbag.export.sklearn_thresholds import thresholds_for_float32
from fastbag.kernels.layout import F64
from fastbag.model.boosted import BoostedMembers
from fastbag.model.calibration import LinearCalibration, TemperatureScaling
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings
from fastbag.sklearn_private import (
    MAX_CATEGORIES,
    build_sklearn_tree,
    set_categories,
    sklearn_has_set_splits,
)

_TOLERANCE = 1e-12


def sklearn_single_tree(member: Any, arrays: NodeArrays, model: FittedModel) -> Any:
    """Return the scikit-learn tree of a model of one tree, which has these nodes."""
    categories = _categories(model.require_forest("to_sklearn"), model)
    tree = _sklearn_tree(member, arrays, model.outputs, categories)
    set_categories(tree, categories, encodes=True)
    return tree


def _categories(forest: Forest, model: FittedModel) -> dict[int, F64]:
    """Return the values that occur in each feature's sets, or raise if scikit-learn has no room.

    Any other value goes where missing ones do, in both libraries.
    """
    sets = forest.level_sets()
    if len(sets.nodes) and not sklearn_has_set_splits():
        raise ValueError(
            "This model splits on sets of levels, which scikit-learn has only from release 1.10. "
            "Upgrade it, use to_onnx, or fit with categorical_features=None."
        )
    features = np.repeat(forest.features()[sets.nodes], sets.sizes)
    categories = {at: np.unique(sets.values[features == at]) for at in np.unique(features).tolist()}
    for feature, values in categories.items():
        if len(values) > MAX_CATEGORIES:
            raise ValueError(
                f'This model splits on {len(values):,} levels of "'
                f'{model.schema.feature_names()[feature]}", but the sets of scikit-learn hold at '
                f"most {MAX_CATEGORIES}. to_onnx has no such limit."
            )
    return categories


def _sklearn_tree(
    member: Any, arrays: NodeArrays, outputs: Outputs, categories: dict[int, F64]
) -> Any:
    """Return a clone of the unfitted `member` that holds these nodes, and takes category codes."""
    tree = _with_fitted_attributes(clone(member), arrays.n_features, outputs)
    tree.tree_ = build_sklearn_tree(arrays, categories)
    set_categories(tree, categories, encodes=False)
    settings = TreeSettings(max_features=member.max_features)
    tree.max_features_ = settings.features_tried(arrays.n_features)
    return tree


def sklearn_forest(model: FittedModel, member: Any, X: F64 | None) -> Any:
    """Return a scikit-learn forest, each of whose trees takes all of the encoded columns."""
    forest = model.components("to_sklearn")[0].members.trees
    if model.outputs.threshold is not None:
        raise _not_a_mean("has a threshold, which set_params(threshold=None) would remove")
    outputs, n_features = model.outputs, model.schema.n_features
    line, categories = _calibration_for_leaves(model), _categories(forest, model)
    model = replace(model, members=forest)
    by_tree, trees = np.split(thresholds_for_float32(model, X), forest.starts[1:-1]), []
    for number, thresholds in enumerate(by_tree):
        arrays = NodeArrays(forest[number : number + 1], outputs, n_features, thresholds)
        if line is not None:
            arrays.value = line.intercepts[:, None] + line.slopes[:, None] * arrays.value
        trees.append(_sklearn_tree(member, arrays, outputs.with_integer_labels(), categories))
    method = "ExtraTrees" if member.splitter == "random" else "RandomForest"
    task = "Classifier" if outputs.classes else "Regressor"
    converted = getattr(ensemble, method + task)(n_estimators=len(trees))
    shared = converted.get_params().keys() & member.get_params().keys()
    converted.set_params(**{name: getattr(member, name) for name in shared})
    converted.estimator_, converted.estimators_ = clone(member), trees
    converted = _with_fitted_attributes(converted, n_features, outputs)
    set_categories(converted, categories, encodes=True)
    return converted


def _with_fitted_attributes(estimator: Any, n_features: int, outputs: Outputs) -> Any:
    estimator.n_features_in_, estimator.n_outputs_ = n_features, outputs.n_outputs
    if outputs.classes:
        estimator.classes_ = outputs.public_classes()
        estimator.n_classes_ = outputs.public_class_counts()
    return estimator


def _calibration_for_leaves(model: FittedModel) -> LinearCalibration | None:
    """Return the calibration to apply to the leaves, if any. Raise if the leaves cannot hold it.

    They can hold a linear one, provided that no prediction of the forest could need clipping. Such
    a line also turns the sum of boosted trees into their mean.
    """
    if model.blend is not None:
        raise _not_a_mean("blends its forest with boosting (see boosting=False)")
    calibration, members = model.calibration, model.members
    is_scaled = isinstance(calibration, TemperatureScaling) and calibration.exponent != 1
    if is_scaled or (model.outputs.classes and isinstance(members, BoostedMembers)):
        raise _not_a_mean("calibrates its probabilities")
    if isinstance(members, BoostedMembers):
        if any(len(term.features) for term in members.linear_terms):
            raise _not_a_mean("has a linear term")
        intercepts = np.mean([term.intercepts for term in members.linear_terms], axis=0)
        slopes = np.full(len(intercepts), len(members.trees) / len(members))
        return model.linear_calibration._replace(intercepts=intercepts, slopes=slopes)
    if not model.calibration or model.outputs.classes:
        return None
    forest, line = model.require_forest("to_sklearn"), model.linear_calibration
    values = line.intercepts + line.slopes * forest.values()
    lowest = np.minimum.reduceat(values, forest.roots).mean(axis=0)
    highest = np.maximum.reduceat(values, forest.roots).mean(axis=0)
    slack = _TOLERANCE * np.abs([line.lowest, line.highest]).max(axis=0)
    if (lowest < line.lowest - slack).any() or (highest > line.highest + slack).any():
        raise _not_a_mean("is calibrated, and then clipped to the range of its targets")
    return line


def _not_a_mean(cause: str) -> ValueError:
    return ValueError(
        f"This model {cause}, but a scikit-learn forest can only average its trees. "
        "to_onnx exports all of it."
    )
