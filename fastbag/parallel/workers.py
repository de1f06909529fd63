"""Run work in other processes, when `joblib.parallel_config` names such a backend."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend

from fastbag.parallel.threads import count_jobs, inside_worker

Result = TypeVar("Result")

_WATCH_SECONDS = 0.5
_ANSWER_SECONDS = 5


def uses_workers(n_jobs: int | None) -> bool:
    """Return whether the caller has asked for a backend that does not share memory."""
    backend = get_active_backend(prefer="threads")[0]
    return n_jobs != 1 and not getattr(backend, "supports_sharedmem", False) and not inside_worker()


def count_workers(n_jobs: int | None) -> int:
    return max(int(get_active_backend()[0].effective_n_jobs(count_jobs(n_jobs))), 1)


def map_workers(
    work: Callable[[Any, Any], Result], shared: Any, items: Sequence[Any], n_jobs: int | None
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and `work(shared, item)`, as they finish."""
    backend, parcel = get_active_backend()[0], _Parcel(work, shared, items)
    if hasattr(backend, "client"):
        yield from _map_dask(backend, parcel)
        return
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    pool = joblib.Parallel(count_jobs(n_jobs), batch_size=1, return_as=return_as)
    yield from pool(joblib.delayed(_Parcel.run)(parcel, index) for index in range(len(items)))


class _Parcel:
    """A whole job. As one plain object, it keeps Dask from searching the data for tasks."""

    def __init__(self, work: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]) -> None:
        self.work, self.shared, self.items = work, shared, items

    def itself(self) -> "_Parcel":
        return self

    def run(self, index: int) -> tuple[int, Any]:
        return index, self.work(self.shared, self.items[index])


def _map_dask(backend: Any, parcel: _Parcel) -> Iterator[tuple[int, Any]]:
    """Use the client itself, since joblib's backend waits for ever on tasks that cannot end."""
    client = backend.client
    patience = backend.wait_for_workers_timeout or math.inf  # As in joblib, zero sets no limit.
    options = {**backend.submit_kwargs, "pure": False}
    # As a task's result, the data goes to each worker once. Unlike scattered data, the scheduler
    # can make it again when its only holder dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(_Parcel.itself, parcel, **options)
    tasks = {client.submit(_Parcel.run, sent, k, **options) for k in range(len(parcel.items))}
    ended: SimpleQueue[Any] = SimpleQueue()
    for task in tasks:
        task.add_done_callback(ended.put)
    try:
        while tasks:
            task = _next_ended(ended, client, patience)
            tasks.remove(task)
            _check_connection(client)
            yield task.result()
    finally:
        if client.status == "running":
            client.cancel([*tasks, sent])


def _check_connection(client: Any) -> None:
    if client.status != "running":
        raise ConnectionError("The connection to the Dask scheduler was lost.")


def _next_ended(ended: SimpleQueue[Any], client: Any, patience: float) -> Any:
    """Wait for a task to end, but only while the cluster has a worker."""
    last_seen = time.monotonic()
    while time.monotonic() - last_seen <= patience:
        with suppress(Empty):
            return ended.get(timeout=_WATCH_SECONDS)
        _check_connection(client)
        with suppress(OSError, RuntimeError):
            if client.nthreads(callback_timeout=_ANSWER_SECONDS):
                last_seen = time.monotonic()
    raise ConnectionError(f"The Dask cluster has had no workers for {patience} seconds.")
