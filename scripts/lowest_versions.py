"""Install fastbag beside the lowest declared versions, and run `short_run.py` there."""

import re
import subprocess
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
        venv.create(Path(folder, "venv"), with_pip=True)
        python = Path(folder, "venv", "bin", "python")
        install = ["-m", "pip", "install", "-qq", "--no-compile", str(ROOT), *lowest_pins()]
        # The build takes the newest Numba, so this also checks that its code is passed over.
        subprocess.run([python, *install], check=True)
        subprocess.run([python, "-I", ROOT / "scripts" / "short_run.py"], cwd=folder, check=True)
    print("It works with", ", ".join(lowest_pins()))


if __name__ == "__main__":
    main()
