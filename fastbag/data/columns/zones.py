"""Identify the time zone of a column, and convert between UTC and local time.

A zone is given by its IANA name, such as `Europe/Paris`. Offsets are seconds east of UTC. Seconds
and days count from 1970, in UTC or, with `is_local`, on the zone's clock.
"""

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
ZONE_SAMPLE_SIZE = 500  # A zone is inferred from this many times, spread over the column.
DAY = 86_400
_EPOCH, _SECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(seconds=1)
_FIRST_DAY, _LAST_DAY = -719_000, 2_932_000  # Python's dates end just beyond these.


def utc_offset(time: datetime.datetime) -> int | None:
    """Return the offset of a time, or None if it has no zone."""
    offset = time.utcoffset()
    return None if offset is None else offset // _SECOND


def zone_of(times: Sequence[datetime.datetime]) -> str:
    """Return the zone that all the times name, or else one that has their offsets."""
    # The zoneinfo module calls the name `key`, and pytz calls it `zone`.
    names = {getattr(time.tzinfo, "key", getattr(time.tzinfo, "zone", None)) for time in times}
    if len(names) == 1 and (name := names.pop()):
        return str(name)
    return zone_with([(int(time.timestamp()), utc_offset(time) or 0) for time in times])


def stored_zone(zone: str) -> str:
    """Return a zone as `Column.zone` stores it: "" for UTC, which needs no conversion."""
    return "" if zone == UTC else zone


def zone_with(offsets: Sequence[tuple[int, int]]) -> str:
    """Return the first zone that agrees with all (second, offset) pairs, or UTC if none does."""
    if any(offset for _, offset in offsets):
        for zone in _all_zones():
            if all(_offset_at(zone, second) == offset for second, offset in offsets):
                return zone.key
    return UTC


@functools.cache
def _all_zones() -> list[ZoneInfo]:
    """Return the zones by name, with the fixed offsets first since they assume the least."""
    names = (name for name in available_timezones() if "/" in name)
    return list(map(ZoneInfo, sorted(names, key=lambda name: (not name.startswith("Etc/"), name))))


def _offset_at(zone: ZoneInfo, second: int, is_local: bool = False) -> int:
    second = min(max(second, _FIRST_DAY * DAY), _LAST_DAY * DAY)
    time = (_EPOCH + second * _SECOND).replace(tzinfo=zone)
    return utc_offset(time if is_local else zone.fromutc(time)) or 0


def offset_table(zone: str, days: I64, is_local: bool = False) -> tuple[I64, I64]:
    """Return the start seconds and the offsets of intervals that cover `days`, which ascend.

    An interval starts at the beginning of each day, and wherever the offset changes.
    """
    pairs = [pair for day in days.tolist() for pair in _offsets_in_day(zone, day, is_local)]
    starts, offsets = np.array(pairs, np.int64).reshape(-1, 2).T
    return starts, offsets


@functools.lru_cache(1 << 14)
def _offsets_in_day(zone: str, day: int, is_local: bool) -> list[tuple[int, int]]:
    """Return a day's (start second, offset) pairs, assuming that it has at most one change."""
    offset_at = functools.partial(_offset_at, ZoneInfo(zone), is_local=is_local)
    seconds = range(day * DAY, (day + 1) * DAY)
    first, last = offset_at(seconds[0]), offset_at(seconds[-1])
    if first == last:
        return [(seconds[0], first)]
    change = bisect.bisect(seconds, False, key=lambda second: offset_at(second) == last)
    return [(seconds[0], first), (seconds[change], last)]


def offsets_at(zone: str, seconds: I64, is_local: bool = False) -> I64:
    """Return the zone's offset at each of the `seconds`."""
    starts, offsets = offset_table(zone, np.unique(seconds // DAY), is_local)
    return offsets[starts.searchsorted(seconds, "right") - 1]


def to_utc(times: Array, zone: str) -> Array:
    """Convert local times to UTC. An hour that occurs twice is taken as the first."""
    seconds = np.where(times == times, times.astype("M8[s]").astype(np.int64), 0)
    return times - offsets_at(zone, seconds, is_local=True).astype("m8[s]")


def to_local(times: Array, zone: str) -> list[datetime.datetime]:
    """Convert an array of UTC times to Python datetimes in the zone."""
    in_utc = (time.replace(tzinfo=datetime.UTC) for time in times.astype("M8[us]").tolist())
    return [time.astimezone(ZoneInfo(zone)) for time in in_utc]
