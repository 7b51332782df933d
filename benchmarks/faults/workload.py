"""A seeded log of turns, edits, erasures and repeats, from this project's corpus."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from memrouter.formats.jsonl import read_all
from memrouter.messages import Event, JsonObject, Turn
from memrouter.wire import Wire

CORPUS = Path(__file__).parents[2] / "training" / "corpus"
# A forget across conversations races with their turns, so what the router is shown may differ
# from run to run. This tenant has such forgets, and keeps every turn.
RACING = "racing"
_START = datetime(2024, 1, 1, tzinfo=UTC)


def workload(turns: int, conversations: int, seed: int) -> list[Event]:
    """Each text ends in a mark of its own, `#` and a number, by which copies are found."""
    chance, wire = random.Random(seed), Wire()
    texts = [text for f in sorted(CORPUS.glob("*.jsonl")) for text in read_all(f, _text)]
    places = [chance.randrange(len(texts)) for _ in range(conversations)]
    said: list[Turn] = []
    events: list[Event] = []
    for number in range(turns):
        chat = chance.randrange(conversations)
        places[chat] += 1
        racing = chat % 10 == 0
        now = {"timestamp": _START + timedelta(seconds=number)}
        fields = {
            "tenant": RACING if racing else f"t{chat % 3}",
            "conversation_id": f"c{chat}",
            "turn_id": number,
            "speaker": f"P{(chat + chance.randrange(2)) % 40}",
            "text": f"{texts[places[chat] % len(texts)]} #{number}",
            "remember": "always" if racing else None,
        }
        said.append(wire.validate(Turn, fields | now))
        events.append(said[-1])

        # Mostly a recent turn, which is still in its window.
        target = chance.choice(said[-3 * conversations :] if chance.random() < 0.7 else said)
        if chance.random() < 0.01:
            events.append(target)
        elif change := _change(chance, target, number):
            events.append(wire.event(change | now | {"event_id": number}))
    return events


def _text(fields: JsonObject) -> str:
    return str(fields["text"])


def _change(chance: random.Random, target: Turn, number: int) -> JsonObject | None:
    roll, tenant = chance.random(), {"tenant": target.tenant}
    place = tenant | {"conversation_id": target.conversation_id}
    if roll < 0.01:
        text = f"Correction: it was {number} #{target.turn_id}"
        return place | {"type": "edit", "turn_id": target.turn_id, "text": text}
    if roll < 0.017:
        return place | {"type": "delete", "turn_id": target.turn_id}
    if roll < 0.018:
        return place | {"type": "forget", "scope": "conversation"}
    speaker = {"type": "forget", "speaker": target.speaker}
    if roll < 0.02:
        return place | speaker | {"scope": "speaker_in_conversation"}
    if roll < 0.023 and target.tenant == RACING:
        return tenant | speaker | {"scope": "speaker"}
    return None
