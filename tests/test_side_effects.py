"""fastbag leaves the rest of the user's process as it is."""

import csv
import gc
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
import pytest

from fastbag import RandomForestRegressor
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


@pytest.mark.slow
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
