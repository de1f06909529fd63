"""What earlier releases stored still opens, and today's pickles do not depend on internal names."""

import io
import json
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from hypothesis import given
from numpy.testing import assert_array_equal, assert_array_max_ulp, assert_equal

from fastbag import RandomForestRegressor
from tests import released
from tests.helpers import SAMPLES, assert_same_trees, examples, problems
from tests.released import LABELS, X, Y

pytestmark = [
    pytest.mark.filterwarnings("ignore:Some inputs do not have OOB"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]
RELEASE = SAMPLES / "0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
STORED_IMPURITIES = json.loads((RELEASE / "impurities.json").read_text())


class NameRecorder(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.modules = set()

    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


def assert_released_gini_trees(stored, fresh):
    """A stored tree keeps the impurities of its release, which rounded Gini's differently."""
    assert_same_trees(stored, fresh, but=["impurity"])
    assert [tree.tree_.impurity.tolist() for tree in stored[:3]] == STORED_IMPURITIES
    for one, other in zip(stored, fresh, strict=True):
        assert_array_max_ulp(one.tree_.impurity, other.tree_.impurity, 4)


def assert_intact(stored, answers, assert_same_gini_trees=assert_same_trees):
    fresh = released.stored_objects()
    assert_equal(released.answers(stored), answers)
    for name, (model, _) in released.fitted_models().items():
        assert repr(stored[name].get_params()) == repr(model.get_params())
        assert_equal(*(getattr(m, "estimators_samples_", None) for m in (stored[name], model)))
    assert_same_trees([stored["tree"].fit(X, -Y)], [fresh["tree"].fit(X, -Y)])
    assert_same_gini_trees(
        *(o["warm"].set_params(n_estimators=5).fit(X, LABELS) for o in (stored, fresh))
    )
    poisson = stored["poisson"].set_params(warm_start=True, n_estimators=4)
    assert len(poisson.fit(X, Y)) == 4
    assert stored["bagged"].estimator_.random_state == 7
    assert len(stored["unfitted"].fit(X, Y)) == 3


def test_a_seed_gives_the_released_trees():
    assert released.tree_digests() == EXPECTED["trees"]


@pytest.mark.skipif(
    not sklearn.__version__.startswith("1.9."),
    reason="it holds trees of scikit-learn 1.9, which its later releases cannot open",
)
def test_released_pickles_open_intact():
    answers = json.loads((RELEASE / "answers.json").read_text())
    assert_intact(joblib.load(RELEASE / "models.joblib"), answers, assert_released_gini_trees)


def test_a_released_pickle_of_compiled_trees_opens_with_any_scikit_learn():
    warm = pickle.loads((RELEASE / "model.pickle").read_bytes())
    assert_released_gini_trees(warm, released.stored_objects()["warm"])
    assert_equal(warm.to_sklearn(X).predict(warm.encode(X)), warm.predict(X))
    assert len(warm.set_params(n_estimators=5).fit(X, LABELS)) == 5


def test_a_released_checkpoint_resumes(tmp_path):
    kept = released.sweeps(shutil.copytree(RELEASE / "fits", tmp_path / "fits"))
    assert [search.n_resumed_ for search in kept] == [4, 2, 2]
    for searches in (kept, released.sweeps(None)):
        scores = [search.cv_results_["mean_test_score"].tolist() for search in searches]
        assert scores == EXPECTED["scores"]


def test_the_released_commands_results_hold(cli):
    shutil.copytree(RELEASE / "command", ".", dirs_exist_ok=True)
    expected = Path("predictions.csv").read_text()
    assert cli("predict", "model.fastbag", "table.csv")[1] == expected
    options = "--trees 3 --depths 3 --cv 2 --out sweep --save new.fastbag --grid derive=none"
    assert "Reused 2 fits" in cli("sweep", "table.csv", *options.split())[1]
    assert cli("predict", "new.fastbag", "table.csv")[1] == expected


def test_a_pickle_is_complete_and_names_no_internal_class():
    reader = NameRecorder(pickle.dumps(released.stored_objects()))
    assert_intact(reader.load(), released.answers(released.stored_objects()))
    assert {module for module in reader.modules if "fastbag" in module} == {"fastbag"}


def test_a_pickle_of_a_newer_format_is_named_as_such():
    model = released.stored_objects()["rich"]
    state = model.__getstate__()
    state["_model"]["format"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        model.__setstate__(state)


@examples(40)
@given(problems())
def test_any_model_survives_a_pickle(problem):
    model, X, y, weights = problem
    copy = pickle.loads(pickle.dumps(model.fit(X, y, weights)))
    assert_same_trees(copy, model)
    assert_array_equal(copy.predict(X), model.predict(X), strict=True)
    assert np.array_equal(copy.estimators_samples_, model.estimators_samples_)


class Subclass(RandomForestRegressor):
    pass


@pytest.mark.parametrize(
    "names", [["_state"], ["_make"], ["forest", "template"], ["_tree", "_schema"]]
)
def test_a_subclass_may_have_the_attributes_of_an_old_pickle(names):
    for model in Subclass(2), Subclass(2).fit(X, Y):
        vars(model).update(dict.fromkeys(names, "mine"))
        copy = pickle.loads(pickle.dumps(model))
        assert [getattr(copy, name) for name in names] == ["mine"] * len(names)
    assert_array_equal(copy.predict(X), model.predict(X))


def test_a_search_pickled_by_the_last_release_gives_its_summary():
    summary = pickle.loads((SAMPLES / "search-0.2.0.pickle").read_bytes()).summary()
    assert [row["params"] for row in summary] == [{"max_depth": 3}, {"max_depth": 1}]
    assert summary[1]["standard_error"] > 0
    assert "leave out the effect of the seed" in str(summary)


def test_a_summary_pickled_by_the_last_release_prints():
    summary = pickle.loads((SAMPLES / "summary-0.2.0.pickle").read_bytes())
    assert summary.best["params"] == {"max_depth": 3}
    assert "Best: depth 3" in str(summary)
