"""Run work on joblib's threads, for kernels that release the GIL and share memory."""

import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import joblib
import numpy as np
from joblib.parallel import get_active_backend

from fastbag.kernels.layout import U8
from fastbag.warning import users_frame, work_for

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many steps (a row visiting a node or a feature), starting threads costs more than it
# saves: about a millisecond's work.
SMALL_JOB = 500_000
_WAKE_SECONDS = 0.1


class _PlainThreads(joblib.ParallelBackendBase):
    """One thread for each task. joblib's own pool and its polling add 10 ms to a call."""

    uses_threads = supports_sharedmem = True

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Future[Any]:
        future: Future[Any] = Future()
        caller = users_frame()

        def run() -> None:
            work_for(caller)
            try:
                result = func()
                callback(result)
                future.set_result(result)
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def retrieve_result(self, out: Future[Any], timeout: float | None = None) -> Any:
        while not out.done():
            wait([out], _WAKE_SECONDS)  # An endless wait can miss Ctrl-C.
        return out.result()


def inside_worker() -> bool:
    """Return whether this call is itself one of many that joblib or Dask runs in parallel."""
    if dask := sys.modules.get("distributed"):  # Its workers do not count their nesting for joblib.
        with suppress(ValueError):  # Raised outside a task.
            return dask.get_worker() is not None
    return bool(get_active_backend()[0].nesting_level)


def count_jobs(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None is the configured count, or one inside a worker, or all cores."""
    if n_jobs is None:
        configured = get_active_backend()[1]
        if inside_worker():
            return max(configured or 1, 1)
        n_jobs = -1 if configured is None else configured
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Use None or -1 for all cores.")
    return int(n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1))


def new_cancel_flag() -> U8:
    return np.zeros(1, np.uint8)


def map_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    steps: float,
    cancel: U8 | None = None,
) -> list[Result]:
    """Return `work(item)` for each item, in order, whichever joblib backend is configured.

    `steps` estimates the size of the whole job. `cancel` is set on an error or on Ctrl-C, which
    does not interrupt compiled code, so that kernels can poll it.
    """
    if steps < SMALL_JOB:
        return [work(item) for item in items]
    stop = new_cancel_flag() if cancel is None else cancel
    results: list[Any] = [None] * len(items)
    indices, lock = iter(range(len(items))), threading.Lock()

    def take() -> int | None:
        with lock:  # Without the GIL, threads cannot share an iterator.
            return next(indices, None)

    def drain() -> None:
        try:
            while not stop[0] and (index := take()) is not None:
                results[index] = work(items[index])
        except BaseException:
            # A later error is only the effect of stopping, and would hide the cause.
            if not stop[0]:
                stop[0] = 1
                raise

    n_threads = min(count_jobs(n_jobs), len(items))
    if n_threads == 1 and inside_worker():
        drain()
        return results
    # Even one job gets a thread of its own, which leaves the caller's free to hear Ctrl-C.
    pool = joblib.Parallel(max(n_threads, 2), backend=_PlainThreads(), batch_size=1)
    try:
        pool(joblib.delayed(drain)() for _ in range(n_threads))
    except BaseException:
        stop[0] = 1
        raise
    return results
