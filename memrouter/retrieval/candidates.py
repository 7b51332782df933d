"""The searches behind one question. Each has a fixed limit, whatever the store's size."""

import math
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property

from memrouter.messages import Question
from memrouter.retrieval.access import searchable_contexts, searchable_memories, tenant_memories
from memrouter.retrieval.calendar import Mention, Span
from memrouter.retrieval.dates import find_dates
from memrouter.retrieval.people import (
    Person,
    asker_of,
    in_third_person,
    named_speakers,
    without_names,
)
from memrouter.store import bm25
from memrouter.store.backend import CONTEXT_WORDS, DENSE, WORDS, Hit, Payload
from memrouter.store.filters import AllOf, AnyOf, Between
from memrouter.store.store import Store
from memrouter.timestamps import micros

_DENSE_HITS, _WORD_HITS, _EXTRA_HITS = 128, 64, 32
_FIELDS = ("conversation_id", "seq", "speaker", "speaker_id", "timestamp", "score")
_LEAD_IN = re.compile(r",?\s*(?:\b(?:on|in|during|as of|around)\s+)?$", re.I)
# People tell of an event in the days after it.
_TOLD_WITHIN = timedelta(days=8)


@dataclass(slots=True)
class Candidate:
    id: str
    payload: Payload
    dense: float = -math.inf
    words: float = 0
    context_words: float = 0


@dataclass
class Query:
    """A question, and what was read from its words."""

    question: Question
    vector: list[float]
    # With the asker's name in place of "I".
    text: str
    today: date
    dates: list[Span]
    people: list[Person] = field(default_factory=list)
    speakers: set[str] = field(default_factory=set)
    terms: set[int] = field(default_factory=set)
    _named: dict[tuple[str, str | None], bool] = field(default_factory=dict)

    @cached_property
    def undated(self) -> str:
        """For the small models, which would look for the date's words in the turn."""
        return _without(self.text, find_dates(self.text, self.today, "past"))

    def names(self, turn: Payload) -> bool:
        """Whether the question names this turn's speaker."""
        who = turn["speaker"], turn.get("speaker_id")
        if who not in self._named:
            self._named[who] = any(each.spoke(*who) for each in self.people)
        return self._named[who]


def _without(text: str, mentions: list[Mention]) -> str:
    for mention in reversed(mentions):
        text = _LEAD_IN.sub("", text[: mention.start]) + text[mention.end :]
    return text


def _told_during(span: Span, zone: tzinfo | None) -> Between:
    start, end = (datetime.combine(day, time(), zone) for day in (span.first, span.last))
    return Between("time", micros(start - timedelta(days=1)), micros(end + _TOLD_WITHIN))


def gather(
    store: Store, question: Question, vector: list[float], zone: tzinfo
) -> tuple[Query, list[Candidate]]:
    now = question.timestamp or datetime.now(UTC).astimezone(zone)
    mentions = find_dates(question.question, now.date(), "past")
    query = Query(question, vector, question.question, now.date(), [m.span for m in mentions])
    search, where = store.backend.search, searchable_memories(question)
    candidates: dict[str, Candidate] = {}

    def take(signal: str, hits: list[Hit]) -> None:
        for id, score, payload in hits:
            if id not in candidates:
                candidates[id] = Candidate(id, payload)
            setattr(candidates[id], signal, score)

    take("dense", search(DENSE, [vector], where, max(_DENSE_HITS, question.limit), _FIELDS))
    if not candidates:
        return query, []
    if query.dates:
        told = AnyOf([_told_during(span, now.tzinfo) for span in query.dates[:4]])
        take("dense", search(DENSE, [vector], AllOf([where, told]), _EXTRA_HITS, _FIELDS))

    # Names and dates have signals of their own. As words they would find "thanks, Ana".
    words = _without(question.question, mentions)
    _find_people(query, words, [each.payload for each in candidates.values()])
    keywords = bm25.query_vector(without_names(words, query.people))
    query.terms = set(keywords.indices)
    terms = keywords if query.terms else bm25.query_vector(question.question)
    if terms.indices:
        corpus, contexts = tenant_memories(question), searchable_contexts(question)
        take("words", search(WORDS, terms, where, _WORD_HITS, _FIELDS, corpus))
        take("context_words", search(CONTEXT_WORDS, terms, contexts, _EXTRA_HITS, _FIELDS, corpus))
    return query, list(candidates.values())


def _find_people(query: Query, words: str, payloads: list[Payload]) -> None:
    query.speakers = {payload["speaker"] for payload in payloads}
    query.people = named_speakers(words, query.speakers)
    names = {p["speaker_id"]: p["speaker"] for p in payloads if "speaker_id" in p}
    if asker := asker_of(query.question, names):
        query.people = [asker, *(p for p in query.people if p.name != asker.name)]
        query.text = in_third_person(query.text, asker.name)
