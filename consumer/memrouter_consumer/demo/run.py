"""Publishes a chat, shows what was kept, and asks about it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from memrouter.errors import Unavailable
from memrouter.formats.entries import ReadOptions
from memrouter.formats.jsonl import read_all
from memrouter.messages import MAX_CONVERSATIONS, Decision, Event, Turn
from memrouter.progress import batched
from memrouter.wire import load_object
from memrouter_consumer.cli.terminal import (
    Reading,
    complain,
    plain,
    show_answer,
    show_unknown_language,
    verdict,
)
from memrouter_consumer.client import Client
from memrouter_consumer.demo.broker import in_process_broker
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.logs import configure_logs
from memrouter_consumer.service import Service, running
from memrouter_consumer.settings import Settings

HERE = Path(__file__).parent
_SHOWN_TURNS = 60
# The broker silently drops what is past 5 MiB, so no more than this is ever unread.
_ROUND_BYTES = 500_000


def run_demo(
    settings: Settings, store: str | None, file: Path | None, how: ReadOptions, asked: Sequence[str]
) -> int:
    """Returns how many rows were refused."""
    configure_logs("warning")
    reading = Reading([file or HERE / "chat.jsonl"], "Routing")
    events = reading.events(settings.wire, how)
    first = list(islice(events, 1))
    if not first and reading.refused:
        return reading.refused
    complain("Loading the models. The first run downloads about 1.2 GB and converts it.")
    with (
        TemporaryDirectory() as scratch,
        in_process_broker(settings.model_copy(update={"store": store or scratch})) as settings,
        running(settings) as service,
        Client(settings) as client,
    ):
        tally: Counter[str] = Counter()
        conversations: dict[str, dict[str, None]] = defaultdict(dict)
        for turn, decision in _route(service, client, settings, chain(first, events)):
            tally.update(["turns", decision.op, decision.reason])
            conversations[turn.tenant][turn.conversation_id] = None
            if tally["turns"] <= _SHOWN_TURNS:
                print(plain(f"{verdict(decision):<16}{turn.speaker}: {turn.text}")[:100])
        print(f"\nKept {tally['ADD']:,} of {tally['turns']:,} turns.")
        share = tally["unknown_language"] / max(tally["turns"], 1)
        show_unknown_language(share, service.memory.models.profile_name)

        questions = [
            settings.wire.question(
                {
                    "request_id": number,
                    "tenant": tenant,
                    "conversation_ids": list(ids)[:MAX_CONVERSATIONS],
                    "question": text,
                }
            )
            for number, text in enumerate(asked)
            for tenant, ids in conversations.items()
        ]
        if not asked and not file:
            ours = {"tenant": how.tenant or "default"}
            questions = read_all(
                HERE / "questions.jsonl", lambda f: settings.wire.question(f | ours)
            )
        if not questions:
            complain('Add -q "your question" to ask about this chat.')
        # One at a time, for the same limit of the broker's.
        for question in questions:
            print(f"\nQ: {plain(question.question)}", flush=True)
            [answer] = client.answer_all([question], 3_600, service.stop.is_set)
            show_answer(answer, "   ")
    return reading.refused


def _route(
    service: Service, client: Client, settings: Settings, events: Iterable[Event]
) -> Iterator[tuple[Turn, Decision]]:
    topics = settings.topics
    with (
        closing(Tail(settings, topics.decisions)) as outcomes,
        closing(Tail(settings, topics.dead_letters)) as dead,
    ):
        for sent in batched(events, _ROUND_BYTES, lambda event: len(event.to_json().encode())):
            awaited, decisions = client.send(sent), {}
            while awaited > 0:
                if service.stop.is_set():
                    raise Unavailable("a worker stopped")
                awaited -= len(list(dead.read(0)))
                for record in outcomes.read(0.05):
                    awaited -= 1
                    if (fields := load_object(record.value))["type"] == "decision":
                        made = Decision.model_validate(fields)
                        decisions[made.tenant, made.conversation_id, made.turn_id] = made
            for turn in (event for event in sent if isinstance(event, Turn)):
                if decision := decisions.get((turn.tenant, turn.conversation_id, turn.turn_id)):
                    yield turn, decision
