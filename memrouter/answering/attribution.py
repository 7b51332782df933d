"""Notices when what a question asks of one person was said of another."""

from collections.abc import Sequence

from memrouter.retrieval.candidates import Query
from memrouter.retrieval.found import Found
from memrouter.retrieval.people import (
    Person,
    capitalised_words,
    mentions,
    tells_own_story,
    without_address,
)

# By how many reranker logits someone else's story must fit better.
_MARGIN = 1.0
_MATCH_PER_LOGIT = 3


def subject_of(query: Query, found: Sequence[Found]) -> Person | None:
    """The one person asked about: a speaker, or someone who was only spoken to."""
    addressed = [
        Person(name)
        for name in dict.fromkeys(capitalised_words(query.question.question))
        if any(_only_addresses(each.passage, name) for each in found[:3])
    ]
    people = query.people or addressed
    return people[0] if len(people) == 1 else None


def _only_addresses(text: str, name: str) -> bool:
    return mentions(text, name) and not mentions(without_address(text, [name]), name)


def is_about_another(memory: Found, person: Person) -> bool:
    """Another speaker's own story, in which the person has no part."""
    text = without_address(memory.passage, [person.name])
    return (
        not person.spoke(memory.record.speaker, memory.record.speaker_id)
        and memory.record.role in (None, "user")
        and not mentions(text, person.name)
        and tells_own_story(text)
    )


def is_misattributed(found: Sequence[Found], person: Person) -> bool:
    head = [each for each in found if each.relevance is not None] or found
    fits: dict[bool, list[float]] = {True: [], False: []}
    for each in head:
        fit = (each.relevance or 0) + each.match / _MATCH_PER_LOGIT
        fits[is_about_another(each, person)].append(fit)
    return bool(fits[True]) and (not fits[False] or max(fits[True]) > max(fits[False]) + _MARGIN)
