"""Divides examples by conversation, so that no measured turn has a neighbour in training."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import structlog

from memrouter.errors import SetupError
from memrouter.routing.languages import identify
from memrouter.training.labels import Example

log = structlog.get_logger()


class Split(NamedTuple):
    train: list[Example]
    # Stops training and sets the threshold.
    validation: list[Example]
    # Only measured.
    test: list[Example]


def conversations(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.conversation].append(example)
    return list(groups.values())


def transcript(conversation: Sequence[Example]) -> str:
    return "\n".join(example.case.text for example in conversation)


def split(examples: Sequence[Example], languages: Collection[str]) -> Split:
    """Eight tenths of each file's conversations train. The seed plays no part."""
    everything = conversations(examples)
    usable = [c for c in everything if identify(transcript(c)[:4000]) in languages]
    if skipped := len(everything) - len(usable):
        log.warning("left out conversations in other languages", count=skipped)
    if len(usable) < 3:
        raise SetupError(
            f"training needs 3 or more conversations in the recipe's languages, and has "
            f"{len(usable)}; add labels, or use the multilingual recipe"
        )
    usable.sort(
        key=lambda c: (c[0].source, hashlib.sha256(repr(c[0].conversation).encode()).digest())
    )
    parts = Split([], [], [])
    for number, conversation in enumerate(usable):
        {0: parts.validation, 1: parts.test}.get(number % 10, parts.train).extend(conversation)
    for name, part in parts._asdict().items():
        if len({example.label.op for example in part}) < 2:
            raise SetupError(f"the {name} conversations need both ADD and NOOP turns; add labels")
    return parts
