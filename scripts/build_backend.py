"""Hatchling, with the kernels' machine code added to a wheel. An editable install gets none."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path
from sysconfig import get_path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
COMPILER = {"llvmlite", "numba"}
# The dependencies that `precompile.py` imports. Each further one would slow every install.
IMPORTED = COMPILER | {"joblib", "narwhals", "numpy", "psutil", "safetensors", "scipy", "tqdm"}


def wanted_cpus() -> list[str]:
    names = re.findall(r"[^\s,]+", os.environ.get("FASTBAG_CPUS") or "host")
    return [] if names == ["none"] else names


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:  # type: ignore[no-redef]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = [each for each in map(Requirement, project["dependencies"]) if each.name in IMPORTED]
    return [*map(as_it_will_run, needed)] if wanted_cpus() else []


def as_it_will_run(needed: Requirement) -> str:
    """Machine code is for one version of its compiler, and pip keeps one that is already there."""
    present = next(iter(distributions(name=needed.name, path=[get_path("platlib")])), None)
    if needed.name in COMPILER and present and present.version in needed.specifier:
        return f"{needed.name}=={present.version}"
    return str(needed)


class MachineCode(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable" or not wanted_cpus():
            return
        # Numba's settings here say nothing of where the wheel will run.
        settings = {name: value for name, value in os.environ.items() if "NUMBA_" not in name}
        # Not by PYTHONPATH: pip takes the clone out of that, if it has an editable install.
        code = (
            f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'scripts')]!a};"
            "import precompile; precompile.main(*sys.argv[1:])"
        )
        command = [sys.executable, "-c", code, self._folder.name, *wanted_cpus()]
        if subprocess.run(command, env=settings).returncode:
            sys.exit(
                "The kernels were not built. With FASTBAG_CPUS=none they compile on first use."
            )
        build_data["force_include"][self._folder.name] = "fastbag/kernels/built"
        build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
