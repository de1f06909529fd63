"""Read text as instants, under each order of day, month and year, or as durations."""

import datetime
import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from fastbag.data.columns.cells import as_numpy_time, is_aware
from fastbag.data.columns.zones import UTC, ZONE_SAMPLE, to_utc, zone_with
from fastbag.kernels.layout import Array

ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
CLOCK = "clock"  # The one way to read a duration.

# Nanoseconds since 1970 under each order, and the offset from UTC in seconds, if one is given.
Instant = tuple[Sequence[int | None], int | None]
_NO_INSTANT: Instant = [None] * len(ORDERS), None

_SECOND = 10**9
_EPOCH = datetime.datetime(1970, 1, 1)
_LONGEST = 80  # Characters. It spares long text the patterns.
_CACHED = 1 << 17  # Enough for every second of a day.

# By the shape of a date's parts, where Y is four digits, n one or two, and b a month's name.
_UNORDERED = {
    "Ynn": "%Y %m %d",
    "Yn": "%Y %m",
    "nY": "%m %Y",
    "nbY": "%d %b %Y",
    "bnY": "%b %d %Y",
    "Ybn": "%Y %b %d",
    "nbn": "%d %b %y",
    "bnn": "%b %d %y",
    "bY": "%b %Y",
    "Yb": "%Y %b",
    "bn": "%b %y",
}
_FORMATS: dict[str, Sequence[str | None]] = {
    **{shape: [pattern] * len(ORDERS) for shape, pattern in _UNORDERED.items()},
    "nnY": ["%d %m %Y", "%m %d %Y", None],
    "nnn": ["%d %m %y", "%m %d %y", "%y %m %d"],
}
_MONTH = r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTH += r"|sep(?:tember|t)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
_MONTHS = {name: number for number, name in enumerate(re.findall(r"(?:^|\|)([a-z]{3})", _MONTH), 1)}
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun"
_WHOLE_FORMS = {"%c": "%a %b %d %H:%M:%S %Y", "%x": "%m/%d/%y", "%X": "%H:%M:%S"}
_PARTS = re.compile(rf"([0-9]{{4}})|([0-9]{{1,2}})(?![0-9])|({_MONTH})")
_BETWEEN_PARTS = re.compile(r"[-/., :年月日]*")
_FILLERS = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=[0-9])(?:st|nd|rd|th|t ?$|m(?=[0-9]))| (?:of|at) "
)
# Two numbers are a date only in the spellings that programs give a month.
_NO_DATE = re.compile(r"[0-9]+[ ,:][0-9]+|[0-9]{4}[-/][0-9]|[a-z]+ ?[0-9]{1,2}|[0-9]+( [0-9]+)+")
_QUARTER = re.compile(r"([0-9]{4})[- ]?q([1-4])|q([1-4])[- /]?([0-9]{4})")

# Hours east of UTC: those of RFC 2822, and others that have only one meaning.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_TIME_OF_DAY = re.compile(
    r"(?<![0-9])(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?"
    r"|(?<=[0-9] )[0-9]{1,2}(?:\.[0-9]{2}){2}$)"
    r"(?![:0-9])(?:[.,](?P<fraction>[0-9]+))? ?(?:(?P<half>[ap])\.?m\.?)?"
    rf" ?(?:(?P<zone>{'|'.join(_ZONES)})\b)? ?(?P<offset>[+-][0-9]{{2}}(?::?[0-9]{{2}})?)?"
    r"(?: ?\[.*\]| \(.*\)| utc)?"
)
_DURATION = re.compile(
    r"(?:(?P<days>-?[0-9]+) days?,? ?\+?)?(?:(?P<sign>-?)(?P<hours>[0-9]+)"
    r"(?:(?P<rest>(?::[0-5][0-9]){1,2}|(?:\.[0-5][0-9]){2}))(?:[.,](?P<fraction>[0-9]+))?)?"
)
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?", re.ASCII)


def read_instants(values: list[Any], pattern: str = "", zone: str = "") -> dict[str, Array]:
    """Return tidy values in UTC under each order, with NaT for those that it makes no date of.

    A value that fits the `strptime` pattern is read by that, and one with no offset in the zone.
    """
    with suppress(TypeError, ValueError):
        if not pattern and all(map(_PLAIN_ISO.fullmatch, values)):
            times = np.array(values, "M8[us]")
            return dict.fromkeys(ORDERS, to_utc(times, zone) if zone else times)
    found = [read_instant(value, pattern) for value in values]
    table = _as_array([time for times, _ in found for time in times], "M").reshape(-1, len(ORDERS))
    if zone:
        is_local = np.array([offset is None for _, offset in found], bool)
        table[is_local] = to_utc(table[is_local], zone)
    return dict(zip(ORDERS, table.T, strict=True))


def zone_shown(values: list[Any], pattern: str = "") -> str:
    """Return the zone that has the offsets of tidy values, if most have one, or "" for UTC."""
    some = [read_instant(value, pattern) for value in values[:: len(values) // ZONE_SAMPLE + 1]]
    aware = [(times, offset) for times, offset in some if offset is not None and any(times)]
    if 2 * len(aware) <= len(some):
        return ""
    for order in range(len(ORDERS)):
        offsets = [(time // _SECOND, offset) for times, offset in aware if (time := times[order])]
        if len(offsets) == len(aware) and (zone := zone_with(offsets)) != UTC:
            return zone
    return ""


def read_durations(values: list[Any]) -> dict[str, Array]:
    return {CLOCK: _as_array([*map(read_duration, values)], "m")}


def order_of(pattern: str) -> str:
    """Return the order that a `strptime` pattern gives to three numbers, or ""."""
    letters = "".join(re.findall("%([dmyY])", pattern)).lower()
    if letters == YEAR_FIRST and "%Y" in pattern:  # Such dates can be read only one way.
        return ""
    return letters if letters in ORDERS else ""


def read_instant(value: Any, pattern: str = "") -> Instant:
    if not isinstance(value, str):
        offset = value.utcoffset() if is_aware(value) else None
        times = [_nanoseconds(as_numpy_time(value), np.datetime64)] * len(ORDERS)
        return times, None if offset is None else int(offset.total_seconds())
    if pattern and (given := _by_pattern(value, pattern)) is not None:
        return [_since_1970(given)] * len(ORDERS), read_instant(given)[1] if given.tzinfo else None
    if len(value) > _LONGEST or value.isdigit():
        return _NO_INSTANT
    text = " ".join(value.lower().split())
    time, east = cast(int | None, 0), None
    if found := _TIME_OF_DAY.search(text):
        text = f"{text[: found.start()]} {text[found.end() :]}"
        time, east = _time_of_day(found), _offset(found)
    days = _read_date(text.strip())
    if time is not None and days != (None,) * len(ORDERS):
        return [None if day is None else day + time for day in days], east
    with suppress(ValueError, OverflowError):  # Weeks, and the forms without separators.
        return read_instant(datetime.datetime.fromisoformat(value))
    return _NO_INSTANT


def read_duration(value: Any) -> int | None:
    """Return a time of day or a duration in nanoseconds."""
    if not isinstance(value, str):
        return _nanoseconds(as_numpy_time(value), np.timedelta64)
    text = " ".join(value[:_LONGEST].lower().split())
    if (found := _DURATION.fullmatch(text)) and text:
        clock = [found["hours"] or 0, *re.findall("[0-9]+", found["rest"] or ""), 0, 0]
        seconds = 3600 * int(clock[0]) + 60 * int(clock[1]) + int(clock[2])
        within = (seconds * _SECOND + _fraction(found)) * (-1 if found["sign"] else 1)
        return int(found["days"] or 0) * 86_400 * _SECOND + within
    found = _TIME_OF_DAY.fullmatch(text)
    return _time_of_day(found) if found else None


@functools.lru_cache(_CACHED)
def _read_date(text: str) -> tuple[int | None, ...]:
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}"
    bare = _FILLERS.sub(" ", text)
    if _NO_DATE.fullmatch(text) or not _BETWEEN_PARTS.fullmatch(_PARTS.sub("", bare)):
        return (None,) * len(ORDERS)
    parts = _PARTS.findall(bare)
    shape = "".join("Y" if year else "n" if number else "b" for year, number, _ in parts)
    spaced = " ".join(year or number or month[:3] for year, number, month in parts)
    if re.search("[0-9]{5}", text):
        shape = ""
    formats = _FORMATS.get(shape, [None] * len(ORDERS))
    read = {form: _since_1970(_parse(spaced, form)) for form in set(formats) if form}
    return tuple(read.get(form or "") for form in formats)


def _time_of_day(found: re.Match[str]) -> int | None:
    seconds = _read_clock(found["clock"], found["half"])
    if seconds is None:
        return None
    return (seconds - (_offset(found) or 0)) * _SECOND + _fraction(found)


def _offset(found: re.Match[str]) -> int | None:
    if offset := found["offset"]:
        minutes = int(offset[-2:]) if len(offset) > len("+00") else 0
        return (3600 * int(offset[1:3]) + 60 * minutes) * (-1 if offset[0] == "-" else 1)
    return 3600 * _ZONES[found["zone"]] if found["zone"] else None


@functools.lru_cache(_CACHED)
def _read_clock(clock: str, half: str | None) -> int | None:
    text = ":".join([*re.split("[:.]", clock), "00"][:3]) + (f" {half}m" if half else "")
    time = _parse(text, "%I:%M:%S %p" if half else "%H:%M:%S")
    return None if time is None else 3600 * time.hour + 60 * time.minute + time.second


def _fraction(found: re.Match[str]) -> int:
    return int((found["fraction"] or "")[:9].ljust(9, "0"))


def _parse(text: str, pattern: str) -> datetime.datetime | None:
    """Call `strptime` with English words read here, since it would read them by the locale."""
    pattern = re.sub("%[cxX]", lambda found: _WHOLE_FORMS[found[0]], pattern)
    is_afternoon = False
    if "%b" in pattern or "%B" in pattern:
        text = re.sub(_MONTH, lambda found: f"<{_MONTHS[found[0][:3].lower()]}>", text, flags=re.I)
    if "%a" in pattern or "%A" in pattern:
        text = re.sub(_WEEKDAY, "<>", text, flags=re.I)
    if "%p" in pattern:
        is_afternoon = "%I" in pattern and "pm" in text.lower()
        text = re.sub("[ap]m", "<>", text, flags=re.I)
    with suppress(ValueError, OverflowError):
        time = datetime.datetime.strptime(
            text, re.sub("%[aAp]", "<>", re.sub("%[bB]", "<%m>", pattern))
        )
        return time.replace(hour=time.hour + 12 * is_afternoon)
    return None


def _since_1970(time: datetime.datetime | None) -> int | None:
    if time is None:
        return None
    since = time - _EPOCH.replace(tzinfo=datetime.UTC if time.tzinfo else None)
    return since // datetime.timedelta(microseconds=1) * 1000


def _by_pattern(text: str, pattern: str) -> datetime.datetime | None:
    if text.isdigit():  # strptime would read 1122024 in several ways, and programs drop a first 0.
        width = len(_EPOCH.strftime(pattern))
        return _parse(text.zfill(width), pattern) if 0 <= width - len(text) <= 1 else None
    return _parse(text, pattern)


def _nanoseconds(time: Any, wanted: type) -> int | None:
    if not isinstance(time, wanted):
        return None
    seconds, nanoseconds = split_seconds(np.array([time]))
    return int(seconds[0]) * _SECOND + int(nanoseconds[0])


def _as_array(times: Sequence[int | None], kind: str) -> Array:
    """Use nanoseconds only where they are needed, since they reach only three centuries."""
    fine = any(time % 1000 for time in times if time) and all(abs(t or 0) < 2**63 for t in times)
    unit, per_unit = ("ns", 1) if fine else ("us", 1000)
    counts = [None if t is None or abs(t) >= 2**63 * per_unit else t // per_unit for t in times]
    return np.array(counts, f"{kind}8[{unit}]")


def split_seconds(times: Array) -> tuple[Array, Array]:
    """Return whole seconds and the nanoseconds beyond them, so that the unit does not matter."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64), (times - seconds).astype("m8[ns]").astype(np.int64)
