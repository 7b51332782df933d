"""The write path through Kafka: full load, half load, and a rebuild of the result."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import numpy as np

from benchmarks.bench import Bench, started, summary_of
from benchmarks.meters import gigabytes, seconds
from benchmarks.rows import Row
from benchmarks.workload import ordinary
from memrouter.messages import Decision, Turn, searchable
from memrouter.models.embedder import Embedder
from memrouter.models.runtime import Runtime
from memrouter.passages import split_passages
from memrouter.profiles import PROFILES
from memrouter_consumer.client import Client
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.settings import Settings

# Rounds, and turns in each. A machine's speed drifts, so the encoder is timed after every round.
_ROUNDS = {"default": (4, 2_000), "fast": (1, 40_000)}
_TIMES_PEER = {"default": 5, "fast": 75}
_HALF_LOAD_SECONDS = 12

Decided = dict[tuple[str, str], tuple[Decision, float]]


def rate_name(profile: str) -> str:
    return f"Ingest, `{profile}`, Kafka to searchable"


def _key(turn: Turn | Decision) -> tuple[str, str]:
    return turn.conversation_id, turn.turn_id


def decide(
    settings: Settings,
    send: Callable[[Sequence[Turn]], int],
    turns: Sequence[Turn],
    rate: float = np.inf,
) -> Decided:
    """Publishes at this rate. Each decision comes with the seconds since its turn was due.

    A decision is sent once its turn is searchable.
    """

    def publish() -> None:
        sent = 0
        while sent < len(turns):
            time.sleep(max(start + sent / rate - time.perf_counter(), 0))
            due = int(min((time.perf_counter() - start) * rate + 1, len(turns)))
            sent += send(turns[sent:due])

    arrivals: list[tuple[bytes, float]] = []
    with closing(Tail(settings, settings.topics.decisions)) as tail, ThreadPoolExecutor(1) as pool:
        start = time.perf_counter()
        publisher = pool.submit(publish)
        while len(arrivals) < len(turns):
            if not (heard := [(record.value, time.perf_counter()) for record in tail.read(300)]):
                publisher.result()
                raise TimeoutError("the worker has stopped")
            arrivals += heard
    due_at = {_key(turn): start + place / rate for place, turn in enumerate(turns)}
    decisions = [(Decision.model_validate_json(value), at) for value, at in arrivals]
    return {_key(each): (each, at - due_at[_key(each)]) for each, at in decisions}


def rate_of(decided: Decided) -> float:
    return len(decided) / max(delay for _, delay in decided.values())


def _encoder_seconds(embedder: Embedder, turns: Sequence[Turn], decided: Decided) -> float:
    """If encoding the kept ones, sorted by length, were the only work."""
    passages = [
        f"{turn.speaker}: {passage}"
        for turn in turns
        if decided[_key(turn)][0].op == "ADD"
        for passage in split_passages(searchable(turn.text, turn.attachments))
    ]
    embedder.passages(passages[:8])
    return seconds(embedder.passages, passages)


def through_kafka(bench: Bench, profile: str) -> Iterator[Row]:
    workload, settings = bench.workload, bench.service(profile=profile)
    traffic, (rounds, size) = workload.traffic(ordinary()), _ROUNDS[profile]
    embedder = Embedder(PROFILES[profile].encoder, Runtime.choose())
    with started(settings, "serve", "--only", "ingest") as worker, Client(settings) as client:
        decide(settings, client.send, list(islice(traffic, 50)))
        done, spent, encoding = 0, 0.0, 0.0
        for _ in range(rounds):
            turns = list(islice(traffic, workload.sized(size)))
            decided = decide(settings, client.send, turns)
            done, spent = done + len(turns), spent + len(turns) / rate_of(decided)
            if profile == "default":
                encoding += _encoder_seconds(embedder, turns, decided)
        rate = done / spent
        paced = list(islice(traffic, workload.sized(round(_HALF_LOAD_SECONDS * rate / 2))))
        at_half = decide(settings, client.send, paced, rate / 2)
        delays = [1000 * delay for _, delay in at_half.values()]
        peak = gigabytes("VmHWM", worker.pid)

    yield bench.against_peer(rate_name(profile), rate, _TIMES_PEER[profile])
    if profile == "default":
        yield Row("The same ingest", rate, "turns/s", "its encoder alone", done / encoding, 0.85)
    name = f"Publish to searchable at half load, `{profile}`, p99"
    yield Row(name, float(np.quantile(delays, 0.99)), "ms", bound=500)
    yield Row(f"Ingest worker, `{profile}`, peak memory", peak, "GB", bound=1.5)
    rebuilt = summary_of(settings, "rebuild")
    name = f"Rebuild, `{profile}`, same encoder, {rebuilt['replayed']:,} turns"
    yield bench.against_peer(name, rebuilt["replayed"] / rebuilt["seconds"], 75)
