"""Short ways to write turns and questions."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from memrouter.wire import Wire

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "training" / "corpus"
START = datetime(2024, 5, 8, 12, tzinfo=UTC)


def at(minutes):
    return (START + timedelta(minutes=minutes)).isoformat()


def row(number, text, speaker="Ana", **fields):
    base = {"conversation_id": "c", "turn_id": str(number), "timestamp": at(number)}
    return base | {"speaker": speaker, "text": text} | fields


def turn(*arguments, **fields):
    return Wire().event(row(*arguments, **fields))


def change(kind, number, **fields):
    base = {"type": kind, "conversation_id": "c", "turn_id": str(number), "timestamp": at(1000)}
    return Wire().event(base | fields)


def forget(scope, **fields):
    return Wire().event({"type": "forget", "scope": scope, "timestamp": at(1000)} | fields)


def question(text, **fields):
    return Wire().question(
        {"request_id": "r", "conversation_ids": ["c"], "question": text} | fields
    )


def ask(memory, text, **fields):
    return memory.answer([question(text, **fields)])[0]


def recall(memory, text, **fields):
    return memory.recall([question(text, **fields)])[0].memories


def ids(memories):
    return [memory.turn_id for memory in memories]


def corpus_rows(name, count=None):
    lines = next(CORPUS.parent.glob(f"*/{name}.jsonl")).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines[:count]]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(each) + "\n" for each in rows), encoding="utf-8")
    return path


def everything_stored(memory):
    """Every payload, windows and tombstones included, as one string."""
    from memrouter.store.store import within

    kinds = ["memory", "rejected", "erased", "early_edit", "conversation", "marker"]
    points, _ = memory.store.backend.scroll(within(kinds), 100_000, None)
    return json.dumps([point.payload for point in points], ensure_ascii=False)
