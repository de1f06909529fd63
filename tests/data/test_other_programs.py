"""fastbag leaves the rest of the user's process as it is, and its warnings point at the user."""

import csv
import gc
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import pytest
from sklearn.callback import ProgressBar
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from fastbag import AutoForestRegressor, BaggingRegressor, RandomForestRegressor, SweepCV
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads
from fastbag.warning import warn
from tests.helpers import run_python

X = pd.DataFrame({"x": np.arange(60.0), "town": ["Lyon", "Oslo", "Bern"] * 20})
Y = np.arange(60.0) % 7


class Mine(NamedTuple):
    cell: int
    part: float
    varies: int


def test_named_tuples_of_other_numba_code_keep_their_fields():
    RandomForestRegressor(1).fit(X, Y).predict(X)
    assert numba.njit(lambda t: t.cell + t.part + t.varies)(Mine(1, 2.5, 3)) == 6.5


def test_importing_never_touches_the_garbage_collector():
    code = """
import gc, sys
callers = set()
def watch(frame, event, function):
    if event == "c_call" and getattr(function, "__self__", None) is gc:
        callers.add(frame.f_globals["__name__"].partition(".")[0])
sys.setprofile(watch)
from fastbag import RandomForestRegressor
gc.isenabled()
print(callers & {"fastbag", "__main__"})
"""
    assert run_python("-c", code).stdout == "{'__main__'}\n"


def test_a_command_in_this_process_leaves_csv_and_the_collector_alone(cli):
    def state():
        return csv.field_size_limit(), gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()

    before = state()
    Path("table.csv").write_text(
        "x,y\n" + "".join(f"{'w' * 200_000}{k % 2},{k}\n" for k in range(4))
    )
    assert cli("fit", "table.csv", "--save", "model")[0] == 0
    assert state() == before
    assert before[0] == 131_072


def test_disabling_the_compiler_is_refused_by_name():
    code = "import fastbag; fastbag.RandomForestRegressor().fit([[0], [1]], [0, 1])"
    last_line = run_python("-c", code, NUMBA_DISABLE_JIT=1).stderr.splitlines()[-1]
    assert last_line.startswith("ValueError: NUMBA_DISABLE_JIT is set")


def test_a_sweep_refuses_callbacks():
    search = SweepCV(RandomForestRegressor(), {})
    assert not hasattr(search, "set_callbacks")
    with pytest.raises(AttributeError, match="takes no callbacks"):
        search.set_callbacks(ProgressBar())


def test_threads_take_each_item_once_even_if_they_switch_while_taking_it():
    class SlowItems(list):
        def __getitem__(self, index):
            time.sleep(0.001)
            return super().__getitem__(index)

        def __iter__(self):
            return (self[index] for index in range(len(self)))  # A generator cannot be shared.

    seen = []
    found = map_threads(
        lambda item: seen.append(threading.get_ident()) or item,
        SlowItems(range(50)),
        4,
        MIN_PARALLEL_STEPS,
    )
    assert (found, len(seen), len(set(seen))) == ([*range(50)], 50, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda: RandomForestRegressor(1).fit(X, Y).predict(X.to_numpy()),
        lambda: RandomForestRegressor(1).fit(X, Y).score(X.to_numpy(), Y),
        lambda: next(RandomForestRegressor(1).fit(X.to_numpy(), Y).staged_predict(X)),
        lambda: BaggingRegressor(n_estimators=1, oob_score=True).fit(X, Y),
        lambda: BaggingRegressor().fit(X, Y[:, None]),
        lambda: RandomForestRegressor(1, warm_start=True).fit(X, Y).fit(X, Y),
        lambda: RandomForestRegressor(criterion="friedman_mse"),
        lambda: AutoForestRegressor(9).fit(X.assign(key=[f"k{k}" for k in range(60)]), Y),
        lambda: make_pipeline(RandomForestRegressor(1)).fit(X.replace("Bern", "LYON"), Y),
        lambda: cross_val_score(RandomForestRegressor(1, oob_score=True), X, Y, cv=2),
        lambda: SweepCV(RandomForestRegressor(), {"n_estimators": [1, 30]}, cv="oob").fit(X, Y),
        lambda: SweepCV(RandomForestRegressor(2), {"max_depth": [-1, 2]}).fit(X, Y),
    ],
)
def test_a_warning_points_at_the_users_line(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}


def test_a_warning_in_a_thread_points_at_the_call_that_started_it():
    with pytest.warns(UserWarning, match="careful") as caught:
        map_threads(warn, ["careful"] * 2, 2, MIN_PARALLEL_STEPS)
    assert {warning.filename for warning in caught} == {__file__}
