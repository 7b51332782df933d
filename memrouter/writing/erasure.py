"""Deletes and forgets. Each step can be repeated, so redelivery finishes an interrupted one.

An erasure first leaves its tombstone or marker and then looks for text; a writer first writes
and then looks for tombstones and markers. So whichever comes second sees the other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from memrouter.messages import Context, Delete, Forget
from memrouter.stages import timed
from memrouter.store.filters import AllOf, Between, HasId, In
from memrouter.store.markers import Extent, Said, extents_of
from memrouter.store.records import Conversation, TurnRecord, tombstone, turn_point_id
from memrouter.store.store import TURN_KINDS, Store, within
from memrouter.timestamps import micros
from memrouter.writing.quotes import replace_quotes


def erase_everywhere(store: Store, event: Delete | Forget) -> int:
    with timed("erase"):
        changed = erase(store, event)
        # Listed afterwards: a generation that is added later copies this erasure as it begins.
        for other in store.others():
            erase(other, event)
    return changed


def erase(store: Store, event: Delete | Forget) -> int:
    """Returns the number of turns that were erased by this call."""
    if isinstance(event, Forget):
        extent = Extent(event.tenant, event.conversation_id, event.speaker, event.speaker_id)
        store.put_marker(extent, micros(event.timestamp))
        return _sweep(store, extent, micros(event.timestamp))
    erased = tombstone(event.tenant, event.conversation_id, event.turn_id)
    before = store.turns([erased.id]).get(erased.id)
    store.put_turns([erased], {})
    replace_quotes(store, event.tenant, event.conversation_id, {event.turn_id: None})
    return int(before is not None and before.kind != "erased")


def _sweep(store: Store, extent: Extent, until: int) -> int:
    tenant, changed = extent.tenant, 0
    covered = AllOf([within(TURN_KINDS, **extent._asdict()), Between("time", high=until)])
    chats = [extent.conversation_id] if extent.conversation_id else None
    for chat in chats or store.backend.distinct("conversation_id", covered):
        for page in store.points(AllOf([covered, In("conversation_id", [chat])]), ["turn_id"]):
            turn_ids = [point.payload["turn_id"] for point in page]
            # Before the tombstones, which no longer say whose turns they were.
            replace_quotes(store, tenant, chat, dict.fromkeys(turn_ids))
            store.put_turns([tombstone(tenant, chat, turn_id) for turn_id in turn_ids], {})
            changed += len(page)
    return changed


def mend(store: Store, records: Collection[TurnRecord], states: Iterable[Conversation]) -> None:
    """Erases from what was just written all that another writer erased meanwhile."""
    said: dict[tuple[str, str], list[Said]] = defaultdict(list)
    quoted: dict[tuple[str, str], list[Context]] = defaultdict(list)
    for record in records:
        said[record.tenant, record.conversation_id].append(_dated(record))
        if record.context:
            quoted[record.tenant, record.conversation_id].append(record.context)
    for state in states:
        quoted[state.tenant, state.conversation_id] += filter(None, state.window)

    markers = store.markers(
        e for table in (said, quoted) for key in table for e in extents_of(*key, table[key])
    )
    for key, turns in said.items():
        for extent in {e for turn in turns for e in markers.covering(*key, turn)}:
            _sweep(store, extent._replace(conversation_id=key[1]), markers.until[extent])

    ids = {turn_point_id(*key, quote.turn_id) for key in quoted for quote in quoted[key]}
    erased = among(store, ids, "erased")
    for key, quotes in quoted.items():
        if gone := [
            quote.turn_id
            for quote in quotes
            if turn_point_id(*key, quote.turn_id) in erased or markers.cover(*key, quote)
        ]:
            replace_quotes(store, *key, dict.fromkeys(gone))


def _dated(record: TurnRecord) -> TurnRecord:
    """An early edit is forgotten by its own time."""
    return record if record.timestamp else record.revised(timestamp=record.edited_at)


def among(store: Store, ids: Collection[str], kind: str) -> set[str]:
    """Those of these points that are of this kind."""
    pages = store.points(AllOf([HasId(list(ids)), within([kind])]), ()) if ids else []
    return {point.id for page in pages for point in page}
