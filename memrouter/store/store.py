"""Records in and out of a backend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from memrouter.store import bm25
from memrouter.store.backend import (
    CONTEXT_WORDS,
    DENSE,
    WORDS,
    Dense,
    Manifest,
    Point,
    older_than,
)
from memrouter.store.catalog import Catalog
from memrouter.store.filters import AllOf, Condition, In
from memrouter.store.markers import Extent, Markers, Said, extents_of
from memrouter.store.records import Conversation, TurnRecord, chat_key, point_id

R = TypeVar("R", bound=BaseModel)

TURN_KINDS = ("memory", "rejected", "early_edit")
_PAGE = 512


def within(kinds: Sequence[str], **fields: str | None) -> AllOf:
    """Points of these kinds that have each given value."""
    given = [In(key, [value]) for key, value in fields.items() if value is not None]
    return AllOf([In("kind", kinds), *given])


def as_points(records: Iterable[TurnRecord]) -> list[Point]:
    """Complete but for the dense vectors."""
    points = []
    # A context is mostly the text of the turn before.
    words_of = cache(bm25.document_vector)
    for record in records:
        point = Point(record.id, record.payload())
        if record.kind == "memory":
            point.vectors[WORDS] = words_of(record.full_text)
            if record.context:
                point.vectors[CONTEXT_WORDS] = words_of(record.context.text)
        points.append(point)
    return points


def with_dense(points: list[Point], dense: Mapping[str, Dense]) -> list[Point]:
    for point in points:
        if point.vectors:
            point.vectors[DENSE] = dense[point.id]
    return points


class Offset(NamedTuple):
    """The first offset of a partition that the store may lack."""

    offset: int
    # Tells a topic from an earlier one of the same name. None if it was not recorded.
    topic_id: str | None


class Store:
    """One generation. Each write is conditional on its version, so a stale one changes nothing."""

    def __init__(self, catalog: Catalog, manifest: Manifest | None = None) -> None:
        self.catalog = catalog
        self.manifest = manifest or catalog.pointer().current
        self.backend = catalog.open(self.manifest)

    @property
    def contended(self) -> bool:
        """Whether another writer may be at work. A standby has two: replay, and erasures."""
        return self.catalog.shared or self.catalog.pointer().current != self.manifest

    def others(self) -> list["Store"]:
        """The other generations that are kept."""
        kept = self.catalog.pointer().manifests
        return [Store(self.catalog, each) for each in kept if each != self.manifest]

    def close(self) -> None:
        """Closes every generation."""
        self.catalog.close()

    def memories_of(self, tenant: str, conversation_ids: Sequence[str]) -> list[Condition]:
        """The conditions that their memories meet, and no other point."""
        if self.manifest.format_version == 1:
            memories = within(["memory"], tenant=tenant)
            return [In("conversation_id", conversation_ids), *memories.conditions]
        return [In("chat", [chat_key(tenant, id) for id in conversation_ids])]

    def put(self, points: Sequence[Point]) -> None:
        if points:
            self.backend.upsert(points, older_than(points))

    def get(
        self, ids: Sequence[str], vectors: bool = False, fields: Sequence[str] | None = None
    ) -> list[Point]:
        # Most questions name no `after` turn and find no long one; on a server that saves trips.
        return self.backend.retrieve(ids, vectors, fields) if ids else []

    def turns(self, ids: Iterable[str]) -> dict[str, TurnRecord]:
        points = self.get(list(set(ids)))
        return {point.id: TurnRecord.model_validate(point.payload) for point in points}

    def put_turns(self, records: Iterable[TurnRecord], dense: Mapping[str, Dense]) -> None:
        """`dense` holds the passage vectors of each memory, by id."""
        self.put(with_dense(as_points(records), dense))

    def dense_vectors(self, ids: Sequence[str]) -> dict[str, Dense]:
        return {p.id: p.dense for p in self.get(ids, vectors=True, fields=()) if p.dense}

    def conversations(self, keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Conversation]:
        """By tenant and conversation id; empty ones where nothing is stored."""
        states = {key: Conversation(tenant=key[0], conversation_id=key[1]) for key in set(keys)}
        for point in self.get([state.id for state in states.values()]):
            state = Conversation.model_validate(point.payload)
            states[state.tenant, state.conversation_id] = state
        return states

    def put_conversations(self, states: Iterable[Conversation]) -> None:
        self.put([Point(state.id, state.payload()) for state in states])

    def markers(self, extents: Iterable[Extent]) -> Markers:
        by_id = {extent.id: extent for extent in extents}
        points = self.get(list(by_id))
        return Markers({by_id[point.id]: point.payload["version"] for point in points})

    def put_marker(self, extent: Extent, until: int) -> None:
        self.put([Point(extent.id, {"kind": "marker", "tenant": extent.tenant, "version": until})])

    def unforgotten(self, records: Sequence[TurnRecord]) -> list[TurnRecord]:
        """Applies markers on reading, since a forget's sweep may still be under way."""
        said: dict[tuple[str, str], list[Said | None]] = defaultdict(list)
        for record in records:
            said[record.tenant, record.conversation_id] += record, record.context
        markers = self.markers(e for key, turns in said.items() for e in extents_of(*key, turns))
        return [
            r.model_copy(update={"context": None})
            if markers.cover(r.tenant, r.conversation_id, r.context)
            else r
            for r in records
            if not markers.cover(r.tenant, r.conversation_id, r)
        ]

    def points(
        self, where: Condition, fields: Sequence[str] | None = None
    ) -> Iterator[list[Point]]:
        start = None
        while True:
            points, start = self.backend.scroll(where, _PAGE, start, fields)
            if points:
                yield points
            if start is None:
                return

    def pages(self, model: type[R], where: Condition) -> Iterator[list[R]]:
        for points in self.points(where):
            yield [model.model_validate(point.payload) for point in points]

    def offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, Offset]:
        points = self.get([point_id("offset", topic, each) for each in partitions])
        return {
            p.payload["partition"]: Offset(p.payload["offset"], p.payload.get("topic_id"))
            for p in points
        }

    def put_offsets(
        self, topic: str, topic_id: str, offsets: Mapping[int, int], rewind: bool = False
    ) -> None:
        """Without `rewind` they only move forward, whatever a stalled former owner writes."""
        stored = {} if rewind else self.offsets(topic, offsets)
        place = {"kind": "offset", "topic": topic, "topic_id": topic_id}
        forward: list[Point] = []
        anew: list[Point] = []
        for number, at in offsets.items():
            point = Point(
                point_id("offset", topic, number),
                place | {"partition": number, "offset": at, "version": at},
            )
            replaces = rewind or (number in stored and stored[number].topic_id != topic_id)
            (anew if replaces else forward).append(point)
        self.put(forward)
        if anew:
            self.backend.upsert(anew)

    def has_read_a_log(self) -> bool:
        return self.backend.count(within(["offset"])) > 0
