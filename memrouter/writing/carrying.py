"""Copies into a new generation what replaying the log cannot give it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from memrouter.models.embedder import Embedder
from memrouter.progress import batched
from memrouter.store.backend import Payload
from memrouter.store.records import Conversation
from memrouter.store.store import TURN_KINDS, Store, within
from memrouter.writing.erasure import mend
from memrouter.writing.indexer import index
from memrouter.writing.precedent import Precedent, reusable
from memrouter.writing.quotes import replace_quotes

_COMPARED = ("kind", "edited_at", "next_seq", "version")
_PLACE = ("kind", "tenant", "conversation_id", "turn_id")
_ROUND, _BATCH = 50_000, 512


def copy_erasures(source: Store, target: Store) -> None:
    """Markers and tombstones, with all quotes of the turns that they erase there."""
    for points in source.points(within(["marker", "erased"])):
        held = target.get([point.id for point in points], fields=_PLACE)
        for turn in (point.payload for point in held if point.payload["kind"] in TURN_KINDS):
            replace_quotes(target, turn["tenant"], turn["conversation_id"], {turn["turn_id"]: None})
        target.put(points)


def _rank(payload: Payload) -> tuple[bool, bool, float, int]:
    """How far a point has come. Versions cannot tell: each generation counts its own."""
    edited = datetime.fromisoformat(at).timestamp() if (at := payload.get("edited_at")) else -1e12
    kind = payload["kind"]
    return kind == "erased", kind != "early_edit", edited, payload.get("next_seq", 0)


def _behind(target: Store, wanted: Sequence[tuple[str, Payload]]) -> list[tuple[str, Payload]]:
    held = {p.id: p.payload for p in target.get([id for id, _ in wanted], fields=_COMPARED)}
    return [(id, want) for id, want in wanted if id not in held or _rank(held[id]) < _rank(want)]


def _lacking(source: Store, target: Store) -> Iterator[tuple[str, Payload]]:
    for page in source.points(within([*TURN_KINDS, "conversation"]), _COMPARED):
        yield from _behind(target, [(point.id, point.payload) for point in page])


def carry_over(
    precedent: Precedent, target: Store, embedder: Embedder, catch_up: Callable[[], None]
) -> int:
    """Returns the number of turns copied. `catch_up` waits for the replay to reach the log's end.

    A turn that arrived a moment ago is lacking too, and is the replay's to judge.
    """
    copied = 0
    for suspects in batched(_lacking(precedent.store, target), _ROUND):
        catch_up()
        for batch in batched(suspects, _BATCH):
            copied += _copy(precedent, target, embedder, [id for id, _ in _behind(target, batch)])
    return copied


def _copy(precedent: Precedent, target: Store, embedder: Embedder, ids: list[str]) -> int:
    held = {point.id: point.payload for point in target.get(ids, fields=["version"])}
    points = precedent.store.get(ids)
    states = [Conversation.model_validate(p.payload) for p in points if "next_seq" in p.payload]
    earlier = precedent.turns(point.id for point in points if point.payload["kind"] in TURN_KINDS)
    records = [
        each.record.revised(version=held.get(id, {}).get("version", 0) + 1)
        for id, each in earlier.items()
    ]
    index(target, embedder, records, reusable(records, earlier))
    target.put_conversations(states)
    for record in records:
        if record.id in held and record.kind == "memory":
            quote = {record.turn_id: record.as_context()}
            replace_quotes(target, record.tenant, record.conversation_id, quote)
    mend(target, records, states)
    return len(records)
