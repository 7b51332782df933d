"""Relative dates in other languages, from dateparser's CLDR tables."""

import re
from collections.abc import Iterator
from functools import cache

from memrouter.routing.languages import identify

_ENGLISH = re.compile(
    r"\b(the|and|you|what|when|where|who|did|does|with|that|this|have|my)\b", re.I
)
_DISTANCE = re.compile(r"(?P<ahead>in )?(?P<count>\d+|\\1) (?P<unit>day|week|month|year)( ago)?")
_UNSPACED = ("zh", "ja", "th", "ko")
# Each of these also means "morning" after such a word: "guten Morgen", "esta mañana".
_NOT_MORNING = r"(?<!guten )(?<!heute )(?<!am )(?<!jeden )(?<!la )(?<!esta )"


@cache
def _phrases(language: str) -> list[tuple[re.Pattern[str], re.Match[str]]]:
    from dateparser.languages.loader import default_loader

    try:
        tables = default_loader.get_locale(language).info
    except ValueError:
        return []
    entries = [
        (re.escape(phrase) if table == "relative-type" else phrase, distance)
        for table in ("relative-type", "relative-type-regex")
        for meaning, phrases in tables.get(table, {}).items()
        if (distance := _DISTANCE.fullmatch(meaning))
        for phrase in phrases
    ]
    patterns = [pattern for pattern, _ in entries]
    edge = "" if language in _UNSPACED else r"\b"
    return [
        (re.compile(f"{_NOT_MORNING}{edge}{pattern}{edge}", re.I), distance)
        for pattern, distance in sorted(entries, key=lambda entry: -len(entry[0]))
        # Hindi has one word for yesterday and tomorrow.
        if patterns.count(pattern) == 1
    ]


def foreign_distances(text: str) -> Iterator[tuple[re.Match[str], int, str]]:
    """Each phrase, longest first, with the signed number of units that it lies from today."""
    if _ENGLISH.search(text) or (language := identify(text)) == "en":
        return
    for pattern, distance in _phrases(language):
        for match in pattern.finditer(text):
            digits = distance["count"] if distance["count"].isdigit() else match[1]
            if digits.isdecimal() and len(digits) <= 2:
                yield match, int(digits) * (1 if distance["ahead"] else -1), distance["unit"]
