"""Routes a batch of turns and stores the outcome, the same however the batch was cut."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memrouter.messages import Context, Decision, Turn
from memrouter.models.embedder import Embedder
from memrouter.routing.cases import Case, Judge, Verdict
from memrouter.store.markers import Markers, extents_of
from memrouter.store.records import Conversation, TurnRecord, turn_point_id
from memrouter.store.store import Store
from memrouter.writing.erasure import forget
from memrouter.writing.indexer import index

_COPIED = ("tenant", "conversation_id", "turn_id", "speaker", "speaker_id", "timestamp", "role")


def as_record(turn: Turn) -> TurnRecord:
    return TurnRecord(
        kind="memory",
        **{field: getattr(turn, field) for field in _COPIED},
        reply_to=turn.reply_to,
        remember=turn.remember,
        text=turn.text,
        attachments=turn.attachments,
        metadata=None if turn.metadata is None else json.dumps(turn.metadata, ensure_ascii=False),
    )


def take_turn(state: Conversation, record: TurnRecord, window_size: int) -> Case:
    """Gives the turn its number and context, moves the window on, and says what to judge."""
    history = state.window
    if record.reply_to:
        record.context = next((s for s in history if s and s.turn_id == record.reply_to), None)
    elif history:
        record.context = history[-1]
    record.seq = state.next_seq
    state.append(None if record.remember == "never" else record.as_context(), window_size)
    return as_case(record, history)


def as_case(record: TurnRecord, history: Sequence[Context | None]) -> Case:
    return Case(
        speaker=record.speaker or "",
        role=record.role,
        text=record.full_text,
        seq=record.seq or 0,
        history=history,
        answers=record.context,
    )


@dataclass
class Admission:
    store: Store
    router: Judge
    embedder: Embedder
    threshold: float

    def admit(self, turns: Sequence[Turn]) -> list[Decision]:
        arrivals = [as_record(turn) for turn in turns]
        replied = [
            turn_point_id(t.tenant, t.conversation_id, t.reply_to) for t in turns if t.reply_to
        ]
        records = self.store.turns([*(record.id for record in arrivals), *replied])
        states = self.store.conversations((turn.tenant, turn.conversation_id) for turn in turns)
        started_at = {key: state.next_seq for key, state in states.items()}

        extents = {e for key, state in states.items() for e in extents_of(*key, state.window)}
        for record in (*arrivals, *records.values()):
            extents |= extents_of(record.tenant, record.conversation_id, [record])
        markers = self.store.markers(extents)
        for key, state in states.items():
            state.window = [None if markers.cover(*key, said) else said for said in state.window]

        fresh = self._decide(arrivals, records, states, markers)
        index(self.store, self.embedder, fresh)
        # After the points: a crash in between leaves turns that redelivery picks up again.
        self.store.put_conversations(s for k, s in states.items() if s.next_seq > started_at[k])

        if self.store.backend.shared:
            # Another worker's forget may have swept past just before these writes.
            for extent, until in self.store.markers(extents).until.items():
                if markers.until.get(extent) != until:
                    forget(self.store, extent, until)
        return [records[arrival.id].as_decision() for arrival in arrivals]

    def _decide(
        self,
        arrivals: Sequence[TurnRecord],
        records: dict[str, TurnRecord],
        states: Mapping[tuple[str, str], Conversation],
        markers: Markers,
    ) -> list[TurnRecord]:
        """The records to write, which are also added to `records`."""
        fresh, judged, cases = [], [], []
        for record in arrivals:
            key = record.tenant, record.conversation_id
            state, known = states[key], records.get(record.id)
            if known and known.kind != "early_edit":
                if known.seq is not None and known.seq >= state.next_seq:
                    # Stored just before a crash: only the window has yet to take it in.
                    take_turn(state, known if known.edited_at else record, self.router.window_size)
                continue
            if markers.cover(*key, record):
                record = record.tombstone()
            else:
                if known:
                    record.text, record.edited_at = known.text, known.edited_at
                    record.version = known.version + 1
                cases.append(take_turn(state, record, self.router.window_size))
                judged.append(record)
            records[record.id] = record
            fresh.append(record)

        for record, verdict in zip(judged, self.router.judge(cases), strict=True):
            if record.reply_to and record.context is None:
                record.context = _older_context(record, records, markers)
            self.settle(record, verdict)
        return fresh

    def settle(self, record: TurnRecord, verdict: Verdict) -> None:
        """Keeps the turn, or strips it of its text."""
        if record.remember:
            keep, record.reason = record.remember == "always", "remember"
        elif record.edited_at:
            keep, record.reason = True, "edited"
        else:
            keep = verdict.admits(self.threshold)
            record.reason = "router" if verdict.understood else "unknown_language"
        record.score, record.router = verdict.score, self.router.version
        if keep:
            record.kind, record.content_type = "memory", verdict.content_type
        else:
            record.kind = "rejected"
            record.text = record.attachments = record.metadata = record.context = None


def _older_context(
    reply: TurnRecord, records: Mapping[str, TurnRecord], markers: Markers
) -> Context | None:
    """The replied-to turn once it has left the window: only a memory still has its text."""
    assert reply.reply_to and reply.seq is not None
    key = reply.tenant, reply.conversation_id
    target = records.get(turn_point_id(*key, reply.reply_to))
    if not target or target.kind != "memory" or (target.seq or 0) >= reply.seq:
        return None
    return None if markers.cover(*key, target) else target.as_context()
