"""A forget leaves a marker, so that a covered turn stays out whenever it arrives."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, Protocol

from memrouter.store.records import point_id
from memrouter.timestamps import micros


class Said(Protocol):
    @property
    def speaker(self) -> str | None: ...
    @property
    def speaker_id(self) -> str | None: ...
    @property
    def timestamp(self) -> datetime | None: ...


class Extent(NamedTuple):
    """Whose turns, where. None means any."""

    tenant: str
    conversation_id: str | None = None
    speaker: str | None = None
    speaker_id: str | None = None

    @property
    def id(self) -> str:
        return point_id("marker", *self)


@lru_cache(maxsize=16_384)
def _extents(author: Extent) -> frozenset[Extent]:
    return frozenset(
        Extent(author.tenant, conversation_id, *who)
        for conversation_id in (None, author.conversation_id)
        for who in ((None, None), (author.speaker, None), (None, author.speaker_id))
    )


def extents_of(tenant: str, conversation_id: str, turns: Iterable[Said | None]) -> set[Extent]:
    """Every extent whose marker could cover one of these turns."""
    authors = {(t.speaker, t.speaker_id) for t in turns if t}
    return set().union(*(_extents(Extent(tenant, conversation_id, *who)) for who in authors))


@dataclass(frozen=True)
class Markers:
    until: Mapping[Extent, int]

    def covering(self, tenant: str, conversation_id: str, said: Said | None) -> list[Extent]:
        if not self.until or said is None or said.timestamp is None:
            return []
        time = micros(said.timestamp)
        extents = extents_of(tenant, conversation_id, [said])
        return [extent for extent in extents & self.until.keys() if time <= self.until[extent]]

    def cover(self, tenant: str, conversation_id: str, said: Said | None) -> bool:
        return bool(self.covering(tenant, conversation_id, said))
