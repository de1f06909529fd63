"""Build the wheel, install it beside the lowest declared versions, and run `short_run.py` there."""

import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def lowest_pins() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [re.sub(r">=([^,]+).*", r"==\1", wanted) for wanted in project["dependencies"]]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
        subprocess.run(build, cwd=ROOT, check=True)
        venv.create(Path(folder, "venv"), with_pip=True)
        python, [wheel] = Path(folder, "venv", "bin", "python"), Path(folder).glob("*.whl")
        install = ["-m", "pip", "install", "-qq", "--no-compile", str(wheel), *lowest_pins()]
        subprocess.run([python, *install], check=True)
        subprocess.run([python, "-I", ROOT / "scripts" / "short_run.py"], cwd=folder, check=True)
    print("The wheel works with", ", ".join(lowest_pins()))


if __name__ == "__main__":
    main()
