"""Start no more threads, and no larger table, than there is memory for."""

from contextlib import suppress
from pathlib import Path

import psutil

from fastbag.parallel.threads import count_jobs

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
_WORKING_SHARE = 0.5  # Of the free memory. The rest is left for the trees.
_ALWAYS_FREE = 1 << 26  # Less than this is not worth a look at the system.


def _container_limits() -> list[int]:
    """Return the limits of this process's Linux control groups and their parents, if it has any."""
    limits: list[int] = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # Versions 1 and 2.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                limits.append(int((_GROUPS / controllers / folder / name).read_text()))
    return limits


def free_memory() -> int:
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(most - used for most in _container_limits())])


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= _ALWAYS_FREE or n_bytes <= free_memory() * _WORKING_SHARE


def affordable_jobs(n_jobs: int | None, bytes_each: int) -> int:
    """Resolve `n_jobs` for threads that each need this much working memory."""
    count = count_jobs(n_jobs)
    if count * bytes_each <= _ALWAYS_FREE:
        return count
    return max(min(count, int(free_memory() * _WORKING_SHARE / bytes_each)), 1)
