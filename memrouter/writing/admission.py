"""Routes a batch of turns and stores the outcome, the same however the batch was cut."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memrouter.messages import Context, Decision, Turn
from memrouter.models.embedder import Embedder
from memrouter.routing.cases import Case, Judge, Verdict
from memrouter.stages import timed
from memrouter.store.markers import Markers, extents_of
from memrouter.store.records import Conversation, TurnRecord, turn_point_id
from memrouter.store.store import Store
from memrouter.writing.erasure import among, mend
from memrouter.writing.indexer import index
from memrouter.writing.precedent import Earlier, Precedent, reusable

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
    if record.seq is None:
        record.seq = state.next_seq
    state.skip_to(record.seq, window_size)
    history = state.window
    if record.reply_to:
        record.context = next((s for s in history if s and s.turn_id == record.reply_to), None)
    elif history:
        record.context = history[-1]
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
    precedent: Precedent | None = None

    def admit(self, turns: Sequence[Turn]) -> list[Decision]:
        arrivals = [as_record(turn) for turn in turns]
        replied = [
            turn_point_id(t.tenant, t.conversation_id, t.reply_to) for t in turns if t.reply_to
        ]
        # The reverse of the order of writing, so that a turn in a window is always known.
        states = self.store.conversations((turn.tenant, turn.conversation_id) for turn in turns)
        records = self.store.turns([*(record.id for record in arrivals), *replied])
        loaded = {key: state.model_copy() for key, state in states.items()}

        extents = {e for key, state in states.items() for e in extents_of(*key, state.window)}
        for record in (*arrivals, *records.values()):
            extents |= extents_of(record.tenant, record.conversation_id, [record])
        markers = self.store.markers(extents)
        for key, state in states.items():
            state.window = [None if markers.cover(*key, said) else said for said in state.window]

        earlier = self.precedent.turns(each.id for each in arrivals) if self.precedent else {}
        fresh = self._decide(arrivals, records, states, markers, earlier)
        index(self.store, self.embedder, fresh, reusable(fresh, earlier))
        # After the points: a crash in between leaves turns that redelivery picks up again.
        self.store.put_conversations(
            s for k, s in states.items() if s.next_seq > loaded[k].next_seq
        )

        decisions = {id: record.as_decision() for id, record in records.items()}
        if self.store.contended:
            # What was loaded too, in case a crash came between an earlier write and its mending.
            mend(self.store, records.values(), [*loaded.values(), *states.values()])
            # An edit on another partition can take a turn's point at the same moment.
            if lost := among(self.store, [record.id for record in fresh], "early_edit"):
                again = {a.id: t for a, t in zip(arrivals, turns, strict=True) if a.id in lost}
                decisions |= dict(zip(again, self.admit(list(again.values())), strict=True))
        return [decisions[arrival.id] for arrival in arrivals]

    def _decide(
        self,
        arrivals: Sequence[TurnRecord],
        records: dict[str, TurnRecord],
        states: Mapping[tuple[str, str], Conversation],
        markers: Markers,
        earlier: Mapping[str, Earlier],
    ) -> list[TurnRecord]:
        """The records to write, which are also added to `records`."""
        fresh, judged, cases = [], [], []
        for record in arrivals:
            key = record.tenant, record.conversation_id
            state, known, before = states[key], records.get(record.id), earlier.get(record.id)
            if known and known.kind != "early_edit":
                if known.seq is not None and known.seq >= state.next_seq:
                    # Stored just before a crash: only the window has yet to take it in.
                    record.seq = known.seq
                    take_turn(state, known if known.edited_at else record, self.router.window_size)
                continue
            if markers.cover(*key, record):
                record = record.tombstone()
            else:
                _take_over(record, known, before.record if before else None)
                case = take_turn(state, record, self.router.window_size)
                record.context = record.context or (before.record.context if before else None)
                if not (
                    self.precedent
                    and before
                    and self.precedent.decides(record, before, self.router.version)
                ):
                    cases.append(case)
                    judged.append(record)
            records[record.id] = record
            fresh.append(record)

        with timed("route"):
            verdicts = self.router.judge(cases) if cases else []
        for record, verdict in zip(judged, verdicts, strict=True):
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
            record.reject()


def _take_over(record: TurnRecord, early: TurnRecord | None, before: TurnRecord | None) -> None:
    """Gives an arrival its latest edit so far, and its number in the generation before."""
    edits = [(e.edited_at, e.text or "") for e in (early, before) if e and e.edited_at]
    if edits:
        record.edited_at, record.text = max(edits)
    if early:
        record.version = early.version + 1
    if before:
        record.seq = before.seq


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
