"""Threads, forks, Ctrl-C and the compile cache."""

import json
import multiprocessing
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from fastbag import RandomForestRegressor
from fastbag.parallel.threads import SMALL_JOB, count_jobs, map_threads, new_cancel_flag
from fastbag.training import grower
from tests.helpers import ROOT, run_python

X, y = make_friedman1(5000, 10, random_state=0)


def fit_and_predict(_=None):
    return RandomForestRegressor(8, random_state=0, n_jobs=2).fit(X, y).predict(X)


def test_two_threads_fit_at_once():
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(
            list(pool.map(fit_and_predict, range(4))), [fit_and_predict()] * 4
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_fork_fit():
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_and_predict).get(120), expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_kernels_midway(monkeypatch, n_jobs, ctrl_c):
    grow_trees, once, returned, finished = (
        grower.grow_trees,
        threading.Lock(),
        threading.Event(),
        [],
    )

    def interrupted(data, rules, scratch, *arguments):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(3000):
            if not scratch.search.cancel[0]:
                time.sleep(0.01)
        finished.append(grow_trees(data, rules, scratch, *arguments))
        returned.set()
        return finished[-1]

    monkeypatch.setattr(grower, "grow_trees", interrupted)
    model = RandomForestRegressor(100, n_jobs=n_jobs)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert returned.wait(120)
    assert set(finished) == {0}
    assert not hasattr(model, "estimators_")


def test_the_first_error_is_the_one_raised():
    cancel = new_cancel_flag()

    def work(item):
        while item == 0 and not cancel[0]:
            time.sleep(0.001)
        raise MemoryError if item else InterruptedError

    with pytest.raises(MemoryError):
        map_threads(work, [0, 1], 2, SMALL_JOB, cancel)


def test_the_default_number_of_jobs():
    assert count_jobs(None) == count_jobs(-1) == joblib.cpu_count()
    with joblib.parallel_config(n_jobs=7):
        assert (count_jobs(None), count_jobs(3)) == (7, 3)
    nested = joblib.Parallel(2, prefer="threads")(joblib.delayed(count_jobs)(None) for _ in "ab")
    assert nested == [1, 1]


COUNT_COMPILATIONS = """
import json
from numba.core import event
with event.install_recorder("numba:compile") as importing:
    from fastbag import RandomForestRegressor
    from fastbag.data.ranking import rank_columns
    from fastbag.data.arrays import as_matrix
with event.install_recorder("numba:compile") as running:
    import numpy
    rank_columns(as_matrix(numpy.eye(3)), 1)
print(json.dumps([bool(importing.buffer), bool(running.buffer)]))
"""


def test_only_the_first_process_compiles_and_it_says_so(tmp_path):
    first, second = (run_python("-c", COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) for _ in "ab")
    assert (json.loads(first.stdout), json.loads(second.stdout)) == ([False, True], [False, False])
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr


def test_editing_a_called_kernel_invalidates_the_cache(tmp_path):
    shutil.copytree(ROOT / "fastbag", tmp_path / "fastbag", ignore=shutil.ignore_patterns("__py*"))
    code = (
        "from fastbag.model.bags import BagSampler, Stratum;"
        "print(BagSampler(0, 3, [Stratum.of(3, 9)]).counts(slice(0, 1)).tolist())"
    )
    settings = {"cwd": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    before, cached = (run_python("-c", code, **settings) for _ in "ab")
    assert (cached.stdout, cached.stderr) == (before.stdout, "")
    called = tmp_path / "fastbag" / "kernels" / "sampling" / "hashing.py"
    called.write_text(called.read_text().replace("* np.uint64(limit)", "* np.uint64(1)"))
    assert before.stdout != run_python("-c", code, **settings).stdout == "[[9, 0, 0]]\n"


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed", "swapped", "folder"])
def test_a_damaged_cache_is_a_miss(tmp_path, damage):
    run_python("-c", COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert len(files) == 2
    for (path, whole), other in zip(files.items(), reversed(files.values()), strict=True):
        third = len(whole) // 3
        zeroed = whole[:third] + bytes(64) + whole[third + 64 :]
        assert zeroed != whole
        path.unlink()
        if damage == "folder":  # It can be neither read nor replaced.
            path.mkdir()
        else:
            kinds = {"empty": b"", "truncated": whole[:third], "zeroed": zeroed, "swapped": other}
            path.write_bytes(kinds[damage])
    runs = [run_python("-c", COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) for _ in "ab"]
    assert [json.loads(run.stdout)[1] for run in runs] == [True, damage == "folder"]


def test_processes_that_compile_other_signatures_write_other_files(tmp_path):
    code = COUNT_COMPILATIONS.replace("eye(3)", "eye(3, dtype='float32')")
    for name, script in [("doubles", COUNT_COMPILATIONS), ("singles", code)]:
        run_python("-c", script, NUMBA_CACHE_DIR=tmp_path / name)
    # Neither saw the other's files, as when both begin at once.
    shutil.copytree(tmp_path / "singles", tmp_path / "doubles", dirs_exist_ok=True)
    for script in (COUNT_COMPILATIONS, code):
        result = run_python("-c", script, NUMBA_CACHE_DIR=tmp_path / "doubles")
        assert json.loads(result.stdout) == [False, False]


def test_kernels_run_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": tmp_path / "file" / "cache",
    }
    assert json.loads(run_python("-c", COUNT_COMPILATIONS, **nowhere).stdout) == [False, True]


def test_kernels_stay_in_bounds(tmp_path):
    files = ["kernels", "training", "model", "explain", "tuning"]
    files += ["evaluation/test_curves.py", "evaluation/test_intervals.py"]
    result = run_python(
        *(
            "-m",
            "pytest",
            "-q",
            "-x",
            "-k",
            "not scikit_learn and not backend and not shap_package and not shap_values_add_up",
        ),
        *(f"tests/{name}" for name in files),
        NUMBA_BOUNDSCHECK=1,
        NUMBA_CACHE_DIR=tmp_path,
    )
    assert result.returncode == 0, result.stdout[-3000:]
