"""Run work in other processes or on a Dask cluster, as chosen with `joblib.parallel_config`."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend

from fastbag.parallel.threads import inside_worker, resolve_n_jobs

Result = TypeVar("Result")

_POLL_SECONDS = 0.5
_SCHEDULER_TIMEOUT_SECONDS = 5


def uses_workers(n_jobs: int | None) -> bool:
    """Return whether the caller has asked for a backend that does not share memory."""
    backend = get_active_backend(prefer="threads")[0]
    return n_jobs != 1 and not getattr(backend, "supports_sharedmem", False) and not inside_worker()


def count_workers(n_jobs: int | None) -> int:
    """Return how many tasks the active backend will run at once."""
    return max(int(get_active_backend()[0].effective_n_jobs(resolve_n_jobs(n_jobs))), 1)


def map_workers(
    work: Callable[[Any, Any], Result], shared: Any, items: Sequence[Any], n_jobs: int | None
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and `work(shared, item)`, in the order in which they finish."""
    backend, workload = get_active_backend()[0], _Workload(work, shared, items)
    if hasattr(backend, "client"):
        yield from _map_dask(backend, workload)
        return
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    pool = joblib.Parallel(resolve_n_jobs(n_jobs), batch_size=1, return_as=return_as)
    yield from pool(joblib.delayed(_Workload.run)(workload, index) for index in range(len(items)))


class _Workload:
    """The function, shared data and items of one call of `map_workers`.

    Dask searches containers and dataclasses for nested tasks, but not a plain object.
    """

    def __init__(self, work: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]) -> None:
        self.work, self.shared, self.items = work, shared, items

    def itself(self) -> "_Workload":
        """Return the workload, so that it can be the result of a Dask task."""
        return self

    def run(self, index: int) -> tuple[int, Any]:
        return index, self.work(self.shared, self.items[index])


def _map_dask(backend: Any, workload: _Workload) -> Iterator[tuple[int, Any]]:
    """Run a workload through the Dask client.

    joblib's Dask backend is bypassed because it waits for ever if the cluster loses its scheduler
    or all its workers.
    """
    client = backend.client
    timeout = backend.wait_for_workers_timeout or math.inf  # As in joblib, zero sets no limit.
    options = {**backend.submit_kwargs, "pure": False}
    # As the result of a task, the data is sent to each worker once. Unlike scattered data, it can
    # be recomputed if the only worker that holds it dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        data = client.submit(_Workload.itself, workload, **options)
    tasks = {client.submit(_Workload.run, data, i, **options) for i in range(len(workload.items))}
    finished: SimpleQueue[Any] = SimpleQueue()
    for task in tasks:
        task.add_done_callback(finished.put)
    try:
        while tasks:
            task = _next_finished(finished, client, timeout)
            tasks.remove(task)
            _check_connection(client)
            yield task.result()
    finally:
        if client.status == "running":
            client.cancel([*tasks, data])


def _check_connection(client: Any) -> None:
    if client.status != "running":
        raise ConnectionError("The connection to the Dask scheduler was lost.")


def _next_finished(finished: SimpleQueue[Any], client: Any, timeout: float) -> Any:
    """Return the next finished task, or raise after `timeout` seconds without any worker."""
    last_seen = time.monotonic()
    while time.monotonic() - last_seen <= timeout:
        with suppress(Empty):
            return finished.get(timeout=_POLL_SECONDS)
        _check_connection(client)
        with suppress(OSError, RuntimeError):
            if client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT_SECONDS):
                last_seen = time.monotonic()
    raise ConnectionError(f"The Dask cluster has had no workers for {timeout} seconds.")
