"""Install fastbag beside the lowest declared versions, and run `short_run.py` there.

The tests of the ONNX export then run on the oldest ONNX Runtime that the docs name.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ONNX_PINS = ["onnx==1.16.0", "onnxruntime==1.21.0"]
FOR_TESTS = ["hypothesis", "pandas", "pytest"]


def lowest_pins() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [re.sub(r">=([^,]+).*", r"==\1", wanted) for wanted in project["dependencies"]]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "venv"), with_pip=True)
        python = Path(folder, "venv", "bin", "python")
        install = [str(python), "-m", "pip", "install", "-qq", "--no-compile"]
        subprocess.run([*install, *lowest_pins()], check=True)
        subprocess.run([*install, str(ROOT)], check=True)
        subprocess.run([python, "-I", ROOT / "scripts" / "short_run.py"], cwd=folder, check=True)
        if compiled := list(Path(folder).rglob("__pycache__/*.nbc")):
            sys.exit(f"The install compiled on first use: {compiled}")
        subprocess.run([*install, *lowest_pins(), *ONNX_PINS, *FOR_TESTS], check=True)
        tests = shutil.copytree(ROOT / "tests", Path(folder, "tests"))  # Away from the source.
        subprocess.run(
            [python, "-m", "pytest", "-q", tests / "export/test_onnx.py"], cwd=folder, check=True
        )
    print("It works, and compiles nothing, with", ", ".join(lowest_pins() + ONNX_PINS))


if __name__ == "__main__":
    main()
