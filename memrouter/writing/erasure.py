"""Deletes and forgets. Each step can be repeated, so redelivery finishes an interrupted one."""

from collections.abc import Callable

from memrouter.messages import Context, Delete
from memrouter.store.filters import AllOf, Between, Condition
from memrouter.store.markers import Extent, Markers
from memrouter.store.records import Conversation, TurnRecord, tombstone
from memrouter.store.store import TURN_KINDS, Store, within

# Given a conversation id and a quoted turn, what should stand in its place.
Rewrite = Callable[[str, Context], Context | None]


def delete(store: Store, event: Delete) -> int:
    erased = tombstone(event.tenant, event.conversation_id, event.turn_id)
    before = store.turns([erased.id]).get(erased.id)
    store.put_turns([erased], {})
    replace_quotes(store, erased, None)
    return int(before is not None and before.kind != "erased")


def forget(store: Store, extent: Extent, until: int) -> int:
    store.put_marker(extent, until)
    changed = 0
    covered = AllOf([within(TURN_KINDS, **extent._asdict()), Between("time", high=until)])
    for page in store.pages(TurnRecord, covered):
        store.put_turns([record.tombstone() for record in page], {})
        changed += len(page)

    marker = Markers({extent: until})
    _rewrite_quotes(
        store,
        extent,
        Between("context_time", high=until),
        lambda where, said: None if marker.cover(extent.tenant, where, said) else said,
    )
    return changed


def replace_quotes(store: Store, turn: TurnRecord, replacement: Context | None) -> None:
    """Replaces the copies of one turn in other memories' contexts and in the window."""
    _rewrite_quotes(
        store,
        Extent(turn.tenant, turn.conversation_id),
        within(["memory"], context_turn_id=turn.turn_id),
        lambda _, said: replacement if said.turn_id == turn.turn_id else said,
    )


def _rewrite_quotes(store: Store, extent: Extent, quoting: Condition, rewrite: Rewrite) -> None:
    place = {"tenant": extent.tenant, "conversation_id": extent.conversation_id}
    for page in store.pages(TurnRecord, AllOf([within(["memory"], **place), quoting])):
        revised = [
            record.revised(context=context)
            for record in page
            if record.context
            and (context := rewrite(record.conversation_id, record.context)) != record.context
        ]
        # One that was erased in the meantime has no vectors, and needs no scrub.
        dense = store.dense_vectors([record.id for record in revised])
        store.put_turns([record for record in revised if record.id in dense], dense)

    for states in store.pages(Conversation, within(["conversation"], **place)):
        changed = []
        for state in states:
            window = [said and rewrite(state.conversation_id, said) for said in state.window]
            if window != state.window:
                state.window = window
                state.revision += 1
                changed.append(state)
        store.put_conversations(changed)
