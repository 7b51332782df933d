"""The consumer loop alone, while members come and go and batches fail."""

import random
from contextlib import closing

import pytest

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import make_producer
from memrouter_consumer.kafka.crew import Crew
from memrouter_consumer.kafka.lag import lag
from memrouter_consumer.kafka.outbox import Outbox
from memrouter_consumer.kafka.topics import ensure_topics
from tests.support.programs import eventually

pytestmark = pytest.mark.kafka


class Counting:
    """Fails a third of its batches, and notes any commit that passes an unhandled record."""

    batch_size = 7

    def __init__(self, settings, handled, early, linger_ms):
        self.name = self.topic = settings.topics.turns
        self.group, self.outbox, self.linger_ms = f"{self.topic}.g", Outbox(settings), linger_ms
        self._handled, self._early, self._chance = handled, early, random.Random(len(handled))

    def handle(self, records):
        if self._chance.random() < 1 / 3:
            raise Unavailable("down")
        self._handled.update((record.partition, record.offset) for record in records)
        return []

    def starts(self, topic, committed):
        return topic.oldest | committed

    def make_durable(self, topic, offsets):
        passed = {(partition, n) for partition, end in offsets.items() for n in range(end)}
        self._early.update(passed - self._handled)


def test_no_record_is_skipped_or_committed_early_across_rebalances(bench, monkeypatch):
    monkeypatch.setattr("memrouter_consumer.kafka.loop._PAUSE_AFTER_SECONDS", 0)
    # A URL, so that members have no fixed identity. No store is opened.
    settings = bench.settings(store="http://unused", kafka={"heartbeat.interval.ms": 100})
    ensure_topics(settings)
    producer, handled, early, sent = make_producer(settings), set(), set(), []

    def member(linger_ms):
        crew = Crew([Counting(settings, handled, early, linger_ms)], settings)
        eventually(crew.loops[0].assigned.is_set)
        return closing(crew)

    def send(count):
        for _ in range(count):
            sent.append(divmod(len(sent), 3)[::-1])
            producer.produce(settings.topics.turns, b"x", partition=sent[-1][0])
        assert producer.flush(60) == 0

    # It lingers so long that it is holding half a batch when the others join.
    with member(3_000):
        for _ in range(3):
            send(4)
            with member(0):
                send(30)
        group = f"{settings.topics.turns}.g"
        eventually(lambda: lag(settings, group, settings.topics.turns) == 0)
    assert (handled, early) == (set(sent), set())
