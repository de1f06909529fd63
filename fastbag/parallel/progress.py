"""The progress bar shown under `verbose`."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm


@contextmanager
def progress_bar(total: int | None, unit: str, verbose: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the number of units that it finished."""
    if not verbose:
        yield lambda count: None
        return
    lock = threading.Lock()
    with tqdm(total=total, unit=unit) as bar, logging_redirect_tqdm([logging.getLogger("fastbag")]):

        def report(count: int) -> None:
            with lock:
                bar.update(count)

        yield report
        bar.total = bar.n  # A race can end early.
