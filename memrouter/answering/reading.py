"""What every reader is given, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from memrouter.answering.kinds import Kind
from memrouter.retrieval.candidates import Query
from memrouter.retrieval.found import Found
from memrouter.store import bm25


class Reading(NamedTuple):
    answer: str | None
    sources: list[Found]


NOT_FOUND = Reading(None, [])


class Reader(Protocol):
    def read(self, query: Query, kind: Kind, found: Sequence[Found]) -> Reading: ...


def best_support(answer: str, shown: Sequence[Found]) -> Found:
    """The memory that holds most of the answer's words; of equals, the first."""
    words = bm25.terms(answer)
    return max(shown, key=lambda each: len(words & bm25.terms(f"{each.speaker} {each.passage}")))
