"""What must work without scikit-learn, or without one of its private names."""

from fastbag import RandomForestRegressor
from tests.helpers import run_python

TRAIN_AND_PREDICT = """
import sys
sys.modules["sklearn"] = None  # Makes any import of it fail.
import numpy as np
from fastbag.cli.app import main
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import SamplingSettings
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet

y = np.arange(4.0)[:, None]
learner = TreeLearner(TreeSettings(max_depth=1))
settings = FitSettings(learner, SamplingSettings(0, 1, bootstrap=False))
dataset = Dataset(Features(*Schema.learn(y)), Outputs.learn(y, False), y)
model = Trainer(TrainingSet(dataset), settings).train()
print(*model.members.mean(y, 1)[:, 0])
main(["predict", "model", "new.csv"])
"""


def test_training_and_the_predict_command_need_no_scikit_learn(tmp_path):
    RandomForestRegressor(1, bootstrap=False).fit([[1], [2]], [5, 7]).save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("x\n2\n1\n")
    result = run_python("-c", TRAIN_AND_PREDICT, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["0.5 0.5 2.5 2.5", "5.0", "7.0", "prediction"]


FIT_THEN_LIST_IMPORTS = """
import sys
from fastbag import RandomForestRegressor
RandomForestRegressor(3).fit([[1], [2]], [5, 7]).predict([[1]])
print("polars" in sys.modules)
"""


def test_a_fit_does_not_import_polars():
    """The environment that builds a wheel lacks it, and it would slow the start of a program."""
    result = run_python("-c", FIT_THEN_LIST_IMPORTS)
    assert result.stdout == "False\n", result.stderr


RENAME_THEN_FIT = """
import sklearn.ensemble, sklearn.model_selection
del sklearn.tree._tree.NODE_DTYPE, sklearn.utils._safe_indexing
del sklearn.utils._param_validation.Interval
del sklearn.tree.DecisionTreeRegressor._parameter_constraints
from fastbag import *
print(len(RandomForestRegressor(3).fit([[1], [2]], [5, 7])))
"""


def test_a_rename_in_scikit_learn_breaks_neither_imports_nor_fits():
    result = run_python("-c", RENAME_THEN_FIT)
    assert result.stdout == "3\n", result.stderr
