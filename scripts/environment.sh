# Sourced by `demo`, `test` and `.ci/run`: makes .venv in the checkout, and installs fastbag there.
root=$(cd "$(dirname "$0")/.." && pwd)
python="$root/.venv/bin/python"

# Usage: install NAME [EXTRAS]. It is skipped while pyproject.toml is as it was last time.
install() {
    if [ ! -x "$python" ]; then
        "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
            echo "fastbag needs Python 3.11 or later. Set PYTHON to name one." >&2
            exit 1
        }
        "${PYTHON:-python3}" -m venv "$root/.venv"
    fi
    if ! cmp -s "$root/pyproject.toml" "$root/.venv/installed-$1"; then
        echo "Installing fastbag into $root/.venv ..." >&2
        "$python" -m pip install --quiet --editable "$root${2:-}" >&2
        cp "$root/pyproject.toml" "$root/.venv/installed-$1"
    fi
}

# Usage: run_tests [ARGUMENTS FOR PYTEST]. It runs them on all cores, from the checkout's root.
run_tests() {
    "$python" scripts/compile_kernels.py
    "$python" -m pytest --numprocesses auto --dist worksteal "$@"
}
