"""The read path under `default`: in the process, and through Kafka."""

import time
from collections.abc import Iterator
from itertools import islice

from benchmarks.bench import Bench, started
from benchmarks.embedded import reply_ms
from benchmarks.ingest import decide
from benchmarks.meters import gigabytes
from benchmarks.rows import Row
from benchmarks.workload import ordinary
from memrouter.memory import Memory
from memrouter.settings import MemorySettings
from memrouter_consumer.client import Client


def recall(bench: Bench) -> Iterator[Row]:
    sample, peer = bench.workload.sample, bench.peer
    with Memory(MemorySettings(store=bench.filled_store())) as memory:
        plain = reply_ms(memory, sample(100, mode="recall", rerank=False))
        yield Row("Recall with `rerank: false`, p50", plain, "ms", peer.name, peer.search_ms, 5)
        yield Row(
            "Recall with the reranker, p50", reply_ms(memory, sample(30, mode="recall")), "ms"
        )


def answers(bench: Bench) -> Iterator[Row]:
    workload, settings = bench.workload, bench.service(store=bench.filled_store())
    questions = workload.sample(40, mode="answer")
    # Full batches, so that the ingest worker has taken its share of memory.
    turns = list(islice(workload.traffic(ordinary()), workload.sized(512)))
    with started(settings, "serve") as workers, Client(settings) as client:
        decide(settings, client.send, turns)
        client.answer(questions[0], 600)
        start = time.perf_counter()
        if any(answer.error for answer in client.answer_all(questions)):
            raise RuntimeError("a question failed")
        rate = len(questions) / (time.perf_counter() - start)
        yield Row("Answers through Kafka", rate, "answers/s", bound=1.5)
        yield Row("Both workers, peak memory", gigabytes("VmHWM", workers.pid), "GB", bound=3)
