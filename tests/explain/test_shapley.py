"""SHAP values against brute force and against the shap package."""

import io
import math
import signal
import threading
from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge

from fastbag import AutoForestClassifier, AutoForestRegressor, BaggingRegressor
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.base import model_of
from fastbag.explain import shapley
from tests.helpers import answers, examples, problems, run_python
from tests.oracle import goes_left


def expectation(tree, row, known, node=0):
    """Follow the row where its feature is known, and else both children by their weights."""
    left, right = tree.children_left[node], tree.children_right[node]
    if left < 0:
        return np.concatenate(
            [v[:n] for v, n in zip(tree.value[node], tree.n_classes, strict=True)]
        )
    if known[tree.feature[node]]:
        is_left = goes_left(tree, node, row[tree.feature[node]])
        return expectation(tree, row, known, left if is_left else right)
    sides = [expectation(tree, row, known, child) for child in (left, right)]
    return np.average(sides, axis=0, weights=tree.weighted_n_node_samples[[left, right]])


def brute_force(model, row, sources):
    trees, n = [tree.tree_ for tree in model], max(sources) + 1
    worth = {
        known: np.mean([expectation(tree, row, np.isin(sources, known)) for tree in trees], axis=0)
        for size in range(n + 1)
        for known in combinations(range(n), size)
    }
    values = np.zeros((n, len(worth[()])))
    for known, before in worth.items():
        for column in set(range(n)) - set(known):
            after = worth[tuple(sorted([*known, column]))]
            values[column] += (after - before) / n / math.comb(n - 1, len(known))
    return values, worth[()]


@examples(50)
@given(problems([3, 12, 60]), st.sampled_from([0, 0, 4]))
def test_values_equal_those_of_all_coalitions(problem, shrinkage):
    model, X, y, weights = problem
    X = X[:, -5:]
    constraints = None if model.monotonic_cst is None else model.monotonic_cst[-5:]
    model.set_params(shrinkage=shrinkage, monotonic_cst=constraints).fit(X, y, weights)
    rows = np.r_[X[:1], np.where(np.arange(X.shape[1]) % 2, np.nan, X[-1:])]
    tolerance = 1e-11 * max(np.abs(tree.tree_.value).max() for tree in model)
    for row, found in zip(rows, model.shap_values(rows), strict=True):
        values, base = brute_force(model, row, range(X.shape[1]))
        assert_allclose(found.reshape(values.shape), values, atol=tolerance)
        assert_allclose(model.expected_value_, base, atol=tolerance)


def test_a_column_and_those_derived_from_it_are_one_player(mixed_table):
    X, y = mixed_table
    model = Regressor(3, derive=("calendar", "target_means"), random_state=0).fit(X, y)
    for row, found in zip(model.encode(X[:4]), model.shap_values(X[:4]), strict=True):
        assert_allclose(found, brute_force(model, row, [0, 1, 2, 2, 2, 2, 1])[0][:, 0], atol=1e-12)


@pytest.mark.parametrize("n_columns", [1, 170])
def test_values_add_up_on_trees_170_levels_deep(n_columns):
    X = np.eye(171)[:, :170] if n_columns > 1 else np.arange(171.0)[:, None]
    y = np.linspace(1, 2, 171) ** 2 if n_columns > 1 else np.arange(171) % 2
    model = Regressor(1, bootstrap=False).fit(X, y)
    assert model[0].get_depth() == 170
    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, y, atol=1e-11)


def test_threads_blocks_and_forms_of_x_give_the_same_bits(three_classes, capsys, terminal):
    X, y = three_classes[0] * (three_classes[0] > 0), three_classes[1]
    model = Classifier(20, n_jobs=1, random_state=0).fit(X, y)
    values = model.shap_values(X)
    assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict_proba(X), atol=1e-12)
    model.set_params(n_jobs=3, verbose=1)
    assert_array_equal(model.shap_values(sparse.csc_array(X)), values)
    assert "400/400" in capsys.readouterr().err
    assert_array_equal(model.shap_values(X[77:78]), values[77:78])


def test_a_calibrated_model_adds_up_as_documented(friedman):
    X, y = friedman
    model = AutoForestRegressor(20, random_state=0).fit(X, y)
    total = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(total.clip(y.min(), y.max()), model.predict(X))
    model = AutoForestClassifier(20, random_state=0).fit(X, y > 14)
    total = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert model.blend_weights_["boosting"] > 0
    assert_allclose(model_of(model).calibration.apply(total), model.predict_proba(X), atol=1e-12)
    model.set_params(boosting=False).fit(X, y > 14)
    total = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(total, np.mean([tree.predict_proba(X) for tree in model], axis=0), atol=1e-12)


def test_ctrl_c_stops_it_between_trees(friedman, ctrl_c):
    model, flag = Regressor(200, n_jobs=1).fit(*friedman), np.zeros(1, np.uint8)
    stopped = threading.Event()

    def interrupt(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        stopped.wait(60)

    with (
        mock.patch.object(shapley, "new_cancel_flag", return_value=flag),
        mock.patch.object(shapley, "add_shap_values", side_effect=interrupt) as kernel,
    ):
        before = set(threading.enumerate())
        with pytest.raises(KeyboardInterrupt):
            model.shap_values(friedman[0])
        stopped.set()
        for thread in set(threading.enumerate()) - before:
            thread.join(60)
    assert flag[0]
    assert kernel.call_count == 1


def test_other_members_are_refused(friedman):
    model = BaggingRegressor(Ridge()).fit(*friedman)
    assert not hasattr(model, "expected_value_")
    with pytest.raises(ValueError, match="needs compiled trees"):
        model.shap_values(friedman[0])


def test_values_need_no_shap_package():
    code = (
        "import sys; sys.modules['shap'] = None; import fastbag;"
        "m = fastbag.RandomForestRegressor(1, bootstrap=False).fit([[1], [2]], [5, 7]);"
        "print(m.shap_values([[2]])); m.explain([[2]])"
    )
    result = run_python("-c", code)
    assert result.stdout == "[[1.]]\n"
    assert "explain needs the shap package" in result.stderr


@pytest.mark.parametrize("kind", ["values", "outputs", "two", "many", "tuned"])
def test_values_equal_those_of_the_shap_package(friedman, kind):
    import shap

    X, y = np.where(friedman[0] < 0.05, np.nan, friedman[0]), friedman[1]
    model, y = {
        "values": (Regressor(), y),
        "outputs": (Regressor(), np.c_[y, y**2]),
        "two": (Classifier(), y > 14),
        "many": (Classifier(), y // 4),
        "tuned": (AutoForestRegressor(boosting=False), y),
    }[kind]
    model.set_params(n_estimators=10, random_state=0).fit(X[:300], y[:300])
    explainer = shap.TreeExplainer(model.to_shap())
    assert_allclose(model.shap_values(X[280:]), explainer.shap_values(X[280:]), atol=1e-9)
    assert_allclose(model.expected_value_, explainer.expected_value, atol=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("classes", [False, True])
def test_the_shap_package_plots_an_explanation(mixed_table, classes):
    import shap
    from matplotlib import pyplot

    X, y = mixed_table
    model = (
        Classifier(5).fit(X, np.where(y > 1.5, "up", "down")) if classes else Regressor(5).fit(X, y)
    )
    found = model.explain(X[X.columns[::-1]].assign(other=0))
    assert found.feature_names == ["x", "colour", "when"]
    cells = pd.DataFrame(found.data, columns=X.columns).astype(X.dtypes)
    pd.testing.assert_frame_equal(cells, X.fillna({"colour": "missing"}))
    assert found.display_data[1, 2] == "2024-01-01 05:00"
    assert_allclose(
        (found.values.sum(axis=1) + found.base_values).reshape(400, -1),
        answers(model, X),
        atol=1e-9,
    )
    found = found[:, :, "up"] if classes else found
    for plot, part in [
        ("beeswarm", found),
        ("bar", found),
        ("scatter", found[:, "x"]),
        ("scatter", found[:, "colour"]),
        ("scatter", found[:, "when"]),
        ("waterfall", found[1]),
    ]:
        pyplot.close("all")
        getattr(shap.plots, plot)(part, show=False)
    labels = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
    assert {"missing = colour", "2024-01-01 05:00 = when"} <= set(labels)
    shap.plots.scatter(found[:, "when"], color=found, show=False)
    ticks = sorted(label.get_text() for label in pyplot.gca().get_xticklabels())
    assert (len(ticks), ticks[0]) == (5, "2024-01-01 00:00 to 2024-01-17 11:00")
    pyplot.close("all")
    for rows in found[1], found[:20]:
        assert "2024-01-01 05:00" in shap.plots.force(rows).html()


def test_the_command_adds_each_columns_contribution(mixed_table, cli):
    X, y = mixed_table
    X.to_csv("new.csv", index=False)
    names = ["baseline", *(f"contribution_{name}" for name in X)]
    for model, target in [(Regressor(5, derive="calendar"), y), (Classifier(5), y // 1.5)]:
        model.fit(X, target).save("model")
        found = pd.read_csv(io.StringIO(cli("predict", "model", "new.csv", "--explain")[1]))
        assert list(found) == ["prediction", *names, *["explained_class"] * (target is not y)]
        assert_allclose(found[names].sum(axis=1), answers(model, X).max(axis=1))
    model = Regressor(30, quantiles=True).fit(X, np.c_[y, -y])
    model.save("model")
    output = cli("predict", "model", "new.csv", "--explain", "--interval", 0.8)[1]
    found = pd.read_csv(io.StringIO(output))
    assert_allclose(found[[f"{name}_1" for name in names]].sum(axis=1), found.prediction_1)
    assert_allclose(found[["upper_0", "upper_1"]], model.predict_interval(X, 0.8)[1])


def chain(depth):
    """Each row has a column of its own, so each split takes off one row."""
    X, y = sparse.eye_array(depth + 1, format="csr"), np.random.default_rng(0).random(depth + 1)
    return Regressor(1, bootstrap=False, random_state=0).fit(X, y), X, y


def test_fewer_points_than_half_the_depth_give_the_same_values(monkeypatch):
    model, X, _ = chain(500)
    found = model.shap_values(X[::50])
    monkeypatch.setattr(shapley, "_count_points", lambda *_: 251)
    assert_allclose(found, model.shap_values(X[::50]), rtol=0, atol=1e-13)


def test_the_working_memory_of_a_deep_tree_is_linear_in_its_depth():
    model, X, y = chain(2000)
    with mock.patch.object(shapley, "allocate_path", wraps=shapley.allocate_path) as spy:
        assert_allclose(model.shap_values(X[:1]).sum() + model.expected_value_, y[0], atol=1e-10)
    assert spy.call_args.args[:2] == (2000, 32)
