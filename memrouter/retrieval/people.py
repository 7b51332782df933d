"""Whom a question asks about, and whether a turn speaks of them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from memrouter.messages import Question

_WORD = re.compile(r"[^\W_]+")
_FIRST_PERSON = re.compile(r"\b(i|im|ive|me|my|mine|myself)\b", re.I)
_OWN_STORY = re.compile(r"\b(i|im|ive|me|my|mine|we|us|our)\b", re.I)
_GREETING = r"(?:hey|hi|hello|thanks|thank you|congrats|sorry|wow|oh|yeah|yes|yep|bye)"


@lru_cache(maxsize=4_096)
def _name_parts(name: str) -> frozenset[str]:
    parts = _WORD.findall(name.casefold())
    return frozenset(part for part in parts if len(part) > 2 or len(parts) == 1)


@lru_cache(maxsize=1_024)
def _address(names: frozenset[str]) -> re.Pattern[str]:
    """A name used to address someone: "Ann, I moved", "thanks Ann!", "@Ann"."""
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(
        rf"(?:^|(?<=[.!?] ))(?:@(?:{name})\b[,:]?|(?:{name})\s*[,:!])"
        rf"|(?:(?P<greeting>\b{_GREETING}) |,\s*)(?:{name})(?=\s*(?:[,.!?]|- |$))",
        re.I,
    )


def without_address(text: str, names: Iterable[str]) -> str:
    parts = frozenset(part for name in names for part in _name_parts(name))
    return _address(parts).sub(r"\g<greeting>", text).strip()


def mentions(text: str, name: str) -> bool:
    return not _name_parts(name).isdisjoint(_WORD.findall(text.casefold()))


def speaks_of(text: str, name: str) -> bool:
    """Whether the name occurs other than as an address."""
    return mentions(text, name) and mentions(without_address(text, [name]), name)


def tells_own_story(text: str) -> bool:
    return bool(_OWN_STORY.search(text))


def capitalised_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text)[1:] if word[0].isupper() and len(word) > 1]


@dataclass(frozen=True)
class Person:
    name: str
    speaker_id: str | None = None

    def spoke(self, speaker: str | None, speaker_id: str | None) -> bool:
        if self.speaker_id and speaker_id:
            return self.speaker_id == speaker_id
        return self.name.casefold() == (speaker or "").casefold()


def named_speakers(text: str, speakers: Collection[str]) -> list[Person]:
    """Speakers that the text names, in full or by a part of the name."""
    words = _WORD.findall(text)
    # Where the writer uses capitals, "will" is not Will.
    careful = bool(capitalised_words(text))
    matched = {
        name: {
            word.casefold()
            for word in words
            if word.casefold() in _name_parts(name)
            and not (careful and word.islower() and not name.islower())
        }
        for name in speakers
    }
    # "Ana Lopez" names one Ana, not both.
    return [
        Person(name)
        for name, parts in sorted(matched.items())
        if parts and not any(parts < others for others in matched.values())
    ]


def asker_of(question: Question, names_by_id: dict[str, str]) -> Person | None:
    """Who "I" is, if the question says "I"."""
    if not (question.asker or question.asker_id) or not _FIRST_PERSON.search(question.question):
        return None
    name = names_by_id.get(question.asker_id or "") or question.asker or question.asker_id
    return Person(name or "", question.asker_id)


def in_third_person(text: str, name: str) -> str:
    """ "Where do I live?" as "Where does Ana live?", to match turns headed "Ana:"."""
    for pattern, wording in (
        (r"\bdo I\b", "does {}"),
        (r"\bam I\b", "is {}"),
        (r"\bhave I\b", "has {}"),
        (r"\b(I['’]m|I am)\b", "{} is"),
        (r"\bI['’]ve\b", "{} has"),
        (r"\b(my|mine)\b", "{}'s"),
        (r"(?<!tell )(?<!remind )\b(I|me|myself)\b", "{}"),
    ):
        text = re.sub(pattern, wording.format(name).replace("\\", r"\\"), text, flags=re.I)
    return text


def without_names(text: str, people: Iterable[Person]) -> str:
    parts = {part for person in people for part in _name_parts(person.name)}
    return _WORD.sub(lambda word: "" if word[0].casefold() in parts else word[0], text)
