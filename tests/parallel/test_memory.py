"""The number of threads follows the memory of the machine and of the container."""

import pickle
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from sklearn.datasets import make_friedman1

from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.parallel import memory
from fastbag.training import grower
from tests.helpers import assert_same_trees, run_python

GB = 10**9


def version_2(folder, limit, usage=GB, cached=0):
    stat = f"anon 5\ninactive_file {cached}\nactive_file {cached}"
    return {
        f"{folder}memory.max": limit,
        f"{folder}memory.current": usage,
        f"{folder}memory.stat": stat,
    }


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 50),
        ("0::/", version_2("", "max"), 50),
        ("0::/", version_2("", 9 * GB), 8),
        ("0::/", version_2("", 9 * GB, usage=9 * GB), 0),
        ("0::/", version_2("", 9 * GB, usage=9 * GB, cached=GB), 2),
        ("0::/job/step", version_2("job/", 5 * GB) | version_2("job/step/", "max"), 4),
        (
            "3:cpu:/\n2:memory:/docker/a",
            {
                "memory/memory.limit_in_bytes": 3 * GB,
                "memory/memory.usage_in_bytes": 2 * GB,
                "memory/memory.stat": f"total_inactive_file {GB}",
            },
            2,
        ),
    ],
)
def test_free_memory_is_the_least_that_any_limit_leaves(
    tmp_path, monkeypatch, membership, files, expected
):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if content:
            (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * GB))
    assert memory.free_memory() == expected * GB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "used"), [("AS", "vms"), ("DATA", "data")])
def test_a_ulimit_counts(limit, used):
    code = f"""
import psutil, resource
from fastbag.parallel.memory import free_memory
resource.setrlimit(resource.RLIMIT_{limit}, (psutil.Process().memory_info().{used} + 10**8, -1))
print(round(free_memory() / 10**7))
"""
    assert run_python("-c", code).stdout == "10\n"


def test_memory_is_checked_where_a_shrunk_model_makes_its_dense_values(three_classes, monkeypatch):
    stored = pickle.dumps(RandomForestClassifier(shrinkage=1).fit(*three_classes))
    monkeypatch.setattr(memory, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    model = pickle.loads(stored)
    with pytest.raises(MemoryError, match=r"all 3 classes.* free"):
        model.predict(three_classes[0])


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
