"""Saving and loading model files, both intact and damaged."""

import contextlib
import inspect
import json
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fastbag
from fastbag import BaggingClassifier, BaggingRegressor, RandomForestClassifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.base import model_of
from fastbag.model.file import container
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from tests import column_samples
from tests.compat.helpers import VERSION_1, VERSION_2, VERSION_3, VERSION_4, VERSION_5, VERSION_6
from tests.helpers import SAMPLES, assert_same_trees, examples, forest_arrays, problems, run_python
from tests.released import ROWS, X, Y

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
PACKED_SAMPLES = VERSION_6.with_name("version-6-intervals-packed.fastbag")
ROWS_WITH_SETS = json.loads((SAMPLES / "version-6-sets.json").read_text())["rows"]


def rich_model():
    model = Regressor(4, max_depth=3, oob_score=True, quantiles=True, random_state=0)
    return model.fit(X, Y, 1 + ROWS % 4, groups=ROWS // 2)


@pytest.mark.parametrize(
    ("model", "y", "arguments"),
    [
        (Regressor(3, oob_score=True, max_samples=np.float64(0.5)), np.c_[Y, -Y], {}),
        (BaggingRegressor(max_features=2), Y, {"inbag": np.tile(ROWS % 3, (10, 1)).T}),
        (RandomForestClassifier(3, stratify=True, class_weight={0: 3}), ROWS % 3, {}),
        (RandomForestClassifier(3, bootstrap=False), np.c_[Y > 2, Y > 3], {"sample_weight": Y}),
        (RandomForestClassifier(3, oob_score=True), X.colour, {"groups": ROWS // 2}),
        (BaggingClassifier(DecisionTreeClassifier(criterion="entropy")), list(X.colour), {}),
    ],
)
def test_a_loaded_model_equals_the_saved_one(tmp_path, model, y, arguments):
    model.fit(X, y, **arguments).save(tmp_path / "model")
    loaded = fastbag.load(tmp_path / "model")
    assert_same_trees(loaded, model)
    assert {**loaded.get_params(), "estimator": 0} == {**model.get_params(), "estimator": 0}
    assert_array_equal(loaded.predict(X[X.columns[::-1]]), model.predict(X), strict=True)
    for name in dir(model):
        if name.endswith("_") and name[0] != "_" and name not in ("estimators_", "estimator_"):
            np.testing.assert_equal(getattr(loaded, name, None), getattr(model, name, None))
    loaded.set_params(warm_start=True, n_estimators=12).fit(X, y)
    assert_same_trees(loaded[: len(model)], model)


def test_a_file_and_a_pickle_outlive_a_new_parameter_of_scikit_learn(tmp_path, monkeypatch):
    stored, init = pickle.dumps(Regressor(2).fit(X, Y)), DecisionTreeRegressor.__init__

    def later_init(self, *, added=None, **others):
        init(self, **others)
        self.added = added

    known = inspect.signature(init)
    added = inspect.signature(later_init).parameters["added"]
    later_init.__signature__ = known.replace(parameters=[*known.parameters.values(), added])
    with monkeypatch.context() as later:
        later.setattr(DecisionTreeRegressor, "__init__", later_init)
        model = pickle.loads(stored)
        assert model.estimator_.get_params()["added"] is None
        model.save(tmp_path / "model")
    assert_same_trees(fastbag.load(tmp_path / "model"), model)


@pytest.mark.slow
def test_a_new_process_predicts_the_same_bits(tmp_path):
    model = rich_model()
    model.save(tmp_path / "model")
    code = (
        "import fastbag, sys; from tests.released import X;"
        "m = fastbag.load(sys.argv[1]);"
        "print([m.predict(X).tolist(), m.predict_interval(X, 0.8)[1].tolist()])"
    )
    found = json.loads(run_python("-c", code, tmp_path / "model").stdout)
    assert_array_equal(found, [model.predict(X), model.predict_interval(X, 0.8)[1]])


@examples(100)
@given(problem=problems())
def test_a_file_keeps_every_bit(tmp_path_factory, problem):
    (model, *data), path = problem, tmp_path_factory.getbasetemp() / "any.fastbag"
    model.fit(*data).save(path)
    np.testing.assert_equal(forest_arrays(fastbag.load(path)), forest_arrays(model))


@pytest.mark.parametrize("settings", [{}, {"min_samples_leaf": 4}, {"bootstrap": False}])
@pytest.mark.parametrize("n_classes", [None, 2, 300])
def test_a_file_takes_at_most_20_bytes_a_node(tmp_path, n_classes, settings):
    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=(3000, 9)), random.random(3000), random.random(3000)
    model = (RandomForestClassifier if n_classes else Regressor)(20, **settings)
    model.fit(X, y * n_classes // 1 if n_classes else y, weights).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size <= 20 * model_of(model).forest.n_nodes


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(
    "settings", [{}, {"class_weight": "balanced_subsample", "ccp_alpha": 1e-9}]
)
def test_a_model_holds_at_most_one_share_for_each_row_of_a_tree(settings):
    X = np.random.default_rng(0).random((2000, 4))
    model = RandomForestClassifier(2, **settings).fit(X, np.arange(2000) // 2)
    arrays = forest_arrays(model)
    assert arrays["values"].size + arrays["shares"].size <= 2 * 2000


@pytest.mark.parametrize("settings", [{}, {"max_depth": 2}, {"bootstrap": False}])
@pytest.mark.parametrize("weights", [None, 1 + ROWS % 4, 1 / (1 + ROWS), ROWS % 3])
@pytest.mark.parametrize("y", [Y, np.c_[Y, ROWS]], ids=["one output", "two"])
def test_a_file_keeps_every_bit_of_the_leaf_samples(tmp_path, y, weights, settings):
    model = Regressor(9, quantiles=True, random_state=0, **settings).fit(X, y, weights)
    model.save(tmp_path / "model")
    loaded = fastbag.load(tmp_path / "model")
    np.testing.assert_equal(*(model_of(m).quantiles.leaf_samples for m in (loaded, model)))
    assert_array_equal(loaded.predict_quantiles(X, 0.3), model.predict_quantiles(X, 0.3))
    if model.bootstrap:  # Intervals are calibrated out of bag.
        assert_array_equal(loaded.predict_interval(X, 0.5), model.predict_interval(X, 0.5))


def test_intervals_at_most_double_the_file_of_full_trees(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 4)), random.random(3000)
    for name, quantiles in [("plain", False), ("intervals", True)]:
        Regressor(20, quantiles=quantiles, random_state=0).fit(X, y).save(tmp_path / name)
    assert (tmp_path / "intervals").stat().st_size <= 2 * (tmp_path / "plain").stat().st_size


@pytest.mark.parametrize(
    ("name", "byte"),
    [("lengths", 0), ("lengths", 255), ("places", 255), ("counts", 255), ("shares", 128)],
)
def test_altered_packed_leaf_samples_are_refused(name, byte):
    contents, key = container.read_container(PACKED_SAMPLES), f"packed/samples/{name}"
    intact = zlib.decompress(contents.arrays[key])
    altered = bytes([byte]) * (len(intact) - (name == "counts"))  # Any count is a valid one.
    contents.arrays[key] = np.frombuffer(zlib.compress(altered), np.uint8)
    with pytest.raises(ValueError, match="It is damaged"):
        from_contents(contents, "It")


def test_altered_sparse_node_values_are_refused():
    model = RandomForestClassifier(2).fit(X, ROWS % 5)
    for name, value in [("channels", 5), ("lengths", 0), ("lengths", 5), ("shares", np.nan)]:
        contents = to_contents(model_of(model))
        contents.arrays[f"forest/{name}"] = array = contents.arrays[f"forest/{name}"].copy()
        array[-1] = value
        with pytest.raises(ValueError, match="damaged: invalid forest/"):
            from_contents(contents, "It")


def test_levels_and_labels_stay_out_of_the_header(tmp_path):
    levels = [f"{number} {'ж' * 450}\ud800" for number in range(2000)]
    rows = [{"я" * 9000: level} for level in levels]
    model = RandomForestClassifier(1).fit(rows, np.array(levels, object)[np.arange(2000) % 50])
    model.save(tmp_path / "model")
    assert int.from_bytes((tmp_path / "model").read_bytes()[:8], "little") < 5000
    assert_array_equal(
        fastbag.load(tmp_path / "model").predict(rows), model.predict(rows), strict=True
    )


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(ValueError, match=r"joblib\.dump"):
        BaggingRegressor(Ridge()).fit(X[["day"]], Y).save(path)
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rich_model().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_newer_or_foreign_file_is_named_as_such(tmp_path):
    container.write_container(tmp_path / "newer", container.ModelContents(99, {}, {}))
    with pytest.raises(ValueError, match="format version 99"):
        fastbag.load(tmp_path / "newer")
    with pytest.raises(ValueError, match="not a fastbag model"):
        fastbag.load(__file__)


def test_truncated_and_altered_bytes_are_refused(tmp_path):
    intact, random = VERSION_1.read_bytes(), np.random.default_rng(0)
    for trial in range(600):
        position = int(random.integers(len(intact)))
        altered = intact[:position] + bytes([intact[position] ^ int(random.integers(1, 256))])
        if intact[position] == ord(" "):  # Padding, which other white space may replace.
            continue
        (tmp_path / "model").write_bytes(
            altered + intact[position + 1 :] if trial % 3 else intact[:position]
        )
        with pytest.raises(ValueError, match=r"damaged|not a fastbag model|format version"):
            fastbag.load(tmp_path / "model")


def leaves_of(value):
    """Yield each container and key in a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from leaves_of(value[key])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("sample", "X"),
    [
        *((own, X) for own in (VERSION_1, VERSION_2, VERSION_3, VERSION_4, VERSION_5, VERSION_6)),
        (
            VERSION_6.with_name("version-6-columns.fastbag"),
            column_samples.LATER.iloc[[*range(20)] * 3],
        ),
        (PACKED_SAMPLES, X),
        (SAMPLES / "version-6-sets.fastbag", ROWS_WITH_SETS),
    ],
    ids=[*"123456", "columns", "packed samples", "sets"],
)
def test_contents_altered_under_a_right_checksum_are_refused_or_harmless(tmp_path, sample, X):
    random, refused, used = np.random.default_rng(0), 0, 0
    for _ in range(1200):
        _, description, arrays = contents = container.read_container(sample)
        name = random.choice(sorted(arrays))
        array, choice = arrays[name].copy(), random.integers(6)
        if choice < 2:
            entries = list(leaves_of(description))
            holder, key = entries[random.integers(len(entries))]
            holder[key] = [None, -1, 0, 2, 2**70, "", "x", [], {}, 0.5][random.integers(10)]
        elif choice < 4:
            odd = np.array([0, 1, 2, 9, -1, -2, 250, 2**31 - 1, np.inf, np.nan])
            array.flat[random.integers(array.size)] = random.choice(odd, 1).astype(array.dtype)[0]
            arrays[name] = array
        else:
            others = [
                array[:-1],
                array[:0],
                array[None],
                array.astype(np.int8),
                array * 1.5,
                array[::-1],
            ]
            arrays[name] = others[random.integers(6)]
        container.write_container(tmp_path / "model", contents)
        try:
            model = fastbag.load(tmp_path / "model")
        except ValueError as error:
            refused += "damaged" in str(error)
            continue
        try:
            predictions = model.set_params(n_jobs=1).predict(X)
        except ValueError:  # Such as a renamed column.
            continue
        used += 1
        assert predictions.shape == (60,)
        if model_of(model).quantiles is not None:
            assert model.predict_quantiles(X, 0.5).shape == (60,)
        assert model.decision_path(X)[0].shape[0] == 60
        assert len(model.estimators_samples_) == len(model) == len(model.predict(X[: len(model)]))
        with contextlib.suppress(ValueError):  # The bags may no longer be those of these rows.
            model.oob_permutation_importance(X, Y)
    assert used > 50
    assert refused > 600


@pytest.mark.parametrize(
    "criterion", ["gini", "entropy", "squared_error", "poisson", "absolute_error"]
)
@pytest.mark.parametrize("least", [1e-320, 1e-310, 5e-324])
def test_a_model_with_subnormal_weights_loads(tmp_path, criterion, least):
    kind = RandomForestClassifier if criterion in ("gini", "entropy") else Regressor
    for seed in range(8):
        random = np.random.default_rng(seed)
        X, y = random.random((200, 3)), random.integers(1, 3 + seed, 200)
        weights = np.where(random.random(200) < 0.05, 1, least * random.integers(1, 9, 200))
        model = kind(2, criterion=criterion, bootstrap=False, random_state=0).fit(X, y, weights)
        model.save(tmp_path / "model")
        np.testing.assert_equal(
            forest_arrays(fastbag.load(tmp_path / "model")), forest_arrays(model)
        )
