"""The read path under `default`: in the process, and through Kafka."""

from collections.abc import Iterator
from itertools import islice

from benchmarks.bench import Bench, started
from benchmarks.embedded import reply_ms
from benchmarks.ingest import decide
from benchmarks.meters import gigabytes, seconds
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
    client, questions = Client(settings), workload.sample(40, mode="answer")

    def ask() -> None:
        if any(answer.error for answer in client.ask(questions)):
            raise RuntimeError("a question failed")

    with started(settings, "serve") as workers:
        # A full batch, so that the ingest worker has taken its share of memory.
        decide(settings, list(islice(workload.traffic(ordinary()), workload.sized(512))))
        list(client.ask(questions[:1], 600))
        yield Row("Answers through Kafka", len(questions) / seconds(ask), "answers/s", bound=1.5)
        yield Row("Both workers, peak memory", gigabytes("VmHWM", workers.pid), "GB", bound=3)
