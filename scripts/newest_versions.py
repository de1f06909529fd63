"""Install fastbag as a new user would, on a recent Python and scikit-learn, and run the tests.

The tests run on the installed wheel, and none of them may compile a kernel. So this also checks
that the wheel holds every kernel signature that any test uses. Arguments go to pytest. That
scikit-learn's own tests are then run too.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = ROOT / ".envs"
PYTHON_VERSIONS = ["3.13", "3.12"]  # In order of preference.
SKLEARN_VERSION = "1.10"


def output_of(python: Path, code: str) -> str:
    """Return what the code prints. With -I, it cannot import fastbag from the current folder."""
    return subprocess.check_output([python, "-I", "-c", code], text=True).strip()


def can_make_environments(python: str | Path) -> bool:
    """Return whether it exists and runs. A version manager's shim is on PATH even if it fails."""
    if not shutil.which(python):
        return False
    return subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0


def find_python() -> str | Path:
    """Return a recent interpreter from PATH, or else one from conda-forge, or exit."""
    names = [f"python{version}" for version in PYTHON_VERSIONS]
    for name in names:
        if can_make_environments(name):
            return name
    prefix = ENVIRONMENTS / names[0]
    python = prefix / "bin" / "python"
    if not can_make_environments(python) and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *channel, f"python={PYTHON_VERSIONS[0]}"])
    if not can_make_environments(python):
        sys.exit(
            f"This check needs {' or '.join(names)} on PATH, "
            "or micromamba with access to conda-forge."
        )
    return python


def install() -> Path:
    """Build and install the wheel in a new virtual environment, and return its interpreter."""
    folder = ENVIRONMENTS / "newest"
    subprocess.run([find_python(), "-m", "venv", "--clear", folder], check=True)
    python = folder / "bin" / "python"
    wanted = [f"{ROOT}[test]", f"scikit-learn=={SKLEARN_VERSION}.*"]
    subprocess.run([python, "-m", "pip", "install", "-qq", *wanted], check=True)
    return python


def copy_checkout(folder: Path, package: Path) -> Path:
    """Copy the checkout, with a link to the installed package in place of its source."""
    ignored = shutil.ignore_patterns(
        "fastbag", "__pycache__", ".git", ".venv", ".envs", ".hypothesis", ".*_cache"
    )
    shutil.copytree(ROOT, folder, ignore=ignored)
    (folder / "fastbag").symlink_to(package, target_is_directory=True)
    return folder


def run_tests(python: Path, arguments: list[str]) -> None:
    """Run all tests but those that build a wheel, and exit if any fails or compiles a kernel."""
    package = Path(output_of(python, "import fastbag; print(fastbag.__path__[0])"))
    with tempfile.TemporaryDirectory() as folder:
        checkout = copy_checkout(Path(folder, "checkout"), package)
        cache = Path(folder, "cache")  # Any process that compiles a kernel writes it here.
        options = ["--quiet", "--numprocesses=auto", "--dist=worksteal", "-m", "not wheel"]
        tests = subprocess.run(
            [python, "-m", "pytest", *options, *arguments],
            cwd=checkout,
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
        )
        compiled = sorted({path.name.rsplit(".", 2)[0] for path in cache.rglob("*.nbc")})
    if compiled:
        sys.exit(
            f"The tests use signatures that the wheel lacks, of {', '.join(compiled)}. "
            "Call each kernel with those types in scripts/precompile.py."
        )
    if tests.returncode:
        sys.exit(tests.returncode)


def main() -> None:
    python = install()
    python_version = output_of(python, "import platform; print(platform.python_version())")
    sklearn_version = output_of(python, "import sklearn; print(sklearn.__version__)")
    if not sklearn_version.startswith(f"{SKLEARN_VERSION}."):
        sys.exit(f"This check needs scikit-learn {SKLEARN_VERSION}, but has {sklearn_version}.")
    run_tests(python, sys.argv[1:])
    subprocess.run([python, "-I", ROOT / "scripts" / "sklearn_suite.py"], check=True)
    print(
        f"The tests pass, and compile nothing, with Python {python_version} "
        f"and scikit-learn {sklearn_version}."
    )


if __name__ == "__main__":
    main()
