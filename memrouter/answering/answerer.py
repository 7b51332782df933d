"""Ranked memories to an answer and its sources, or to nothing."""

from collections.abc import Sequence

from memrouter.answering.attribution import is_misattributed, subject_of
from memrouter.answering.kinds import kind_of
from memrouter.answering.reading import NOT_FOUND, Reader, Reading
from memrouter.retrieval.candidates import Query
from memrouter.retrieval.found import Found


def answer_from(query: Query, found: Sequence[Found], reader: Reader) -> Reading:
    if not found:
        return NOT_FOUND
    kind, subject = kind_of(query.question.question), subject_of(query, found)
    if subject and kind != "inference" and is_misattributed(query, found, subject):
        return NOT_FOUND
    return reader.read(query, kind, found)
