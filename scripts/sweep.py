"""The same as `fastbag sweep`."""

import sys

from fastbag.cli.app import run_as_process

if __name__ == "__main__":
    run_as_process(["sweep", *sys.argv[1:]])
