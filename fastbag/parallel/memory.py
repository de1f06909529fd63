"""Measure free memory, to limit the number of threads and to refuse allocations that cannot fit.

The measurement respects the limits of containers (Linux cgroups) and of `ulimit`.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fastbag.parallel.threads import resolve_n_jobs

_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each version of cgroups, the prefix of its statistics and the files of its limit and usage.
_CGROUP_V1 = ("total_", "memory.limit_in_bytes", "memory.usage_in_bytes")
_CGROUP_V2 = ("", "memory.max", "memory.current")
WORKING_SHARE = 0.5  # The share of free memory for workspaces. The rest is left for the trees.
_NEGLIGIBLE_BYTES = 1 << 26  # Up to this size, measuring free memory is not worth the time.


def _cgroup_headroom() -> Iterator[int]:
    """Yield the bytes left under the limit of each cgroup of this process, and of its ancestors."""
    lines = _CGROUP_FILE.read_text().splitlines() if _CGROUP_FILE.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        prefix, limit, usage = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(path.lstrip("/"))
        for folder in (_CGROUP_ROOT / controllers / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No such file, or a limit of "max".
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The usage includes cached files, which the system drops when memory is needed.
                cached = (stats.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
                yield free + sum(map(int, cached))


def _ulimit_headroom() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for resource, size in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


def free_memory() -> int:
    """Return the bytes that this process can still allocate, under the tightest limit."""
    headrooms = [psutil.virtual_memory().available, *_cgroup_headroom(), *_ulimit_headroom()]
    return max(min(headrooms), 0)


def require_memory(n_bytes: int, purpose: str, advice: str, share: float = 1.0) -> None:
    """Raise MemoryError unless `n_bytes` fit in a `share` of the free memory.

    Without this check, a container would kill the process with no message. The error begins with
    `purpose` and ends with `advice`.
    """
    if n_bytes > _NEGLIGIBLE_BYTES and n_bytes > (free := free_memory()) * share:
        sizes = f"{n_bytes / 1e9:,.1f} GB here, with {free / 1e9:,.1f} GB free"
        raise MemoryError(f"{purpose}, which takes {sizes}. {advice}")


def n_jobs_within_memory(n_jobs: int | None, bytes_per_thread: int) -> int:
    """Resolve `n_jobs`, and lower it until the threads' workspaces fit in memory, or to 1."""
    n_threads = resolve_n_jobs(n_jobs)
    if n_threads * bytes_per_thread <= _NEGLIGIBLE_BYTES:
        return n_threads
    return max(min(n_threads, int(free_memory() * WORKING_SHARE / bytes_per_thread)), 1)
