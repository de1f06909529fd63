"""Kernels are compiled once and stored, and stored code is used only where it is valid."""

import json
import shutil
from functools import partial

import pytest

from fastbag.kernels.code_cache import folders
from fastbag.kernels.code_cache.cpu_targets import CpuTarget, target_named
from tests.helpers import ROOT, run_python

COUNT_COMPILATIONS = """
import json
from functools import partial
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


def copy_package(folder):
    """Copy the package without any machine code, which it has if it came from a wheel."""
    ignored = shutil.ignore_patterns("built", "*.nbc")
    shutil.copytree(ROOT / "fastbag", folder / "fastbag", ignore=ignored)
    return folder


@pytest.fixture(scope="module")
def run_uncompiled(tmp_path_factory):
    """Return a function that runs code on a copy of the package that has no machine code."""
    return partial(run_python, "-c", cwd=copy_package(tmp_path_factory.mktemp("source")))


@pytest.mark.slow
def test_only_the_first_process_compiles_and_it_says_so(run_uncompiled, tmp_path):
    first, second = (run_uncompiled(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) for _ in "ab")
    assert (json.loads(first.stdout), json.loads(second.stdout)) == ([False, True], [False, False])
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr


@pytest.mark.slow
def test_editing_a_called_kernel_invalidates_the_cache(tmp_path):
    copy_package(tmp_path)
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


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed", "swapped", "folder"])
def test_a_damaged_cache_is_a_miss(run_uncompiled, tmp_path, damage):
    run_uncompiled(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert len(files) == 2
    for (path, intact), other in zip(files.items(), reversed(files.values()), strict=True):
        third = len(intact) // 3
        zeroed = intact[:third] + bytes(64) + intact[third + 64 :]
        assert zeroed != intact
        path.unlink()
        if damage == "folder":  # It can be neither read nor replaced.
            path.mkdir()
        else:
            kinds = {"empty": b"", "truncated": intact[:third], "zeroed": zeroed, "swapped": other}
            path.write_bytes(kinds[damage])
    runs = [run_uncompiled(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=tmp_path) for _ in "ab"]
    assert [json.loads(run.stdout)[1] for run in runs] == [True, damage == "folder"]


@pytest.mark.slow
def test_processes_that_compile_other_signatures_write_other_files(run_uncompiled, tmp_path):
    code = COUNT_COMPILATIONS.replace("eye(3)", "eye(3, dtype='float32')")
    for name, script in [("doubles", COUNT_COMPILATIONS), ("singles", code)]:
        run_uncompiled(script, NUMBA_CACHE_DIR=tmp_path / name)
    # Neither saw the other's files, as when both begin at once.
    shutil.copytree(tmp_path / "singles", tmp_path / "doubles", dirs_exist_ok=True)
    for script in (COUNT_COMPILATIONS, code):
        result = run_uncompiled(script, NUMBA_CACHE_DIR=tmp_path / "doubles")
        assert json.loads(result.stdout) == [False, False]


@pytest.mark.slow
def test_kernels_run_without_a_writable_cache(run_uncompiled, tmp_path):
    (tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": tmp_path / "file" / "cache",
    }
    assert json.loads(run_uncompiled(COUNT_COMPILATIONS, **nowhere).stdout) == [False, True]


def test_cpu_targets():
    level_2 = "64bit cmov cx8 fxsr mmx sse sse2 crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
    old = CpuTarget("old", ",".join(f"+{name}" for name in [*level_2.split(), "aes"]) + ",-avx")
    own = target_named("host", old)
    assert (own.cpu, own.enabled()) == ("old", set(level_2.split()))
    assert "-aes" in own.features
    assert target_named("x86-64-v2", old) == own._replace(cpu="x86-64-v2")
    with pytest.raises(ValueError, match="x86-64-v2, but not for 'x86-64-v3'"):
        target_named("x86-64-v3", old)
    one, other = CpuTarget("neoverse-v2", "+neon"), CpuTarget("cortex-a72", "+neon")
    assert target_named("host", one) == one
    assert (one.lacks(one), other.lacks(one)) == ([], ["neoverse-v2"])
    assert other.lacks(target_named("generic", one)) == []


def test_the_vendor_and_version_in_the_target_triple_do_not_matter(monkeypatch):
    def toolchain(triple):
        monkeypatch.setattr(folders.llvmlite.binding, "get_process_triple", lambda: triple)
        return folders._toolchain.__wrapped__()  # noqa: SLF001

    assert toolchain("x86_64-conda-linux-gnu") == toolchain("x86_64-unknown-linux-gnu")
    assert toolchain("arm64-apple-darwin23.4.0") == toolchain("arm64-apple-darwin24.1.0")
    others = ["x86_64-unknown-linux-musl", "aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc"]
    assert len({*map(toolchain, [*others, "x86_64-pc-linux-gnu", "arm64-apple-darwin24"])}) == 5


def test_disabling_the_compiler_is_refused_by_name():
    code = "import fastbag; fastbag.RandomForestRegressor().fit([[0], [1]], [0, 1])"
    last_line = run_python("-c", code, NUMBA_DISABLE_JIT=1).stderr.splitlines()[-1]
    assert last_line.startswith("ValueError: NUMBA_DISABLE_JIT is set")
