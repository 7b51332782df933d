"""Feeds one log to workers under faults and to an undisturbed store, and compares the two."""

import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from benchmarks.faults.fleet import Fleet
from benchmarks.faults.gate import Gate
from benchmarks.faults.workload import RACING, workload
from infra.kafka.broker import real_kafka
from memrouter.memory import Memory
from memrouter.messages import Event, Question, Turn
from memrouter.progress import in_batches
from memrouter.settings import MemorySettings
from memrouter.store import inspection
from memrouter.store.opening import open_store
from memrouter.store.records import TurnRecord
from memrouter.store.store import Store, within
from memrouter_consumer.client import Client
from memrouter_consumer.kafka.lag import lag
from memrouter_consumer.kafka.outbox import Outbox, Outgoing
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.settings import Settings

_QUESTIONS_PER_FAULT = 4
_PATIENCE = 300


@dataclass
class Outcome:
    events: int
    questions: int
    memories: int
    erased: int
    faults: Counter[str]
    # Each must be zero.
    violations: dict[str, int] = field(default_factory=dict)


class Outputs:
    """What has come out on the topics so far."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        topics = settings.topics
        self._tails = [
            stack.enter_context(closing(Tail(settings, topic, from_start=True)))
            for topic in (topics.decisions, topics.answers, topics.dead_letters)
        ]
        self.applied: set[tuple[str, str]] = set()
        self.answered: set[str] = set()
        self.failures = 0

    def read(self) -> None:
        decisions, answers, dead = (
            [json.loads(r.value) for r in t.read(0.02)] for t in self._tails
        )
        self.applied |= {(d["type"], d.get("event_id") or d["turn_id"]) for d in decisions}
        self.answered |= {a["request_id"] for a in answers if a["status"] == "recalled"}
        self.failures += len(dead) + sum(a["status"] != "recalled" for a in answers)


def _expected(events: Sequence[Event]) -> set[tuple[str, str]]:
    return {
        ("decision", e.turn_id) if isinstance(e, Turn) else ("receipt", e.event_id or "")
        for e in events
    }


def _disturb(
    settings: Settings,
    fleet: Fleet,
    outputs: Outputs,
    events: Sequence[Event],
    count: int,
    seed: int,
) -> tuple[Counter[str], set[str]]:
    """Each fault strikes part of the way through a slice of the log."""
    chance, client, outbox = random.Random(seed), Client(settings), Outbox(settings)
    faults = [fleet.faults[number % len(fleet.faults)] for number in range(count)]
    chance.shuffle(faults)
    asked: set[str] = set()

    def wait_until(done: Callable[[], bool]) -> None:
        limit = time.monotonic() + _PATIENCE
        while not done():
            if time.monotonic() > limit:
                raise TimeoutError(f"{len(outputs.applied):,} applied, and no more:\n{fleet.log()}")
            fleet.tend()
            outputs.read()

    sent = 0
    slices = in_batches(events, -(-len(events) // count))
    for fault, some in zip(faults, slices, strict=True):
        client.send(some)
        for turn in chance.sample([e for e in some if isinstance(e, Turn)], _QUESTIONS_PER_FAULT):
            question = Question(
                request_id=f"q{turn.turn_id}",
                tenant=turn.tenant,
                conversation_ids=[turn.conversation_id],
                question=turn.text[:200],
                mode="recall",
                rerank=False,
            )
            outbox.send(Outgoing(settings.topics.questions, turn.turn_id, question.to_json()))
            asked.add(question.request_id)
        outbox.confirm(_PATIENCE)
        goal = len(_expected(events[: sent + int(len(some) * chance.uniform(0.1, 0.5))]))
        wait_until(lambda: len(outputs.applied) >= goal)  # noqa: B023
        sent += len(some)
        print(f"{len(outputs.applied):,} of {sent:,} applied: {fault.__name__}", file=sys.stderr)
        fault()

    wanted = _expected(events)
    wait_until(lambda: wanted <= outputs.applied and asked <= outputs.answered)
    # The last workers may still be repeating what was not committed.
    group = settings.ingest_group(_generation(settings))
    wait_until(lambda: lag(settings, group, settings.topics.turns) == 0)
    return Counter(fault.__name__ for fault in faults), asked


def _generation(settings: Settings) -> str:
    if settings.folder:
        return str(json.loads((settings.folder / "current.json").read_bytes())["generation"])
    with closing(open_store(settings)) as store:
        return store.manifest.generation


def _view(store: Store) -> tuple[list[tuple[str, Any]], set[str]]:
    """Each memory's content by turn id, and the ids of erased turns."""
    memories = [
        (m.turn_id, m.text if m.tenant == RACING else (m.text, m.content_type, m.score, m.context))
        for m in inspection.export(store)
    ]
    pages = store.pages(TurnRecord, within(["erased"]))
    return memories, {record.turn_id for page in pages for record in page}


def fault_run(
    turns: int, conversations: int, faults: int, seed: int, qdrant: str | None
) -> Outcome:
    events = workload(turns, conversations, seed)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        with Memory(MemorySettings(store=str(folder / "calm"), profile="fast")) as calm:
            for batch in in_batches(events, 1_000):
                calm.apply(batch)
            wanted, erased = _view(calm.store)

        address, broker = stack.enter_context(real_kafka())
        gate = stack.enter_context(closing(Gate(qdrant))) if qdrant else None
        fields: dict[str, Any] = {
            "bootstrap_servers": address,
            "store": gate.url if gate else str(folder / "store"),
            "collection": f"faults-{uuid4().hex[:8]}",
            "profile": "fast",
            "commit_seconds": 2,
            "batch_size": min(256, max(8, turns // faults // 16)),
        }
        settings, log = Settings(**fields), folder / "serve.log"
        Client(settings)
        outputs = Outputs(settings, stack)
        with closing(Fleet(fields, broker, gate, log, random.Random(seed))) as fleet:
            struck, asked = _disturb(settings, fleet, outputs, events, faults, seed)

        store = stack.enter_context(closing(open_store(settings)))
        memories, _ = _view(store)
        got, want = dict(memories), dict(wanted)
        held = {each.text.rpartition("#")[2] for each in inspection.held_text(store)}
        outcome = Outcome(len(events), len(asked), len(got), len(erased), struck)
        outcome.violations = {
            "lost": len(want.keys() - got.keys()),
            "extra": len(got.keys() - want.keys()),
            "different": sum(got[id] != want[id] for id in got.keys() & want.keys()),
            "duplicated": len(memories) - len(got),
            "resurrected": len(erased & held),
            "with_no_decision_or_receipt": len(_expected(events) - outputs.applied),
            "unanswered": len(asked - outputs.answered),
            "dead_letters_or_errors": outputs.failures,
        }
        return outcome
