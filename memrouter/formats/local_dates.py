"""Dates as phones and spreadsheets write them, where 01/02/24 can be three different days."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from functools import lru_cache

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import DateOrder

DAY = r"(?P<day>\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4})\.?"
_PERIOD = r"[^\W\d](?:[^\W\d]|[.\s]){0,14}?"
CLOCK = (
    rf"(?:(?P<before>{_PERIOD})\s?)?(?P<hour>\d{{1,2}})[:.](?P<minute>\d\d)"
    rf"(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?(?:\s?(?P<after>{_PERIOD}))?"
)

# Words for a part of the day, with the first hour that each can mean.
_PERIODS = {
    word: hour
    for hour, words in {
        0: "am vorm morgens öö sa ص 上午 凌晨 清晨 早上 오전 午前 damanhã damadrugada",
        12: "pm nachm abends ös ch م 下午 傍晚 晚上 오후 午後 datarde danoite",
        11: "mittags 中午",
        22: "nachts",
    }.items()
    for word in words.split()
}
# Words that only introduce the time.
_FILLERS = {"", "à", "às", "at", "h", "kl", "klo", "t", "uhr", "um"}


@lru_cache(4096)
def _day(written: str, order: DateOrder) -> date | None:
    numbers = re.findall(r"\d+", written)
    parts = dict(zip("ymd" if len(numbers[0]) == 4 else order, numbers, strict=True))
    if len(parts["y"]) not in (2, 4):
        return None
    year = int(parts["y"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    try:
        return date(year, int(parts["m"]), int(parts["d"]))
    except ValueError:
        return None


def settle_order(name: str, days: Iterable[tuple[int, str]]) -> DateOrder:
    """The one order that fits all the dates of a file, each given with its line."""
    lines: dict[str, int] = {}
    for line, written in days:
        lines.setdefault(written, line)

    def unclear(written: str, problem: str) -> SetupError:
        return SetupError(
            f"{name}:{lines[written]}: the date {written} {problem}; "
            "set --date-order to dmy, mdy or ymd"
        )

    day_first = [each for each in lines if _day(each, "dmy") and not _day(each, "mdy")]
    month_first = [each for each in lines if _day(each, "mdy") and not _day(each, "dmy")]
    if day_first and month_first:
        raise unclear(day_first[0], f"has its day first, unlike line {lines[month_first[0]]}")
    if not day_first and not month_first:
        for each in lines:
            if _day(each, "dmy") != _day(each, "mdy"):
                raise unclear(each, "is ambiguous")
    order: DateOrder = "mdy" if month_first else "dmy"

    # 24/05/13 and 24/05/14 are likelier to be neighbours than a year apart.
    chosen = [day for each in lines if (day := _day(each, order))]
    rival = [day for each in lines if (day := _day(each, "ymd"))]
    if chosen and len(rival) == len(lines) and max(rival) - min(rival) < max(chosen) - min(chosen):
        raise unclear(next(iter(lines)), "may start with its year")
    return order


def local_time(stamp: re.Match[str], order: DateOrder) -> datetime:
    """From a match of `DAY` and `CLOCK`. It has no zone."""
    day, hour = _day(stamp["day"], order), int(stamp["hour"] or 0)
    for period in filter(None, stamp.group("before", "after")):
        word = "".join(period.replace(".", "").casefold().split())
        if word in _PERIODS:
            first = _PERIODS[word]
            hour = hour if hour > 12 else (first + (hour - first) % 12) % 24
        elif word not in _FILLERS:
            raise BadRecord("timestamp: an unknown word stands by the time; use a 24-hour clock")
    minute, second = int(stamp["minute"] or 0), int(stamp["second"] or 0)
    if day is None or hour > 23 or minute > 59 or second > 59:
        raise BadRecord(f"timestamp: no such date or time, read in the order {order}")
    return datetime(day.year, day.month, day.day, hour, minute, second)  # noqa: DTZ001
