"""Records in and out of a backend."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from pydantic import BaseModel

from memrouter.store import bm25
from memrouter.store.backend import (
    CONTEXT_WORDS,
    DENSE,
    WORDS,
    Backend,
    Dense,
    Point,
    older_than,
)
from memrouter.store.filters import AllOf, Condition, In
from memrouter.store.markers import Extent, Markers, extents_of
from memrouter.store.records import Conversation, TurnRecord, point_id

R = TypeVar("R", bound=BaseModel)

TURN_KINDS = ("memory", "rejected", "early_edit")
_PAGE = 512


def within(kinds: Sequence[str], **fields: str | None) -> AllOf:
    """Points of these kinds that have each given value."""
    given = [In(key, [value]) for key, value in fields.items() if value is not None]
    return AllOf([In("kind", kinds), *given])


class Store:
    """Every write of a record is conditional on its version, so a stale writer changes nothing."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.manifest = backend.manifest

    def _put(self, points: Sequence[Point]) -> None:
        if points:
            self.backend.upsert(points, older_than(points))

    def _get(self, ids: Sequence[str], vectors: bool = False) -> list[Point]:
        # Most questions name no `after` turn and find no long one; on a server that saves trips.
        return self.backend.retrieve(ids, vectors) if ids else []

    def turns(self, ids: Iterable[str]) -> dict[str, TurnRecord]:
        points = self._get(list(set(ids)))
        return {point.id: TurnRecord.model_validate(point.payload) for point in points}

    def put_turns(self, records: Iterable[TurnRecord], dense: Mapping[str, Dense]) -> None:
        """`dense` holds the passage vectors of each memory, by id."""
        points = []
        for record in records:
            point = Point(record.id, record.payload())
            if record.kind == "memory":
                point.vectors[DENSE] = dense[record.id]
                point.vectors[WORDS] = bm25.document_vector(record.full_text)
                if record.context:
                    point.vectors[CONTEXT_WORDS] = bm25.document_vector(record.context.text)
            points.append(point)
        self._put(points)

    def dense_vectors(self, ids: Sequence[str]) -> dict[str, Dense]:
        points = self._get(ids, vectors=True)
        return {p.id: rows for p in points if isinstance(rows := p.vectors.get(DENSE), list)}

    def conversations(self, keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Conversation]:
        """By tenant and conversation id; empty ones where nothing is stored."""
        states = {key: Conversation(tenant=key[0], conversation_id=key[1]) for key in set(keys)}
        for point in self._get([state.id for state in states.values()]):
            state = Conversation.model_validate(point.payload)
            states[state.tenant, state.conversation_id] = state
        return states

    def put_conversations(self, states: Iterable[Conversation]) -> None:
        self._put([Point(state.id, state.payload()) for state in states])

    def markers(self, extents: Iterable[Extent]) -> Markers:
        by_id = {extent.id: extent for extent in extents}
        points = self._get(list(by_id))
        return Markers({by_id[point.id]: point.payload["version"] for point in points})

    def put_marker(self, extent: Extent, until: int) -> None:
        self._put([Point(extent.id, {"kind": "marker", "tenant": extent.tenant, "version": until})])

    def unforgotten(self, records: Sequence[TurnRecord]) -> list[TurnRecord]:
        """Applies markers on reading, since a forget's sweep may still be under way."""
        markers = self.markers(
            extent
            for r in records
            for extent in extents_of(r.tenant, r.conversation_id, [r, r.context])
        )
        return [
            r.model_copy(update={"context": None})
            if markers.cover(r.tenant, r.conversation_id, r.context)
            else r
            for r in records
            if not markers.cover(r.tenant, r.conversation_id, r)
        ]

    def pages(self, model: type[R], where: Condition) -> Iterator[list[R]]:
        start = None
        while True:
            points, start = self.backend.scroll(where, _PAGE, start)
            if points:
                yield [model.model_validate(point.payload) for point in points]
            if start is None:
                return

    def offsets(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """For each partition that has one, the first offset that the store may lack."""
        points = self._get([point_id("offset", topic, each) for each in partitions])
        return {point.payload["partition"]: point.payload["offset"] for point in points}

    def put_offsets(self, topic: str, offsets: Mapping[int, int]) -> None:
        self.backend.upsert(
            [
                Point(
                    point_id("offset", topic, partition),
                    {"kind": "offset", "topic": topic, "partition": partition, "offset": offset},
                )
                for partition, offset in offsets.items()
            ]
        )
