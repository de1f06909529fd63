"""Start no more threads, and no larger table, than there is memory for."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fastbag.parallel.threads import count_jobs

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# The files of a group's limit and usage, and the entries of its statistics that count cached files.
_VERSION_1 = (
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_VERSION_2 = ("memory.max", "memory.current", ("active_file", "inactive_file"))
WORKING_SHARE = 0.5  # Of the free memory. The rest is left for the trees.
_ALWAYS_FREE = 1 << 26  # Less than this is not worth a look at the system.


def _container_headroom() -> Iterator[int]:
    """Yield what each Linux control group of this process has left, and what their parents have."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        limit, usage, cache = _VERSION_1 if controllers else _VERSION_2
        group = Path(path.lstrip("/"))
        for folder in (_GROUPS / controllers / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No such file, or a limit of "max".
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The usage includes cached files, which the system drops when memory is needed.
                yield left + sum(int(counts.get(name, 0)) for name in cache)


def _process_headroom() -> Iterator[int]:
    """Yield what `ulimit -v` and `ulimit -d` leave, on the systems that enforce them."""
    process = psutil.Process()
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, size in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


def free_memory() -> int:
    limited = [*_container_headroom(), *_process_headroom()]
    return max(min([psutil.virtual_memory().available, *limited]), 0)


def require_memory(n_bytes: int, purpose: str, remedy: str, share: float = 1.0) -> None:
    """Raise unless this much is within a share of the free memory. A container would kill us."""
    if n_bytes > _ALWAYS_FREE and n_bytes > (free := free_memory()) * share:
        raise MemoryError(
            f"{purpose}, which takes {n_bytes / 1e9:,.1f} GB here, with {free / 1e9:,.1f} GB free. "
            f"{remedy}"
        )


def affordable_jobs(n_jobs: int | None, bytes_each: int) -> int:
    """Resolve `n_jobs` for threads that each need this much working memory."""
    count = count_jobs(n_jobs)
    if count * bytes_each <= _ALWAYS_FREE:
        return count
    return max(min(count, int(free_memory() * WORKING_SHARE / bytes_each)), 1)
