"""Answers "when" by calendar arithmetic, which a small reader cannot do."""

import re
from collections.abc import Sequence

from memrouter.answering.reading import Reading
from memrouter.retrieval.calendar import Mention, Span, day_span, month_span, year_span
from memrouter.retrieval.candidates import Query
from memrouter.retrieval.dates import find_beginnings, find_dates
from memrouter.retrieval.found import Found
from memrouter.store import bm25

# A memory that says when is preferred to one that only mentions the matter.
_DATED_BONUS = 10
_CONSIDERED = 5
_BREAK = re.compile(r"[.!?\n](?=\s)")
_PAST = re.compile(r"\b(did|was|were)\b", re.I)
_PROSPECT = re.compile(r"\b(will|going to|plan\w*|due|next|expect\w*|scheduled)\b", re.I)
_PRECISION = re.compile(r"\b(?:what|which) (month|year)\b", re.I)


def _dates_in(memory: Found, query: Query) -> list[Span]:
    """The times that could answer, the one nearest the question's words first."""
    text, day = memory.passage, memory.timestamp.date()
    mentions = find_dates(text, day) or find_beginnings(text, day)
    if _PROSPECT.search(query.text):
        mentions = [m for m in mentions if m.span.last >= day] or mentions
    elif _PAST.search(query.text):
        mentions = [m for m in mentions if m.span.first <= day] or mentions

    def shared_words(mention: Mention) -> int:
        sentence = _BREAK.split(text[: mention.start])[-1] + _BREAK.split(text[mention.start :])[0]
        return len(bm25.terms(sentence) & query.terms)

    return [mention.span for mention in sorted(mentions, key=shared_words, reverse=True)]


def answer_when(query: Query, found: Sequence[Found]) -> Reading:
    dated = {memory: _dates_in(memory, query) for memory in found[:_CONSIDERED]}
    # The bonus may reorder memories of the matter asked about, but not bring in another matter.
    on_topic = [m for m in dated if m is found[0] or bm25.terms(m.passage) & query.terms]
    best = max(on_topic, key=lambda memory: memory.score + _DATED_BONUS * bool(dated[memory]))
    span = dated[best][0] if dated[best] else day_span(best.timestamp.date())
    return Reading(at_asked_precision(span, query.text), [best])


def at_asked_precision(span: Span, question: str) -> str:
    unit = _PRECISION.search(question)
    if unit and unit[1].lower() == "year":
        return year_span(span.first.year).label
    if unit and (span.last - span.first).days < 31:
        return month_span(span.first).label
    return span.label
