"""The searches behind one question. Each has a fixed limit, whatever the store's size."""

import math
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property

from memrouter.messages import Question
from memrouter.retrieval.access import corpus, searchable_contexts, searchable_memories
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
from memrouter.store.backend import CONTEXT_WORDS, DENSE, WORDS, Hit, Payload, Sparse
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


def _settled(hits: list[Hit], limit: int) -> list[Hit]:
    """Less those that tie at the limit, where the store's choice varies from one copy to the next.

    BM25 scores tie often. A tie among most of the hits is worth more than its steadiness.
    """
    above = [hit for hit in hits if hit.score > hits[-1].score]
    return above if len(hits) == limit and 2 * len(above) >= limit else hits


class Searches:
    """Those of one question. A search by words is made once, however often it is asked for."""

    def __init__(self, store: Store, question: Question, zone: tzinfo) -> None:
        self._search, self._question = store.backend.search, question
        self._now = question.timestamp or datetime.now(UTC).astimezone(zone)
        mentions = find_dates(question.question, self._now.date(), "past")
        self._dates = [mention.span for mention in mentions]
        # Names and dates have signals of their own. As words they would find "thanks, Ana".
        self._words = _without(question.question, mentions)
        self._corpus = corpus(store, question)
        self._where = searchable_memories(self._corpus, question)
        self._made: dict[tuple[str, frozenset[int]], list[Hit]] = {}

    def anticipate(self) -> None:
        """Searches by words while the vector is being computed.

        The words depend on who speaks in the dense hits, which is guessed here from a first
        search. A wrong guess costs time and changes no result.
        """
        query = self._read(self._by_words(WORDS, self._read([])))
        self._by_words(WORDS, query)
        self._by_words(CONTEXT_WORDS, query)

    def gather(self, vector: list[float]) -> tuple[Query, list[Candidate]]:
        limit = max(_DENSE_HITS, self._question.limit)
        dense = self._search(DENSE, [vector], self._where, limit, _FIELDS)
        if dense and self._dates:
            told = AnyOf([_told_during(span, self._now.tzinfo) for span in self._dates[:4]])
            dense += self._search(DENSE, [vector], AllOf([self._where, told]), _EXTRA_HITS, _FIELDS)
        query = self._read(dense)
        candidates = {id: Candidate(id, payload, score) for id, score, payload in dense}
        for signal in (WORDS, CONTEXT_WORDS) if dense else ():
            for id, score, payload in self._by_words(signal, query):
                setattr(candidates.setdefault(id, Candidate(id, payload)), signal, score)
        return query, list(candidates.values())

    def _read(self, hits: list[Hit]) -> Query:
        """The question, as it reads if these hits show who speaks."""
        question, turns = self._question, [hit.payload for hit in hits]
        query = Query(question, question.question, self._now.date(), self._dates)
        query.speakers = {turn["speaker"] for turn in turns}
        query.people = named_speakers(self._words, query.speakers)
        names = {turn["speaker_id"]: turn["speaker"] for turn in turns if "speaker_id" in turn}
        if asker := asker_of(question, names):
            query.people = [asker, *(p for p in query.people if p.name != asker.name)]
            query.text = in_third_person(query.text, asker.name)
        query.terms = bm25.terms(without_names(self._words, query.people))
        return query

    def _by_words(self, using: str, query: Query) -> list[Hit]:
        question = self._question
        terms = frozenset(query.terms or bm25.terms(question.question))
        if terms and (using, terms) not in self._made:
            where = self._where if using == WORDS else searchable_contexts(self._where, question)
            limit = _WORD_HITS if using == WORDS else _EXTRA_HITS
            vector = Sparse(sorted(terms), [1.0] * len(terms))
            hits = self._search(using, vector, where, limit, _FIELDS, self._corpus)
            self._made[using, terms] = _settled(hits, limit)
        return self._made.get((using, terms), [])
