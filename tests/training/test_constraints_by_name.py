"""`monotonic_cst` as a dict by column name, and in an AutoForest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.tree import DecisionTreeRegressor

import fastbag
from fastbag import AutoForestRegressor, RandomForestRegressor

BY_NAME, AS_LIST = {"price": -1, "age": 1}, [0, 1, -1, 0]


class OwnTree(DecisionTreeRegressor):
    """scikit-learn fits a subclass itself."""


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((1500, 3)), columns=["other", "age", "price"])
    X["price"] += X.other
    X["town"] = random.choice(list("abcd"), 1500)
    y = 4 * X.age + np.sin(12 * X.age) / 2 - 2 * X.price + 3 * X.other + (X.town == "b")
    return X, y + random.normal(size=1500) / 3


@pytest.mark.parametrize(
    "make",
    [
        lambda c: RandomForestRegressor(5, monotonic_cst=c, derive="differences"),
        lambda c: fastbag.ExtraTreesRegressor(5, monotonic_cst=c),
        lambda c: fastbag.BaggedBoostingRegressor(n_rounds=9, monotonic_cst=c, init="ridge"),
        lambda c: fastbag.BaggingRegressor(DecisionTreeRegressor(monotonic_cst=c)),
        lambda c: fastbag.BaggingRegressor(OwnTree(monotonic_cst=c)),
        lambda c: AutoForestRegressor(10, monotonic_cst=c),
    ],
)
def test_a_dict_gives_the_same_model_as_a_list(table, make, tmp_path):
    X, y = table
    named, listed = (make(c).set_params(random_state=0).fit(X, y) for c in (BY_NAME, AS_LIST))
    assert_array_equal(named.predict(X), listed.predict(X))
    assert named.estimator_.monotonic_cst == AS_LIST
    if named.engine_ == "compiled":
        named.save(tmp_path / "model")
        refitted = fastbag.load(tmp_path / "model").fit(X, y)
        assert_array_equal(refitted.predict(X), listed.predict(X))


@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize("cv", ["oob", 3])
def test_a_blended_and_calibrated_autoforest_obeys_them_on_every_row(table, classifies, cv):
    X, y = table
    kind = fastbag.AutoForestClassifier if classifies else AutoForestRegressor
    model = kind(cv=cv, monotonic_cst=BY_NAME, random_state=0).fit(X, y > 2 if classifies else y)
    assert model.blend_weights_["boosting"] > 0
    for name, direction in BY_NAME.items():
        curves = model.partial_dependence(X[:100], name, individual=True).individual
        assert (direction * np.diff(curves)).min() >= -1e-12
        assert direction * (curves[:, -1] - curves[:, 0]).mean() > 0.3


def test_a_warm_start_compares_a_dict_with_the_earlier_constraints(table):
    model = RandomForestRegressor(2, monotonic_cst=BY_NAME, warm_start=True).fit(*table)
    assert len(model.set_params(n_estimators=3, monotonic_cst={"age": 1}).fit(*table)) == 3
    with pytest.raises(ValueError, match="cannot add to monotonic_cst"):
        model.set_params(n_estimators=4, monotonic_cst={"other": 1}).fit(*table)


@pytest.mark.parametrize("kind", [RandomForestRegressor, AutoForestRegressor])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": {"agee": 1}}, 'Did you mean "age"'),
        ({"monotonic_cst": {"age": 2}}, '"age" has 2'),
        ({"monotonic_cst": {"age": "up"}}, "\"age\" has 'up'"),
        ({"monotonic_cst": {"town": 1}}, "levels have no order"),
        ({"monotonic_cst": {"age": 1}, "quantiles": True}, "cannot go with monotonic_cst"),
    ],
)
def test_bad_constraints_are_refused(table, kind, params, message):
    with pytest.raises(ValueError, match=message):
        kind(5, **params).fit(*table)
