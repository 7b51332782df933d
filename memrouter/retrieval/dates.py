"""Resolves "yesterday" or "last week" against the day on which it was said.

Date parsers return an instant. An answer needs the stretch that was meant and the
precision that was used, so the phrases are matched here and dateutil does the arithmetic.
"""

import re
from collections.abc import Callable
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from memrouter.retrieval.calendar import (
    WEEKDAYS,
    Mention,
    Span,
    Tense,
    choose,
    day_span,
    days_around,
    month_span,
    named_dates,
    year_span,
)
from memrouter.retrieval.foreign_dates import foreign_distances

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_COUNT = rf"(?P<count>\d{{1,2}}|an?|{'|'.join(_NUMBERS)}|(?:a )?(?:few|couple(?: of)?)|several)"
_UNIT = r"(?P<unit>day|weekend|week|month|year)"
_WEEKDAY = r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|weds?|thurs?|fri)"
_SEASONS = {"spring": 3, "summer": 6, "fall": 9, "autumn": 9, "winter": 12}
_DAY_WORDS = {
    "the day before yesterday": -2,
    "the day after tomorrow": 2,
    **dict.fromkeys(["yesterday", "last night"], -1),
    **dict.fromkeys(["tomorrow", "tmrw"], 1),
    **dict.fromkeys(["today", "tonight", "this morning", "this afternoon", "this evening"], 0),
}
_FUTURE = re.compile(
    r"['’]ll\b|\b(will|gonna|going to|plan\w*|due|until|by|can['’]?t wait)\b", re.I
)
_PAST = re.compile(
    r"\b(was|were|had|did|went|got|took|made|came|saw|met|won|lost|ran|bought|sold|sent|gave|left"
    r"|found|told|said|broke|fell|wrote|ate|paid|flew|drove|began|spent|\w{2,}[^e\W]ed)\b",
    re.I,
)
_PERFECT = re.compile(r"['’]ve\b|\b(have|has|been)\b", re.I)
_DURATION = re.compile(
    rf"\bfor (?:about |around |almost |over |nearly )?{_COUNT} {_UNIT}s?\b", re.I | re.A
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\S|\s\d))+")


def tense_of(sentence: str) -> Tense:
    if _FUTURE.search(sentence):
        return "future"
    return "past" if _PAST.search(sentence) else "unknown"


def _shifted(today: date, count: int, unit: str, said: str) -> Span:
    """`count` units from today; `said` words a distance that the calendar has no name for."""
    if unit == "year":
        return year_span(today.year + count)
    if unit == "month":
        return month_span(today + relativedelta(months=count))
    if unit == "day" and not re.search("few|couple|several", said):
        return day_span(today + timedelta(count))
    side = "of" if count == 0 else "before" if count < 0 else "after"
    label = f"{said} {side} {day_span(today).label}"
    if unit == "day":
        return days_around(today + timedelta(count), 2, 2, label)
    monday = today + timedelta(7 * count - today.weekday())
    return Span(monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6), label)


def _counted(match: re.Match[str], today: date, sign: int) -> Span:
    word, unit = match["count"].lower(), match["unit"].lower()
    exact = {"a": 1, "an": 1} | {name: number for number, name in enumerate(_NUMBERS)}
    count = int(word) if word.isdigit() else exact.get(word, 2 if "couple" in word else 3)
    said = f"{word} {unit}{'' if count == 1 else 's'}"
    span = _shifted(today, sign * count, unit, said)
    if unit in ("month", "year") and not word.isdigit() and word not in exact:
        now = _shifted(today, 0, unit, said).label
        return span._replace(label=f"{said} {'before' if sign < 0 else 'after'} {now}")
    return span


def _direction(word: str | None) -> int:
    word = (word or "").lower()
    return (
        -1 if "last" in word or "past" in word else 1 if "next" in word or "coming" in word else 0
    )


def _unit(match: re.Match[str], today: date, tense: Tense) -> Span:
    unit, count = match["unit"].lower(), _direction(match["which"])
    if unit == "weekend" and not count and tense == "past" and today.weekday() < 5:
        count = -1
    return _shifted(today, count, unit, f"the {unit}")


def _weekday(match: re.Match[str], today: date, tense: Tense) -> Span:
    number = [name[:3] for name in WEEKDAYS].index(match["weekday"][:3].title())
    direction = _direction(match["which"])
    back, ahead = (today.weekday() - number) % 7, (number - today.weekday()) % 7
    if not direction:
        return day_span(today + timedelta(-back if tense == "past" else ahead))
    # People disagree on which Friday "last Friday" is, so the answer keeps their words.
    day = today + timedelta(-(back or 7) if direction < 0 else ahead or 7)
    side = "before" if direction < 0 else "after"
    return Span(day, day, f"the {WEEKDAYS[number]} {side} {day_span(today).label}")


def _season(match: re.Match[str], today: date, tense: Tense) -> Span:
    name, direction = match["season"].lower(), _direction(match["which"])
    starts = [date(today.year + shift, _SEASONS[name], 1) for shift in (-2, -1, 0, 1)]
    spans = [Span(s, s + relativedelta(months=3, days=-1), f"{name} {s.year}") for s in starts]
    if direction:
        spans = [span for span in spans if span.days_from(today)]
        tense = "past" if direction < 0 else "future"
    return choose(spans, today, tense)


def _day_of_month(match: re.Match[str], today: date, tense: Tense) -> Span:
    days = [today + relativedelta(months=shift, day=int(match["day"])) for shift in (-1, 0, 1)]
    return choose([day_span(day) for day in days], today, "past" if tense == "past" else "future")


_WHICH = r"(?P<which>this past|this coming|last|next|this)"
_Rule = Callable[[re.Match[str], date, Tense], Span]
_RULES: list[tuple[str, _Rule]] = [
    ("|".join(_DAY_WORDS), lambda m, d, _: day_span(d + timedelta(_DAY_WORDS[m[0].lower()]))),
    (rf"{_COUNT} {_UNIT}s? (?:ago|back)", lambda m, d, _: _counted(m, d, -1)),
    (rf"in {_COUNT} {_UNIT}s?", lambda m, d, _: _counted(m, d, 1)),
    (r"the other day", lambda _, d, __: _shifted(d, -3, "day", "a few days")),
    (rf"{_WHICH} (?P<unit>weekend|week|month|year)", _unit),
    (r"(?P<which>over|at|on) the (?P<unit>weekend)", _unit),
    (rf"(?:{_WHICH} )?{_WEEKDAY}", _weekday),
    (rf"{_WHICH} (?P<season>{'|'.join(_SEASONS)})", _season),
    (r"(?:on|by|until|from) the (?P<day>[1-9]|[12]\d|3[01])(?:st|nd|rd|th)", _day_of_month),
]
_COMPILED = [(re.compile(rf"\b(?:{pattern})\b", re.I | re.A), rule) for pattern, rule in _RULES]


def find_dates(text: str, today: date, tense: Tense | None = None) -> list[Mention]:
    """Every time that the text mentions, in reading order."""
    found: list[Mention] = []
    for sentence in _SENTENCE.finditer(text):
        words, side = sentence[0], tense or tense_of(sentence[0])
        mentions = named_dates(words, today, side)
        # "Friday 3 May" is one date, so a phrase that touches a named one is part of it.
        taken = [(m.start - 3, m.end + 3) for m in mentions]
        for pattern, rule in _COMPILED:
            for match in pattern.finditer(words):
                if not any(match.start() < end and start < match.end() for start, end in taken):
                    mentions.append(Mention(*match.span(), rule(match, today, side)))
                    taken.append(match.span())
        shift = sentence.start()
        found += [Mention(m.start + shift, m.end + shift, m.span) for m in mentions]
    for match, count, unit in foreign_distances(text):
        if not any(match.start() < m.end and m.start < match.end() for m in found):
            said = f"the {unit}" if abs(count) <= 1 else f"{abs(count)} {unit}s"
            found.append(Mention(*match.span(), _shifted(today, count, unit, said)))
    return sorted(found)


def find_beginnings(text: str, today: date) -> list[Mention]:
    """When a lasting state began: "I've had them for three years" points three years back."""
    return [
        Mention(*match.span(), _counted(match, today, -1))
        for sentence in _SENTENCE.finditer(text)
        if _PERFECT.search(sentence[0])
        for match in _DURATION.finditer(text, *sentence.span())
    ]
