"""A scratch `fast` store in this process, written to as the ingest worker writes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from tempfile import TemporaryDirectory

from benchmarks.meters import answer_ms, seconds
from benchmarks.workload import Workload, ordinary
from memrouter.memory import Memory
from memrouter.messages import Question, Turn
from memrouter.progress import batched
from memrouter_consumer.settings import Settings

_DEFAULTS = Settings()


@contextmanager
def scratch_memory(workload: Workload) -> Iterator[Memory]:
    """Warmed up. It keeps every turn, so that turns and memories are as many."""
    with (
        TemporaryDirectory() as folder,
        Memory(Settings(store=folder, profile="fast", threshold=0)) as memory,
    ):
        memory.apply(islice(workload.traffic(ordinary("warm-up")), 256))
        yield memory


def ingest_rate(memory: Memory, turns: Iterable[Turn]) -> float:
    """Turns a second, flushes included. Making the turns is not counted."""
    done, spent, flushed_at = 0, 0.0, time.monotonic()
    for batch in batched(turns, _DEFAULTS.batch_size):
        done += len(batch)
        spent += seconds(memory.apply, batch)
        if time.monotonic() - flushed_at > _DEFAULTS.commit_seconds:
            spent += seconds(memory.flush)
            flushed_at = time.monotonic()
    return done / (spent + seconds(memory.flush))


def reply_ms(memory: Memory, questions: Iterable[Question]) -> float:
    return answer_ms(lambda question: memory.answer([question])[0], questions)
