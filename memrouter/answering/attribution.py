"""Notices when what a question asks of one person was said of another."""

import re
from collections.abc import Sequence

from memrouter.messages import is_machine
from memrouter.passages import split_sentences
from memrouter.retrieval.candidates import Query
from memrouter.retrieval.found import Found
from memrouter.retrieval.people import (
    Person,
    capitalised_words,
    mentions,
    speaks_of,
    tells_own_story,
)
from memrouter.store import bm25

# By how many reranker logits someone else's story must fit better.
_MARGIN = 0.8
_MATCH_PER_LOGIT = 3
_ANOTHER_PERSON = re.compile(r"\b(you|your|u|ur|he|him|his|she|her)\b", re.I)
# In "Who invited Ana?" the story is someone else's.
_WHO_DID = re.compile(r"\s*who(?:['’]s)? (?!(?:is|was|does|did|has|will)\b)", re.I)


def subject_of(query: Query, found: Sequence[Found]) -> Person | None:
    """The one person asked about: a speaker, or someone who was only spoken to."""
    addressed = [
        Person(name)
        for name in dict.fromkeys(capitalised_words(query.question.question))
        if name.istitle() and any(_only_addresses(each.passage, name) for each in found[:3])
    ]
    people = query.people or addressed
    if _WHO_DID.match(query.text):
        return None
    return people[0] if len(people) == 1 else None


def _only_addresses(text: str, name: str) -> bool:
    return mentions(text, name) and not speaks_of(text, name)


def _key_sentence(query: Query, memory: Found) -> str:
    """The statement that shares most words with the question; all of the turn if none does."""
    statements = [each for each in split_sentences(memory.passage) if not each.endswith("?")]
    best = max(statements, key=lambda each: len(bm25.terms(each) & query.terms), default="")
    return best if bm25.terms(best) & query.terms and tells_own_story(best) else memory.passage


def is_about_another(query: Query, memory: Found, person: Person) -> bool:
    """Another speaker's own story, in which the person has no part."""
    if person.spoke(memory.record.speaker, memory.record.speaker_id):
        return False
    text = _key_sentence(query, memory)
    human = not is_machine(memory.record.role)
    return human and tells_own_story(text) and not speaks_of(text, person.name)


def could_concern(memory: Found, person: Person) -> bool:
    """False if nothing ties the turn to the person, not even a pronoun."""
    return (
        person.spoke(memory.record.speaker, memory.record.speaker_id)
        or is_machine(memory.record.role)
        or mentions(f"{memory.prompted_by} {memory.passage}", person.name)
        or bool(_ANOTHER_PERSON.search(memory.passage))
    )


def is_misattributed(query: Query, found: Sequence[Found], person: Person) -> bool:
    """Whether someone else's story fits clearly better than anything else does."""
    head = [each for each in found if each.relevance is not None] or found
    fits: dict[bool, list[float]] = {True: [], False: []}
    for each in head:
        fit = (each.relevance or 0) + each.match / _MATCH_PER_LOGIT
        fits[is_about_another(query, each, person)].append(fit)
    return bool(fits[True]) and (not fits[False] or max(fits[True]) > max(fits[False]) + _MARGIN)
