"""Lists and counts what a store holds. It needs no model."""

from collections.abc import Iterator
from typing import Any

from memrouter.messages import HeldText, Remembered
from memrouter.store.records import Conversation, TurnRecord
from memrouter.store.store import Store, within


def export(
    store: Store,
    tenant: str | None = None,
    conversation_id: str | None = None,
    speaker: str | None = None,
    speaker_id: str | None = None,
) -> Iterator[Remembered]:
    """By tenant, then conversation, then order of arrival."""
    chosen = {"conversation_id": conversation_id, "speaker": speaker, "speaker_id": speaker_id}
    for owner in store.backend.distinct("tenant", within(["memory"], tenant=tenant, **chosen)):
        where = within(["memory"], tenant=owner, **chosen)
        for conversation in store.backend.distinct("conversation_id", where):
            one = within(["memory"], tenant=owner, **chosen | {"conversation_id": conversation})
            records = [r for page in store.pages(TurnRecord, one) for r in store.unforgotten(page)]
            records.sort(key=lambda record: (record.seq, record.turn_id))
            yield from (record.as_memory() for record in records)


def held_text(
    store: Store,
    tenant: str | None = None,
    conversation_id: str | None = None,
    speaker: str | None = None,
    speaker_id: str | None = None,
) -> Iterator[HeldText]:
    """Every copy of any text, in every generation, even one that a marker hides."""
    for generation in (store, *store.others()):
        for held_in, holder, said in _copies(generation, tenant, conversation_id):
            if speaker in (None, said.speaker) and speaker_id in (None, said.speaker_id):
                place = {"tenant": holder.tenant, "conversation_id": holder.conversation_id}
                fields = vars(said.as_memory() if held_in == "memory" else said) | place
                yield HeldText.model_validate(
                    fields | {"held_in": held_in, "generation": generation.manifest.generation}
                )


def _copies(
    store: Store, tenant: str | None, conversation_id: str | None
) -> Iterator[tuple[str, TurnRecord | Conversation, Any]]:
    place = {"tenant": tenant, "conversation_id": conversation_id}
    for records in store.pages(TurnRecord, within(["memory", "early_edit"], **place)):
        for record in records:
            yield record.kind, record, record
            if record.context:
                yield "context", record, record.context
    for states in store.pages(Conversation, within(["conversation"], **place)):
        yield from (("window", state, said) for state in states for said in state.window if said)


def counts(store: Store, tenant: str | None = None) -> dict[str, Any]:
    def count(kind: str, **fields: str) -> int:
        return store.backend.count(within([kind], tenant=tenant, **fields))

    kept = count("memory")
    turns = kept + count("rejected")
    unjudged = count("memory", reason="unknown_language")
    return {
        "conversations": count("conversation"),
        "turns": turns,
        "memories": kept,
        "erased": count("erased"),
        "share_stored": round(kept / max(turns, 1), 4),
        "share_unknown_language": round(unjudged / max(turns, 1), 4),
    }
