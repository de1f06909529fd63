"""What each of the two processes of `benchmarks.compare` does: load one fastbag, and run steps."""

import runpy
import sys
import time
import tracemalloc
from functools import cache, partial
from pathlib import Path

_WORKLOAD_PREFIX = "bench_"
_steps = {}  # A function that sets up each step, by the step's name.


def load(folder, workloads, scale):
    """Import the fastbag in a folder. Return the names of the workloads' steps, or else of ours."""
    sys.path.insert(0, str(folder))
    import fastbag

    del sys.path[0]
    if not Path(fastbag.__file__).is_relative_to(folder):
        raise ImportError(f"fastbag came from {fastbag.__file__}, not from {folder}")
    for path in workloads:
        for name, value in runpy.run_path(str(path)).items():
            if name.startswith(_WORKLOAD_PREFIX) and callable(value):
                _steps[name.removeprefix(_WORKLOAD_PREFIX)] = value
    if not workloads:
        from benchmarks.steps import STEPS
        from benchmarks.workloads import Settings

        _steps.update({name: partial(set_up, Settings(scale)) for name, set_up in STEPS.items()})
    return list(_steps)


def call_and_error(step):
    """Return a step's call, and the function that gives the test error of its result, or None."""
    return step if isinstance(step, tuple) else (step, None)


@cache
def _warmed_up(name):
    call, error = call_and_error(_steps[name]())
    call()
    return call, error


def measure_seconds(name):
    call = _warmed_up(name)[0]
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure_memory_and_error(name):
    """Return the peak of the memory that one call allocates, in bytes, and its test error.

    Kernels allocate nothing, so Python's allocator and NumPy's see all of fastbag's memory. Unlike
    the resident size, their count does not depend on what earlier steps have left behind.
    """
    call, error = _warmed_up(name)
    tracemalloc.start()
    try:
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return peak, None if error is None else float(error(result))
