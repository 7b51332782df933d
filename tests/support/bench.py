"""One test's own topics, store and workers."""

import json
import subprocess
from contextlib import closing
from uuid import uuid4

from memrouter_consumer.client import Client
from memrouter_consumer.kafka.clients import make_producer
from memrouter_consumer.kafka.lag import lag
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.settings import Settings
from tests.support.programs import PROGRAM, environment, eventually


class Bench:
    def __init__(self, address, folder, stack):
        self.folder, self._stack, self._tails = folder, stack, {}
        self.fields = {
            "bootstrap_servers": address,
            "topic_prefix": f"t{uuid4().hex[:8]}",
            "store": str(folder / "store"),
            "partitions": 3,
            "commit_seconds": 0.2,
        }
        self.topics = self.settings().topics

    def settings(self, **changes):
        return Settings(**self.fields | changes)

    def send(self, *events):
        Client(self.settings()).send(events)

    def produce(self, topic, *values, **headers):
        producer = make_producer(self.settings())
        for value in values:
            raw = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(topic, raw, "one partition", headers=headers)
        assert producer.flush(60) == 0

    def seen(self, topic):
        """Every record of a topic so far."""
        if topic not in self._tails:
            tail = self._stack.enter_context(closing(Tail(self.settings(), topic, from_start=True)))
            self._tails[topic] = tail, []
        tail, records = self._tails[topic]
        records += tail.read(0.05)
        return records

    def wait_for(self, topic, count):
        eventually(lambda: len(self.seen(topic)) >= count)
        return [json.loads(record.value) for record in self.seen(topic)]

    def serve(self, *arguments, **changes):
        log = self._stack.enter_context((self.folder / "serve.log").open("a"))
        variables = environment(**self.fields | changes)
        process = subprocess.Popen([PROGRAM, "serve", *arguments], env=variables, stderr=log)
        self._stack.callback(lambda: (process.kill(), process.wait()))
        return process

    def ingest_lag(self, generation):
        return lag(self.settings(), self.settings().ingest_group(generation), self.topics.turns)
