"""The progress bar shown under `verbose`."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

Progress = Callable[[int], object]  # Told how many more units, such as trees or rows, are finished.


def report_nothing(count: int) -> None:
    """The `Progress` of work that shows none."""


@contextmanager
def progress_bar(total: int | None, unit: str, verbose: int) -> Iterator[Progress]:
    """Yield a function that any thread may call with the number of units that it has finished.

    Under `verbose`, a bar appears if standard error is a terminal or a Jupyter notebook, so that it
    does not clutter log files. Log messages are printed above the bar.
    """
    if not verbose:
        yield report_nothing
        return
    lock = threading.Lock()
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    bar = tqdm(total=total, unit=unit, disable=False if in_notebook else None)
    with bar, logging_redirect_tqdm([logging.getLogger("fastbag")]):

        def report(count: int) -> None:
            with lock:
                bar.update(count)

        yield report
        bar.total = bar.n  # Tuning can finish before it reaches the total.
