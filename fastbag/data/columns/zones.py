"""Time zones: which one a column is in, and its offsets from UTC. A zone is its IANA name."""

import bisect
import datetime
import functools
import re
from collections.abc import Sequence
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from fastbag.kernels.layout import I64, Array

UTC = "UTC"
IANA_NAME = re.compile(r"UTC|[A-Z]\w+(/[\w+-]+)+")
ZONE_SAMPLE = 500  # Times, spread over a column, whose offsets tell its zone.
DAY = 86_400
_EPOCH, _SECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(seconds=1)
_FIRST_DAY, _LAST_DAY = -719_000, 2_932_000  # Python's dates end just beyond these.


def zone_of(times: Sequence[datetime.datetime]) -> str:
    """Return the zone that some times name, or else one that has their offsets."""
    # The zoneinfo module calls the name `key`, and pytz calls it `zone`.
    names = {getattr(time.tzinfo, "key", getattr(time.tzinfo, "zone", None)) for time in times}
    if len(names) == 1 and (name := names.pop()):
        return str(name)
    return zone_with(
        [(int(t.timestamp()), (t.utcoffset() or _SECOND * 0) // _SECOND) for t in times]
    )


def own_zone(zone: str) -> str:
    """Return what a column keeps of a zone. UTC needs no converting, so it keeps nothing."""
    return "" if zone == UTC else zone


def zone_with(offsets: Sequence[tuple[int, int]]) -> str:
    """Return the first zone that had these offsets at these instants, or UTC. Both are seconds."""
    if not any(offset for _, offset in offsets):
        return UTC
    fitting = (z for z in _zones() if all(_offset(z, at, False) == own for at, own in offsets))
    return next((zone.key for zone in fitting), UTC)


@functools.cache
def _zones() -> list[ZoneInfo]:
    """The fixed offsets come first, since they assume the least."""
    names = (name for name in available_timezones() if "/" in name)
    return [*map(ZoneInfo, sorted(names, key=lambda name: (not name.startswith("Etc/"), name)))]


def _offset(zone: ZoneInfo, second: int, is_local: bool) -> int:
    second = min(max(second, _FIRST_DAY * DAY), _LAST_DAY * DAY)
    time = (_EPOCH + second * _SECOND).replace(tzinfo=zone)
    return ((time if is_local else zone.fromutc(time)).utcoffset() or _SECOND * 0) // _SECOND


def offset_table(zone: str, days: I64, is_local: bool = False) -> tuple[I64, I64]:
    """Return the seconds at which an offset begins, and the offsets, for some rising days."""
    pairs = [pair for day in days.tolist() for pair in _offsets_in_day(zone, day, is_local)]
    starts, offsets = np.array(pairs, np.int64).reshape(-1, 2).T
    return starts, offsets


@functools.lru_cache(1 << 14)
def _offsets_in_day(zone: str, day: int, is_local: bool) -> list[tuple[int, int]]:
    offset = functools.partial(_offset, ZoneInfo(zone), is_local=is_local)
    seconds = range(day * DAY, (day + 1) * DAY)
    first, last = offset(seconds[0]), offset(seconds[-1])
    if first == last:
        return [(seconds[0], first)]
    change = bisect.bisect(seconds, False, key=lambda second: offset(second) == last)
    return [(seconds[0], first), (seconds[change], last)]


def offsets_at(zone: str, seconds: I64, is_local: bool = False) -> I64:
    starts, offsets = offset_table(zone, np.unique(seconds // DAY), is_local)
    return offsets[starts.searchsorted(seconds, "right") - 1]


def to_utc(times: Array, zone: str) -> Array:
    """Return the instants of local times. An hour that comes twice is taken as the first."""
    seconds = times.astype("M8[s]").astype(np.int64)
    return times - offsets_at(zone, np.where(times == times, seconds, 0), True).astype("m8[s]")


def to_local(times: Array, zone: str) -> list[datetime.datetime]:
    instants = (time.replace(tzinfo=datetime.UTC) for time in times.astype("M8[us]").tolist())
    return [instant.astimezone(ZoneInfo(zone)) for instant in instants]
