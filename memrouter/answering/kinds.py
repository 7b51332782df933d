"""What sort of answer a question wants, told from its words alone."""

import re
from typing import Literal

Kind = Literal["fact", "time", "list", "count", "inference"]

_AUXILIARY = r"(?:do|does|did|is|are|was|were|has|have|had|will|would|can|could|might|should)"
_NOT_PLURAL = r"(?:does|is|was|has|his|its|this|as|us|news|series|\w*(?:ss|ous|us|ics))\b"
_PLURAL = rf"(?:(?!{_NOT_PLURAL})[a-z]+s|people|children)\b(?!['’])"
_MODIFIER = rf"(?:(?!{_AUXILIARY}\b)[\w.-]+ )"

_PATTERNS: list[tuple[Kind, str]] = [
    ("time", r"^(?:(?:since|until|by|and|so) )?when\b(?!.*, (?:what|who|where|how|why|which)\b)"),
    ("time", r"\b(?:what|which) (?:date|day|week|month|year)\b(?! of the week)(?!-)"),
    ("count", r"\bhow many\b"),
    ("inference", rf"^{_AUXILIARY}\b|\b(?:likely|probably|might|would)\b"),
    # A plural asked for: "which cities", "what kinds of music", "what are her hobbies".
    ("list", rf"^(?:\w+ )?(?:what|which) {_MODIFIER}{{0,4}}{_PLURAL} (?:of |{_AUXILIARY}\b)"),
    ("list", r"^(?:what|who|which) (?:are|were)\b(?! \w+ \w+ing\b|.*\bnow\b)"),
    ("list", r"^(?:list|name|who have)\b"),
    # The present perfect asks for everything so far: "where has Ana lived?"
    ("list", r"^(?:what|where|who) (?:has|have) (?!.*\b(?:been \w+ing|recently|just)\b)"),
]
_COMPILED = [(kind, re.compile(pattern, re.I)) for kind, pattern in _PATTERNS]
_PRESENT = re.compile(
    r"\b(now|currently|current|these days|still|does|do|is|are|am)\b|['’]s\b", re.I
)
# The past does not change, and a new reason or opinion adds to the old one.
_LASTING = re.compile(
    r"\b(did|was|were|had|used to|before|first|why|how(?! many| much| old| often)"
    r"|think|feel|say|like|love|enjoy|believe)\b",
    re.I,
)


def kind_of(question: str) -> Kind:
    text = " ".join(question.split())
    return next((kind for kind, pattern in _COMPILED if pattern.search(text)), "fact")


def wants_yes_or_no(question: str) -> bool:
    return bool(re.match(rf"\s*{_AUXILIARY}\b(?!.* or )", question, re.I))


def asks_about_present(question: str) -> bool:
    return bool(_PRESENT.search(question)) and not _LASTING.search(question)
