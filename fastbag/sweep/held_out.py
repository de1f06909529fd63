"""One candidate's answers on the rows that it did not see, beside those of a constant guess."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import confusion_matrix, roc_auc_score

from fastbag.data.problem import Problem
from fastbag.kernels.layout import F64, I64, Array
from fastbag.sweep.refit import refit


class ClassScores(NamedTuple):
    """Means over the splits."""

    brier: float
    accuracy: float
    auc: float  # Of each class against the rest, averaged. NaN if no split has two classes.
    confusion: I64  # (true, predicted), summed over the splits.


def held_out_answers(
    estimator: Any, problem: Problem, cv: Any, groups: Array | None, whole_groups: bool = False
) -> Iterator[tuple[I64, F64]]:
    """Yield each split's test rows, with their values or their probabilities of all classes.

    With `whole_groups`, every model draws those.
    """
    X, y, classes = problem.X, problem.y, np.unique(problem.y)
    if cv == "oob":
        model = refit(estimator, {"oob_score": True}, X, y, None, groups=groups)
        rows = np.flatnonzero(~np.isnan(model.oob_decision_function_[:, 0]))
        yield rows, model.oob_decision_function_[rows]
        return
    for train, test in cv:
        own = None if groups is None else groups[train]
        model = refit(estimator, {}, X[train], y[train], None, groups=own, out_of_bag=whole_groups)
        if not is_classifier(model):
            yield test, model.predict(X[test])
            continue
        shares = np.zeros((len(test), len(classes)))
        shares[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X[test])
        yield test, shares


def guessed_answers(y: Array, cv: Any) -> Iterator[tuple[I64, F64]]:
    """Yield the same for a model that always gives the class shares of its training rows."""
    classes, numbers = np.unique(y, return_inverse=True)
    for train, test in [(np.arange(len(y)),) * 2] if cv == "oob" else cv:
        shares = np.bincount(numbers[train], minlength=len(classes)) / len(train)
        yield test, np.tile(shares, (len(test), 1))


def score_classes(y: Array, answers: Iterator[tuple[I64, F64]]) -> ClassScores:
    classes, numbers = np.unique(y, return_inverse=True)
    figures, areas = [], []
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for rows, shares in answers:
        truth, chosen = numbers[rows], shares.argmax(axis=1)
        distances = ((shares - (truth[:, None] == np.arange(len(classes)))) ** 2).sum(axis=1)
        figures.append(
            [distances.mean() / (2 if len(classes) == 2 else 1), (chosen == truth).mean()]
        )
        if len(present := np.unique(truth)) > 1:
            areas.append(np.mean([roc_auc_score(truth == k, shares[:, k]) for k in present]))
        confusion += confusion_matrix(truth, chosen, labels=np.arange(len(classes)))
    brier, accuracy = np.mean(figures, axis=0)
    return ClassScores(brier, accuracy, float(np.mean(areas)) if areas else np.nan, confusion)
