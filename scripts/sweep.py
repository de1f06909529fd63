"""The same as `fastbag sweep`."""

import sys

from fastbag.cli.app import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
