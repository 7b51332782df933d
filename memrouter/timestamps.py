"""How the wire format writes time, and how the store compares it."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX = re.compile(r"\d{9,}(\.\d+)?")
_DAY_ONLY = re.compile(r"\d{4}-?\d\d-?\d\d")
# As seconds this is the year 5138 and as milliseconds 1973, so the two cannot be confused.
_MILLISECONDS_FROM = 1e11


def parse_timestamp(value: object, zone: tzinfo, *, end_of_day: bool = False) -> datetime:
    """ISO 8601, or Unix seconds or milliseconds; in `zone` unless it has an offset."""
    try:
        moment = _parse(value, zone, end_of_day)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            "must be ISO 8601 (2024-05-08T21:30:00-07:00), or Unix seconds or milliseconds"
        ) from None
    if not 1900 <= moment.year <= 2200:
        raise ValueError("must lie between the years 1900 and 2200")
    offset = moment.utcoffset() if moment.tzinfo else zone.utcoffset(moment)
    return moment.replace(tzinfo=timezone(offset or timedelta()))


def _parse(value: object, zone: tzinfo, end_of_day: bool) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, str):
        text = value.strip()
        if not _UNIX.fullmatch(text):
            whole_day = end_of_day and _DAY_ONLY.fullmatch(text)
            return datetime.fromisoformat(f"{text}T23:59:59.999999" if whole_day else text.upper())
        value = float(text)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError
    return datetime.fromtimestamp(value / 1000 if value >= _MILLISECONDS_FROM else value, zone)


def micros(moment: datetime) -> int:
    """Microseconds since 1970: exact in the doubles that Qdrant's ranges use."""
    return (moment - _EPOCH) // timedelta.resolution
