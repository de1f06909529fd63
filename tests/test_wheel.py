"""Building a wheel, and the machine code that it holds.

That it holds every kernel signature that any test uses is checked by `.ci/run newest`, which runs
the other tests on an installed wheel.
"""

import json
import os
import shutil
import zipfile

import pytest

from fastbag.kernels.code_cache.cpu_targets import host_target, target_named
from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.wheel

BUILD = "import sys, build_backend; build_backend.build_wheel(sys.argv[1])"
RANK = """
import numpy
from fastbag.data.arrays import as_matrix
from fastbag.data.ranking import rank_columns
print(rank_columns(as_matrix(numpy.array([[3.0], [1], [2]])), 1)[::8].tolist())
"""
USE = """
import hashlib, numpy as np, fastbag
from scipy import sparse
X = np.random.default_rng(0).random((300, 9))
y, found = X[:, 0] + X[:, 1] ** 2, []
for cells in X, X.astype(np.float32), sparse.csr_array(X * (X > 0.7)):
    for model, target in [
        (fastbag.AutoForestRegressor(20, quantiles=True), y),
        (fastbag.AutoForestClassifier(20), (2 * y).astype(int)),
        (fastbag.RandomForestClassifier(20, criterion="entropy"), y > 1),
        (fastbag.RandomForestRegressor(20, criterion="absolute_error"), y),
    ]:
        model.set_params(random_state=0).fit(cells, target)
        found += [model.shap_values(cells[:9]), model.error_curve(cells, target)]
print(hashlib.sha256(b"".join(array.tobytes() for array in found)).hexdigest())
"""


def build(folder, **settings):
    result = run_python("-c", BUILD, folder, PYTHONPATH=ROOT / "scripts", **settings)
    return result, next(folder.glob("*.whl"), None)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # The builder's own settings for Numba must not reach the wheel.
    result, wheel = build(folder, FASTBAG_CPUS="", NUMBA_BOUNDSCHECK=1)
    assert result.returncode == 0, result.stderr
    assert "none-any" not in wheel.name
    with zipfile.ZipFile(wheel) as files:
        files.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def copy(site, tmp_path):
    return shutil.copytree(site, tmp_path / "site")


def run_installed(site, *arguments, cwd=None, **settings):
    """Run with no folder that Numba can write to, as in a read-only image."""
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": site / "fastbag" / "__init__.py" / "cache",
    }
    result = run_python(*arguments, cwd=cwd or site, PYTHONPATH=site, **nowhere, **settings)
    assert result.returncode == 0, result.stderr
    return result


def notice_of(site, **settings):
    result = run_installed(site, "-c", RANK, **settings)
    assert result.stdout == "[2, 0, 1]\n"
    return result.stderr


def test_the_wheel_holds_the_wine_table_and_its_credit(site):
    for name in ("winequality-red.csv", "CREDITS.md"):
        assert (site / "fastbag" / "datasets" / name).is_file()


def test_nothing_compiles_and_the_bits_are_those_of_compiled_code(site):
    installed = run_installed(site, "-c", USE)
    assert (installed.stdout, installed.stderr) == (run_python("-c", USE).stdout, "")


def test_no_command_compiles(site, tmp_path):
    wine = ROOT / "fastbag" / "datasets" / "winequality-red.csv"
    for command in [
        ["sweep", "--grid", "max_leaf_nodes=4,9", "--trees", 9],
        ["fit", wine, "--save", "fitted", "--task", "classification"],
        ["tune", wine, "--save", "tuned", "--intervals"],
        ["predict", "tuned", wine, "--explain", "--interval", 0.8, "-o", "out.csv"],
    ]:
        assert "compil" not in run_installed(site, "-m", "fastbag", *command, cwd=tmp_path).stderr


def test_another_cpu_or_toolchain_compiles_and_says_why(copy):
    assert "compiling" in (notice := notice_of(copy, NUMBA_BOUNDSCHECK=1))
    assert "need numba" in notice
    assert "ones need" in notice_of(copy, NUMBA_CPU_NAME="generic")
    [label] = copy.rglob("target.json")
    label.write_text(label.read_text().replace("numba ", "numba 1"))
    assert "need numba 10." in notice_of(copy)


@pytest.mark.skipif("avx2" not in host_target().enabled(), reason="needs a recent x86-64")
def test_a_cpu_needs_the_features_that_are_used_and_no_others(site):
    level = target_named("host", host_target()).features
    assert notice_of(site, NUMBA_CPU_NAME="skylake", NUMBA_CPU_FEATURES=level) == ""
    assert "need bmi2)" in notice_of(site, NUMBA_CPU_FEATURES=level.replace("+bmi2", "-bmi2"))


@pytest.mark.parametrize("damaged", ["keys.pack_keys.*", "target.json", "hashing.py"])
def test_a_changed_install_compiles(copy, damaged):
    for path in copy.rglob(damaged):
        path.write_bytes(path.read_bytes() + b"#")
    assert "compiling" in notice_of(copy)


def test_the_most_capable_code_that_suits_is_taken(copy, tmp_path):
    generic = copy / "fastbag" / "kernels" / "built" / "generic"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": tmp_path / "cache"}
    label = "; from fastbag.kernels.code_cache.folders import *; write_label(*writable_cache()[:2])"
    run_python("-c", RANK.rstrip() + label, **settings)
    shutil.copytree(next((tmp_path / "cache").iterdir()), generic)
    assert notice_of(copy, NUMBA_CPU_NAME="generic") == ""
    order = (
        "from fastbag.kernels.code_cache.folders import *;"
        "print(*(s.folder.name for s in installed_caches()))"
    )
    assert run_installed(copy, "-c", order).stdout == "host generic\n"


def test_a_build_for_no_cpu_is_pure_and_an_unknown_one_is_refused(tmp_path):
    result, wheel = build(tmp_path, FASTBAG_CPUS="host,pentium")
    assert wheel is None
    assert "not for 'pentium'" in result.stderr
    _, wheel = build(tmp_path, FASTBAG_CPUS="none")
    assert wheel.name.endswith("py3-none-any.whl")
    with zipfile.ZipFile(wheel) as files:
        assert not [name for name in files.namelist() if "built" in name or "pycache" in name]


def test_the_build_asks_for_just_the_dependencies_that_it_imports():
    code = """
import importlib.metadata, json, re, sys, precompile
lines = importlib.metadata.requires("fastbag")
declared = {re.split(r"\\W", line)[0] for line in lines if ";" not in line}
imported = {name.replace("sklearn", "scikit") for name in sys.modules} & declared
import build_backend
print(json.dumps([sorted(imported), sorted(build_backend.IMPORTED)]))
"""
    path = os.pathsep.join([str(ROOT), str(ROOT / "scripts")])
    imported, asked = json.loads(run_python("-c", code, PYTHONPATH=path).stdout)
    assert imported == asked
