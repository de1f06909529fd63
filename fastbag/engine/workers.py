"""Run work in other processes, when `joblib.parallel_config` names such a backend."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend

from fastbag.engine.threads import count_jobs, inside_worker

Result = TypeVar("Result")

_WATCH_SECONDS = 0.5


def uses_workers(n_jobs: int | None) -> bool:
    """Return whether the caller has asked for a backend that does not share memory."""
    backend = get_active_backend(prefer="threads")[0]
    return n_jobs != 1 and not getattr(backend, "supports_sharedmem", False) and not inside_worker()


def count_workers(n_jobs: int | None) -> int:
    return max(int(get_active_backend()[0].effective_n_jobs(count_jobs(n_jobs))), 1)


def map_workers(
    work: Callable[..., Result], shared: tuple[Any, ...], items: Sequence[Any], n_jobs: int | None
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and `work(*shared, item)`, as they finish."""
    backend = get_active_backend()[0]
    if hasattr(backend, "client"):
        yield from _map_dask(backend, work, shared, items)
    else:
        pool = joblib.Parallel(count_jobs(n_jobs), batch_size=1)
        if backend.supports_return_generator:
            pool = joblib.Parallel(
                count_jobs(n_jobs), batch_size=1, return_as="generator_unordered"
            )
        yield from pool(_calls(work, _Parcel(shared), items))


class _Parcel:
    """Keeps Dask from searching the shared arguments for tasks."""

    def __init__(self, contents: tuple[Any, ...]) -> None:
        self.contents = contents

    def itself(self) -> "_Parcel":
        return self


def _calls(work: Callable[..., Any], parcel: Any, items: Sequence[Any]) -> list[Any]:
    return [joblib.delayed(_run)(work, parcel, index, item) for index, item in enumerate(items)]


def _run(work: Callable[..., Result], parcel: _Parcel, index: int, item: Any) -> tuple[int, Result]:
    return index, work(*parcel.contents, item)


def _map_dask(
    backend: Any, work: Callable[..., Result], shared: tuple[Any, ...], items: Sequence[Any]
) -> Iterator[tuple[int, Result]]:
    """Like `map_workers`, but fail where joblib's Dask backend would wait for ever."""
    client, patience = backend.client, backend.wait_for_workers_timeout or 10
    finished = threading.Event()
    failures: list[BaseException] = []

    def fail(error: BaseException | None) -> None:
        if error is not None:
            failures.append(error)
            pool.timeout = 0  # Makes joblib raise at its next poll.

    class Reporting(type(backend)):  # type: ignore[misc]
        def submit(self, func: Any, callback: Any = None) -> Any:
            # joblib is not told of a task that Dask gave up on, such as one that kills workers.
            future = super().submit(func, callback)
            future.add_done_callback(lambda done: fail(done.exception()))
            return future

    def watch() -> None:
        last_seen = time.monotonic()
        while not finished.wait(_WATCH_SECONDS):
            if client.status == "running" and _has_workers(client):
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > patience:
                fail(
                    ConnectionError(f"The Dask cluster has had no workers for {patience} seconds.")
                )
                return

    # As a task's result, the data goes to each worker once. Unlike scattered data, the scheduler
    # can make it again when its only holder dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        parcel = client.submit(_Parcel.itself, _Parcel(shared), pure=False)
    reporting = Reporting(client=client, wait_for_workers_timeout=patience, **backend.submit_kwargs)
    pool = joblib.Parallel(
        -1, backend=reporting, batch_size=1, pre_dispatch="all", return_as="generator_unordered"
    )
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield from pool(_calls(work, parcel, items))
    except Exception as error:
        if failures:
            raise failures[0] from None
        if client.status != "running":
            raise ConnectionError("The connection to the Dask scheduler was lost.") from error
        raise
    finally:
        finished.set()


def _has_workers(client: Any) -> bool:
    try:
        return bool(client.nthreads(callback_timeout=5))
    except (OSError, RuntimeError):
        return False
