"""Unusual traffic against ordinary traffic, under `fast`."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice, repeat, takewhile
from threading import Event

from benchmarks.embedded import ingest_rate, reply_ms, scratch_memory
from benchmarks.meters import answer_ms
from benchmarks.rows import Row
from benchmarks.workload import Workload, ordinary
from memrouter.memory import Memory
from memrouter.messages import Answer, Period, Question, Turn

_USUAL = "ordinary traffic"
_LONG_WORDS = 10_000
_WIDE = 300
_PAUSE_MS = 50


def _rate(workload: Workload, turns: Iterable[Turn]) -> float:
    with scratch_memory(workload) as memory:
        return ingest_rate(memory, turns)


def _long_turns(workload: Workload) -> Iterator[Turn]:
    # Numbered, so that no sentence comes twice.
    turns = enumerate(workload.traffic(repeat("c")))
    words = (word for number, turn in turns for word in f"{number} {turn.text}".split())
    for turn in workload.traffic(repeat("c")):
        yield turn.model_copy(update={"text": " ".join(islice(words, _LONG_WORDS))})


def writing(workload: Workload) -> list[Row]:
    def traffic(conversation_ids: Iterable[str]) -> list[Turn]:
        return list(islice(workload.traffic(conversation_ids), workload.sized(10_000)))

    turns = traffic(ordinary())
    usual = _rate(workload, turns)
    words = sum(len(turn.text.split()) for turn in turns) / len(turns)
    busy = _rate(workload, traffic(repeat("c")))
    scattered = _rate(workload, traffic(cycle(map(str, range(2_500)))))
    long = _rate(workload, islice(_long_turns(workload), workload.sized(20)))
    return [
        Row("One busy conversation", busy, "turns/s", _USUAL, usual),
        Row("2,500 conversations, one turn each a batch", scattered, "turns/s", _USUAL, usual),
        Row(
            f"Turns of {_LONG_WORDS:,} words", long * _LONG_WORDS, "words/s", _USUAL, usual * words
        ),
    ]


def _spaced_ms(memory: Memory, questions: Iterable[Question]) -> float:
    """Back to back, most questions would crowd into the writer's idle moments.

    The pause is timed too, so that waiting for the interpreter after it counts.
    """

    def ask(question: Question) -> Answer:
        time.sleep(_PAUSE_MS / 1000)
        return memory.answer([question])[0]

    return answer_ms(ask, questions) - _PAUSE_MS


def reading(workload: Workload) -> list[Row]:
    ids = [f"c{number}" for number in range(_WIDE)]
    joined = datetime(2023, 1, 1, tzinfo=UTC)
    periods = {id: Period(since=joined + timedelta(seconds=n)) for n, id in enumerate(ids)}
    narrow, wide = workload.recalls(100, [[id] for id in ids]), workload.recalls(20, [ids])
    bounded = [question.model_copy(update={"visible": periods}) for question in wide]

    with scratch_memory(workload) as memory, ThreadPoolExecutor(1) as writer:
        ingest_rate(memory, workload.traffic(ids * workload.sized(100)))
        one, name = reply_ms(memory, narrow), f"Recall over {_WIDE} conversations"
        rows = [
            Row(f"{name}, p50", reply_ms(memory, wide), "ms", "over one", one),
            Row(
                f"{name}, each with `visible`, p50",
                reply_ms(memory, bounded),
                "ms",
                "over one",
                one,
            ),
        ]
        idle, done = _spaced_ms(memory, narrow), Event()
        flood = takewhile(lambda _: not done.is_set(), workload.traffic(ordinary("flood")))
        written = writer.submit(ingest_rate, memory, flood)
        try:
            beside = _spaced_ms(memory, narrow)
        finally:
            done.set()
    return [
        *rows,
        Row("Recall while an embedded ingest runs flat out, p50", beside, "ms", "idle", idle),
        Row("That ingest", written.result(), "turns/s"),
    ]
