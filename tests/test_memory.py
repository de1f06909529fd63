"""The number of threads follows the memory of the machine and of the container."""

import threading
from types import SimpleNamespace

import psutil
import pytest
from sklearn.datasets import make_friedman1

from fastbag import RandomForestRegressor
from fastbag.parallel import memory
from fastbag.training import grower
from tests.helpers import assert_same_trees

GB = 10**9


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 50),
        ("0::/", {"memory.max": "max"}, 50),
        ("0::/", {"memory.max": 9 * GB}, 8),
        ("0::/job/step", {"job/memory.max": 5 * GB, "job/step/memory.max": "max"}, 4),
        ("3:cpu:/\n2:memory:/docker/a", {"memory/memory.limit_in_bytes": 3 * GB}, 2),
    ],
)
def test_free_memory_is_the_least_that_any_limit_leaves(
    tmp_path, monkeypatch, membership, files, expected
):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if content:
            (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    assert memory.free_memory() == expected * GB


@pytest.mark.parametrize(("free", "most"), [(0, 1), (GB // 25, 2)])
def test_little_memory_means_fewer_threads_and_the_same_trees(monkeypatch, free, most):
    X, y = make_friedman1(50_000, random_state=0)
    expected = RandomForestRegressor(32, max_depth=3, n_jobs=16, random_state=0).fit(X, y)
    threads, grow = set(), grower.grow_trees
    monkeypatch.setattr(memory, "free_memory", lambda: free)
    monkeypatch.setattr(
        grower, "grow_trees", lambda *given: threads.add(threading.get_ident()) or grow(*given)
    )
    model = RandomForestRegressor(**expected.get_params()).fit(X, y)
    assert 1 <= len(threads) <= most
    assert_same_trees(model, expected)
