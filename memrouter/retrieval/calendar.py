"""Stretches of days, and the ones that a text names outright ("3 May", "June 2023")."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Literal, NamedTuple

from dateutil.relativedelta import relativedelta

# Spelt out, since the standard library's names follow the machine's locale.
MONTHS = [
    *["January", "February", "March", "April", "May", "June"],
    *["July", "August", "September", "October", "November", "December"],
]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

Tense = Literal["past", "future", "unknown"]


class Span(NamedTuple):
    """The days meant, and how to say them at the precision that was used."""

    first: date
    last: date
    label: str

    def days_from(self, day: date) -> int:
        return max((self.first - day).days, (day - self.last).days, 0)


class Mention(NamedTuple):
    start: int
    end: int
    span: Span


def day_span(day: date) -> Span:
    return Span(day, day, f"{day.day} {MONTHS[day.month - 1]} {day.year}")


def month_span(day: date) -> Span:
    last = day + relativedelta(day=31)
    return Span(day.replace(day=1), last, f"{MONTHS[day.month - 1]} {day.year}")


def year_span(year: int) -> Span:
    return Span(date(year, 1, 1), date(year, 12, 31), str(year))


def choose(spans: list[Span], today: date, tense: Tense) -> Span:
    """The nearest of several readings, on the side of today that the tense allows."""
    allowed = [
        span
        for span in spans
        if not (tense == "past" and span.first > today)
        and not (tense == "future" and span.last < today)
    ]
    return min(allowed or spans, key=lambda span: span.days_from(today))


_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + "|sept"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_LEAD = r"(?:in|since|until|till|by|during|from|of|for|last|next|this|early|late|mid)"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b{_YEAR}-(?P<number>[01]\d)-(?P<day>[0-3]\d)\b",
        rf"\b{_DAY}\s+(?:of\s+)?(?P<month>{_MONTH})\b(?:\.?,?\s*{_YEAR}\b)?",
        rf"\b(?P<month>{_MONTH})\.?\s+(?:the\s+)?{_DAY}\b(?!:)(?:,?\s*{_YEAR}\b)?",
        rf"\b(?P<month>{_MONTH})\.?,?\s+(?:of\s+)?{_YEAR}\b",
        # Alone, "may" and "march" are verbs and "Jan" is a name.
        rf"\b(?P<lead>{_LEAD})[\s-]+(?P<month>{'|'.join(MONTHS)})\b(?!['’])",
        rf"\b(?:in|since|until|by|during|from|of|around)\s+{_YEAR}\b",
    )
]


def _readings(fields: dict[str, str | None], today: date) -> Iterator[Span]:
    name, number, day, year = map(fields.get, ("month", "number", "day", "year"))
    month = [each[:3] for each in MONTHS].index(name[:3].title()) + 1 if name else int(number or 0)
    for candidate in [int(year)] if year else range(today.year - 1, today.year + 2):
        try:
            if day:
                yield day_span(date(candidate, month, int(day)))
            else:
                yield month_span(date(candidate, month, 1)) if month else year_span(candidate)
        except ValueError:
            continue  # No such day.


def named_dates(text: str, today: date, tense: Tense) -> list[Mention]:
    mentions: list[Mention] = []
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            if any(match.start() < m.end and m.start < match.end() for m in mentions):
                continue
            if spans := list(_readings(match.groupdict(), today)):
                lead = (match.groupdict().get("lead") or "").lower()
                if lead in ("last", "next"):  # Never the present month.
                    spans = [span for span in spans if span.days_from(today)]
                sides: dict[str, Tense] = {"last": "past", "since": "past", "next": "future"}
                mentions.append(
                    Mention(*match.span(), choose(spans, today, sides.get(lead, tense)))
                )
    return mentions


def days_around(day: date, before: int, after: int, label: str) -> Span:
    return Span(day - timedelta(before), day + timedelta(after), label)
