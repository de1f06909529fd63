"""Parse text as timestamps, once for each order of day, month and year, or as durations.

A timestamp is split into a time of day and a date. The date is reduced to its numbers and its month
name, and the shape of those parts selects a `strptime` pattern for each order. Names are always
English, whatever the locale. Single values are Python integers of nanoseconds, or None if they do
not parse.
"""

import datetime
import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.columns.cells import as_numpy_time, is_aware
from fastbag.data.columns.zones import DAY, UTC, ZONE_SAMPLE_SIZE, to_utc, utc_offset, zone_with
from fastbag.kernels.layout import Array

DATE_ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
_UNPARSED = (None,) * len(DATE_ORDERS)

_SECOND = 10**9
_EPOCH = datetime.datetime(1970, 1, 1)
_MAX_LENGTH = 80  # Longer text is not worth matching against the patterns.
_CACHE_SIZE = 1 << 17  # Enough for every second of a day.

_DAY_PATTERNS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_MONTH_PATTERNS = ["%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y"]
_TO_SHAPE = str.maketrans("dmy", "nnn", "% ")
# The keys are the shapes of dates: Y is four digits, n is one or two, and b is a month's name. Only
# the last two shapes depend on the date order.
_PATTERNS_BY_ORDER: dict[str, Sequence[str | None]] = {
    **{p.translate(_TO_SHAPE): [p] * len(DATE_ORDERS) for p in _DAY_PATTERNS + _MONTH_PATTERNS},
    "nnY": ["%d %m %Y", "%m %d %Y", None],
    "nnn": ["%d %m %y", "%m %d %y", "%y %m %d"],
}
_MONTH = r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTH += r"|sep(?:tember|t)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
_MONTHS = {name: number for number, name in enumerate(re.findall(r"(?:^|\|)([a-z]{3})", _MONTH), 1)}
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun"
_C_LOCALE_PATTERNS = {"%c": "%a %b %d %H:%M:%S %Y", "%x": "%m/%d/%y", "%X": "%H:%M:%S"}
_DATE_PART = re.compile(rf"([0-9]{{4}})|([0-9]{{1,2}})(?![0-9])|({_MONTH})")
_SEPARATORS = re.compile(r"[-/., :年月日]*")
_FILLERS = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=[0-9])(?:st|nd|rd|th|t ?$|m(?=[0-9]))| (?:of|at) "
)
_NO_DATE = re.compile(r"[0-9]+[ ,:][0-9]+|[0-9]{4}[-/][0-9]|[a-z]+ ?[0-9]{1,2}|[0-9]+( [0-9]+)+")
_QUARTER = re.compile(r"([0-9]{4})[- ]?q([1-4])|q([1-4])[- /]?([0-9]{4})")

# Hours east of UTC, for the abbreviations of RFC 2822 and others that have only one meaning.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_TIME_OF_DAY = re.compile(
    r"(?<![0-9])(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?"  # 18:30 or 18:30:00,
    r"|(?<=[0-9] )[0-9]{1,2}(?:\.[0-9]{2}){2}$)"  # or 18.30.00 after a date.
    r"(?![:0-9])(?:[.,](?P<fraction>[0-9]+))? ?(?:(?P<am_pm>[ap])\.?m\.?)?"
    rf" ?(?:(?P<zone>{'|'.join(_ZONES)})\b)? ?(?P<offset>[+-][0-9]{{2}}(?::?[0-9]{{2}})?)?"
    r"(?: ?\[.*\]| \(.*\)| utc)?"  # A final zone name, such as [Europe/Paris], is ignored.
)
_DURATION = re.compile(
    r"(?:(?P<days>-?[0-9]+) days?,? ?\+?)?(?:(?P<sign>-?)(?P<hours>[0-9]+)"
    r"(?:(?P<rest>(?::[0-5][0-9]){1,2}|(?:\.[0-5][0-9]){2}))(?:[.,](?P<fraction>[0-9]+))?)?"
)
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?", re.ASCII)


def parse_timestamps(values: list[Any], pattern: str = "", zone: str = "") -> dict[str, Array]:
    """Parse normalised values in each date order, giving UTC times, or NaT where an order fails.

    A value that matches the `strptime` pattern is parsed by it. A value without an offset from UTC
    is taken as local time in `zone`.
    """
    with suppress(TypeError, ValueError):  # NumPy parses a column of ISO 8601 far faster.
        if not pattern and all(map(_PLAIN_ISO.fullmatch, values)):
            times = np.array(values, "M8[us]")
            return dict.fromkeys(DATE_ORDERS, to_utc(times, zone) if zone else times)
    parsed = [parse_timestamp(value, pattern) for value in values]
    nanoseconds = [time for times, _ in parsed for time in times]
    table = _time_array(nanoseconds, "M").reshape(-1, len(DATE_ORDERS))
    if zone:
        is_local = np.array([offset is None for _, offset in parsed], bool)
        table[is_local] = to_utc(table[is_local], zone)
    return dict(zip(DATE_ORDERS, table.T, strict=True))


def infer_zone(values: list[Any], pattern: str = "") -> str:
    """Return a time zone that has the UTC offsets in a sample of normalised values.

    The result is "", meaning UTC, unless most values have an offset and some zone fits them all.
    """
    sample = [parse_timestamp(v, pattern) for v in values[:: len(values) // ZONE_SAMPLE_SIZE + 1]]
    aware = [(times, offset) for times, offset in sample if offset is not None and any(times)]
    if 2 * len(aware) <= len(sample):
        return ""
    for order in range(len(DATE_ORDERS)):
        offsets = [(time // _SECOND, offset) for times, offset in aware if (time := times[order])]
        if len(offsets) == len(aware) and (zone := zone_with(offsets)) != UTC:
            return zone
    return ""


def parse_durations(values: list[Any], pattern: str = "", zone: str = "") -> dict[str, Array]:
    """Parse normalised values as durations, which have only one format, giving NaT on failure.

    `pattern` and `zone` are not used. They give it the signature of `parse_timestamps`.
    """
    return {"clock": _time_array(list(map(parse_duration, values)), "m")}


def date_order_of(pattern: str) -> str:
    """Return the date order of a `strptime` pattern, or "" if it implies none.

    `%Y-%m-%d` implies none, since dates that begin with four digits are not ambiguous.
    """
    order = "".join(re.findall("%([dmyY])", pattern)).lower()
    is_unambiguous = order == YEAR_FIRST and "%Y" in pattern
    return order if order in DATE_ORDERS and not is_unambiguous else ""


def parse_timestamp(value: Any, pattern: str = "") -> tuple[Sequence[int | None], int | None]:
    """Parse text or a time object as a timestamp.

    Return the nanoseconds since 1970 in each of `DATE_ORDERS`, and the value's offset from UTC in
    seconds, or None if it has none. The offset has already been subtracted.
    """
    if not isinstance(value, str):
        times = [_nanoseconds(value, np.datetime64)] * len(DATE_ORDERS)
        return times, utc_offset(value) if is_aware(value) else None
    if pattern and (matched := _parse_by_pattern(value, pattern)) is not None:
        return [_since_epoch(matched)] * len(DATE_ORDERS), utc_offset(matched)
    if len(value) > _MAX_LENGTH or value.isdigit():
        return _UNPARSED, None
    text = " ".join(value.lower().split())
    if match := _TIME_OF_DAY.search(text):
        text = f"{text[: match.start()]} {text[match.end() :]}"
    dates = _parse_date(text.strip())
    time = _time_of_day(match) if match else 0
    if time is not None and dates != _UNPARSED:
        times = [None if date is None else date + time for date in dates]
        return times, _offset_of(match) if match else None
    with suppress(ValueError, OverflowError):  # ISO weeks, and ISO forms without separators.
        return parse_timestamp(datetime.datetime.fromisoformat(value))
    return _UNPARSED, None


def parse_duration(value: Any) -> int | None:
    """Return the nanoseconds of a duration (`2 days 01:00:00`) or a time of day (`6:30 PM`)."""
    if not isinstance(value, str):
        return _nanoseconds(value, np.timedelta64)
    text = " ".join(value[:_MAX_LENGTH].lower().split())
    if text and (match := _DURATION.fullmatch(text)):
        parts = [match["hours"] or 0, *re.findall("[0-9]+", match["rest"] or ""), 0, 0]
        seconds = 3600 * int(parts[0]) + 60 * int(parts[1]) + int(parts[2])
        clock = (seconds * _SECOND + _fraction_of(match)) * (-1 if match["sign"] else 1)
        return int(match["days"] or 0) * DAY * _SECOND + clock
    match = _TIME_OF_DAY.fullmatch(text)
    return _time_of_day(match) if match else None


@functools.lru_cache(_CACHE_SIZE)
def _parse_date(text: str) -> tuple[int | None, ...]:
    """Return the midnight of a lower-case date in each date order.

    A month or a quarter (`2020q1`) stands for its first day. Fillers are skipped: a weekday, the
    `st of` in `1st of may 2020`, the `t` before an ISO time, and the `m` in `2020m1`. `_NO_DATE`
    rejects text that has the shape of a date but is more likely something else, such as `12,2020`,
    `2020-1`, `may 20` and `1 2 3`.
    """
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}"
    bare = _FILLERS.sub(" ", text)
    has_only_date_parts = _SEPARATORS.fullmatch(_DATE_PART.sub("", bare))
    if not has_only_date_parts or _NO_DATE.fullmatch(text) or re.search("[0-9]{5}", text):
        return _UNPARSED
    parts = _DATE_PART.findall(bare)
    shape = "".join("Y" if year else "n" if number else "b" for year, number, _ in parts)
    spaced = " ".join(year or number or month[:3] for year, number, month in parts)
    patterns = _PATTERNS_BY_ORDER.get(shape, _UNPARSED)
    dates = {p: _since_epoch(date) for p in set(patterns) if p and (date := _strptime(spaced, p))}
    return tuple(dates.get(pattern or "") for pattern in patterns)


def _time_of_day(match: re.Match[str]) -> int | None:
    """Return the nanoseconds since midnight of a `_TIME_OF_DAY`, less any offset from UTC."""
    seconds = _parse_clock(match["clock"], match["am_pm"])
    if seconds is None:
        return None
    return (seconds - (_offset_of(match) or 0)) * _SECOND + _fraction_of(match)


def _offset_of(match: re.Match[str]) -> int | None:
    """Return the seconds east of UTC that a `_TIME_OF_DAY` states, if it does."""
    if offset := match["offset"]:
        minutes = int(offset[-2:]) if len(offset) > len("+00") else 0
        return (3600 * int(offset[1:3]) + 60 * minutes) * (-1 if offset[0] == "-" else 1)
    return 3600 * _ZONES[match["zone"]] if match["zone"] else None


@functools.lru_cache(_CACHE_SIZE)
def _parse_clock(clock: str, am_pm: str | None) -> int | None:
    """Return the seconds since midnight. `am_pm` is "a", "p", or None for a 24-hour clock."""
    text = ":".join([*re.split("[:.]", clock), "00"][:3])
    time = _strptime(f"{text} {am_pm}m", "%I:%M:%S %p") if am_pm else _strptime(text, "%H:%M:%S")
    return None if time is None else 3600 * time.hour + 60 * time.minute + time.second


def _fraction_of(match: re.Match[str]) -> int:
    """Return the matched fraction of a second, in nanoseconds."""
    return int((match["fraction"] or "")[:9].ljust(9, "0"))


def _strptime(text: str, pattern: str) -> datetime.datetime | None:
    """Call `strptime` independently of the locale, and return None if it fails.

    English words are replaced by placeholders, in both the text and the pattern: `Jan` becomes
    `<1>`, and a weekday, `AM` or `PM` becomes `<>`.
    """
    pattern = re.sub("%[cxX]", lambda match: _C_LOCALE_PATTERNS[match[0]], pattern)
    if "%b" in pattern or "%B" in pattern:
        text = re.sub(_MONTH, lambda match: f"<{_MONTHS[match[0][:3].lower()]}>", text, flags=re.I)
    if "%a" in pattern or "%A" in pattern:
        text = re.sub(_WEEKDAY, "<>", text, flags=re.I)
    is_pm = "%p" in pattern and "%I" in pattern and "pm" in text.lower()
    if "%p" in pattern:
        text = re.sub("[ap]m", "<>", text, flags=re.I)
    pattern = re.sub("%[aAp]", "<>", re.sub("%[bB]", "<%m>", pattern))
    with suppress(ValueError, OverflowError):
        time = datetime.datetime.strptime(text, pattern)
        return time.replace(hour=time.hour + 12) if is_pm else time
    return None


def _since_epoch(time: datetime.datetime) -> int:
    """Return the nanoseconds since 1970. A time without a zone is taken as UTC."""
    elapsed = time - _EPOCH.replace(tzinfo=datetime.UTC if time.tzinfo else None)
    return elapsed // datetime.timedelta(microseconds=1) * 1000


def _parse_by_pattern(text: str, pattern: str) -> datetime.datetime | None:
    """Parse text by the user's pattern.

    Text of digits alone must have the pattern's full width, since `strptime` could split `1122024`
    in several ways. It may lack one digit, because programs drop the leading zero of a number.
    """
    if text.isdigit():
        width = len(_EPOCH.strftime(pattern))
        return _strptime(text.zfill(width), pattern) if 0 <= width - len(text) <= 1 else None
    return _strptime(text, pattern)


def _nanoseconds(value: Any, expected_type: type) -> int | None:
    """Return a time object in nanoseconds, or None if it is not of the expected NumPy type."""
    if not isinstance(time := as_numpy_time(value), expected_type):
        return None
    seconds, nanoseconds = split_seconds(np.array([time]))
    return int(seconds[0]) * _SECOND + int(nanoseconds[0])


def _time_array(times: Sequence[int | None], dtype_kind: str) -> Array:
    """Return nanoseconds as datetime64 ("M") or timedelta64 ("m"), with NaT for None or overflow.

    The unit is microseconds unless nanoseconds are needed and fit: they span only 292 years on
    either side of zero.
    """
    use_ns = any(t % 1000 for t in times if t) and all(abs(t or 0) < 2**63 for t in times)
    unit, per_unit = ("ns", 1) if use_ns else ("us", 1000)
    ticks = [None if t is None or abs(t) >= 2**63 * per_unit else t // per_unit for t in times]
    return np.array(ticks, f"{dtype_kind}8[{unit}]")


def split_seconds(times: Array) -> tuple[Array, Array]:
    """Split times of any unit into whole seconds and the remaining nanoseconds, both as int64."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64), (times - seconds).astype("m8[ns]").astype(np.int64)
