"""fastbag's own checks of parameters accept and refuse what scikit-learn's do."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor

import fastbag

NUMBERS = [-1, 0, 1, 2, 2**32, np.int8(3), -0.1, 0.0, 0.3, 0.5, 0.7, 1.0, 2.5, np.float32(0.5)]
WORDS = ["sqrt", "gini", "poisson", "balanced", "balanced_subsample", "auto"]
OBJECTS = [None, True, np.False_, np.nan, np.inf, [1], {0: 1}, np.random.RandomState(0), object()]
FAMILIES = ["RandomForest", "ExtraTrees", "Bagging"]


def refuses(check):
    try:
        check()
    except ValueError:
        return True
    return False


@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_values_are_refused_as_in_scikit_learn(family, task):
    ours, theirs = getattr(fastbag, family + task), getattr(ensemble, family + task)
    for name in ours().get_params().keys() & theirs().get_params().keys():
        for value in [*NUMBERS, *WORDS, *OBJECTS]:
            check = ours().set_params(**{name: value})._check_parameters  # noqa: SLF001
            reference = theirs().set_params(**{name: value})._validate_params  # noqa: SLF001
            assert refuses(check) == refuses(reference), (name, value)


@pytest.mark.parametrize("caught_as", [ValueError, TypeError])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (fastbag.RandomForestRegressor(max_depth=0), "'max_depth' parameter of RandomForest"),
        (fastbag.BaggingRegressor(DecisionTreeRegressor(max_depth=0)), "of DecisionTreeRegressor"),
        (fastbag.ExtraTreesRegressor(shrinkage=-1), r"range \[0.0, inf\). Got -1 instead"),
        (fastbag.AutoForestRegressor(cv="time"), "'cv' parameter"),
        (fastbag.SweepCV(fastbag.BaggingRegressor(), {}, n_seeds=0), "'n_seeds' parameter"),
    ],
)
def test_an_invalid_parameter_is_named(model, cause, caught_as):
    with pytest.raises(caught_as, match=cause):
        model.fit([[0], [1]], [0, 1])
