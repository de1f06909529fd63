"""Run work in threads, which suits kernels because they release the GIL and share memory."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import joblib
import numpy as np
from joblib.parallel import get_active_backend

from fastbag.kernels.layout import U8
from fastbag.warning import set_thread_caller, user_frame

Item = TypeVar("Item")
Result = TypeVar("Result")

# A step is one visit of a row to a node or a feature. This many take about a millisecond, and for
# fewer, starting threads costs more than it saves.
MIN_PARALLEL_STEPS = 500_000
_POLL_SECONDS = 0.1


class _PlainThreads(joblib.ParallelBackendBase):
    """A joblib backend with a new thread for each task. joblib's pool adds 10 ms to each call."""

    uses_threads = supports_sharedmem = True

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Future[Any]:
        future: Future[Any] = Future()
        caller = user_frame()

        def run() -> None:
            set_thread_caller(caller)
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
            wait([out], _POLL_SECONDS)  # A wait without a timeout can miss Ctrl-C.
        return out.result()


def inside_worker() -> bool:
    """Return whether the caller is itself a task that joblib or Dask runs in parallel."""
    if dask := sys.modules.get("distributed"):  # Dask's workers do not set joblib's nesting level.
        with suppress(ValueError):  # Raised outside a task.
            return dask.get_worker() is not None
    return bool(get_active_backend()[0].nesting_level)


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the positive number of jobs that `n_jobs` stands for.

    None means the number set by `joblib.parallel_config`. Without that it means all cores, or 1
    inside a worker. As in joblib, -1 means all cores, -2 all but one, and so on.
    """
    if n_jobs is None:
        configured = get_active_backend()[1]
        if inside_worker():
            return max(configured or 1, 1)
        n_jobs = -1 if configured is None else configured
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Use None or -1 for all cores.")
    return int(n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1))


def thread_slices(length: int, n_jobs: int | None, min_size: int = 1) -> list[slice]:
    """Divide a range into a slice for each thread, or into fewer that have at least `min_size`."""
    count = max(min(resolve_n_jobs(n_jobs), length // min_size), 1)
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def new_cancel_flag() -> U8:
    """Return a flag for `map_threads` to set. It is an array so that kernels can poll it."""
    return np.zeros(1, np.uint8)


def map_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    steps: float,
    cancel: U8 | None = None,
) -> list[Result]:
    """Return `work(item)` for each item, in order, using threads under any joblib backend.

    `steps` estimates the size of the job, and a job below `MIN_PARALLEL_STEPS` runs in the
    calling thread. Otherwise `cancel` is set on an error or on Ctrl-C. Compiled code cannot be
    interrupted, so long kernels poll that flag.
    """
    if steps < MIN_PARALLEL_STEPS:
        return [work(item) for item in items]
    stop = new_cancel_flag() if cancel is None else cancel
    results: list[Any] = [None] * len(items)
    n_threads = min(resolve_n_jobs(n_jobs), len(items))
    pending = deque([*range(len(items)), *[None] * n_threads])  # Thread-safe. None ends a thread.

    def run_items() -> None:
        try:
            while not stop[0] and (index := pending.popleft()) is not None:
                results[index] = work(items[index])
        except BaseException:
            # A later error is only the effect of stopping, and would hide the cause.
            if not stop[0]:
                stop[0] = 1
                raise

    if n_threads == 1 and inside_worker():
        run_items()
        return results
    # Even a single job runs in a new thread, so that the calling thread can respond to Ctrl-C.
    pool = joblib.Parallel(max(n_threads, 2), backend=_PlainThreads(), batch_size=1)
    try:
        pool(joblib.delayed(run_items)() for _ in range(n_threads))
    except BaseException:
        stop[0] = 1
        raise
    return results
