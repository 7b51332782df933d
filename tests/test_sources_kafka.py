"""A platform's own topics, on real Apache Kafka."""

import json
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from memrouter.messages import Forget
from memrouter_consumer.kafka.clients import make_admin
from memrouter_consumer.service import running
from tests.support.mappings import example_source, samples
from tests.support.programs import eventually, rows_of, run
from tests.support.registry import loopback_registry
from tests.test_registry import TURN, written

pytestmark = pytest.mark.kafka


def fill(bench, name, records):
    """A new topic, written in one transaction, so that it ends in markers that are no records."""
    topic = f"{bench.fields['topic_prefix']}-{name}"
    admin = make_admin(bench.settings())
    admin.create_topics([NewTopic(topic, 2)])[topic].result()
    address = bench.fields["bootstrap_servers"]
    producer = Producer({"bootstrap.servers": address, "transactional.id": topic, "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for record in records:
        producer.produce(topic, **record)
    producer.commit_transaction(60)
    return topic


def as_records(name):
    return [
        {"key": json.dumps(sample["key"]), "value": sample["value"] and json.dumps(sample["value"])}
        for sample in samples(name)
    ]


def test_mapped_topics_are_served_beside_the_turns_topic(bench):
    debezium = as_records("debezium")
    other = debezium[1] | {"value": debezium[1]["value"].replace("acme", "globex")}
    truncation = {"value": '{"op": "t"}'}
    # Older than the trial, so never read: it would be a dead letter.
    old = {"key": debezium[0]["key"], "value": "not JSON", "timestamp": 1_700_000_000_000}
    with loopback_registry() as registry:
        avro, _ = written(registry.url, "avro")
        registry.failure = 503, "down"
        sources = [
            example_source("slack") | {"topic": fill(bench, "slack", as_records("slack"))},
            example_source("debezium")
            | {"topic": fill(bench, "cdc", [old, *debezium, other, truncation])}
            | {"since": "2024-05-09", "tenants": ["acme"]},
            {"topic": fill(bench, "avro", [{"value": avro}]), "format": "avro", "turn": TURN},
        ]
        settings = bench.settings(sources=sources, registry_url=registry.url, threshold=0)
        with running(settings, ["ingest"]) as service:

            def holds(*texts):
                return lambda: sorted(m.text for m in service.memory.export()) == sorted(texts)

            kept = ["Build 512 passed", "My flight to Oslo is on Thursday."]
            eventually(holds(*kept, "I arrive on Thursday."))
            eventually(lambda: registry.asked)
            registry.failure = None
            now = datetime.now(UTC)
            bench.send(
                Forget(tenant="T01ACME", scope="speaker", speaker_id="U01BEN", timestamp=now)
            )
            eventually(holds(*kept, "secret"))
    [letter] = bench.wait_for(bench.topics.dead_letters, 1)
    assert (letter["topic"], "truncated" in letter["reason"]) == (sources[1]["topic"], True)

    # A rebuild takes in what the trial skipped, and brings back nothing that was erased.
    wider = [sources[0], example_source("debezium") | {"topic": sources[1]["topic"]}]
    fields = bench.fields | {"sources": json.dumps(wider), "threshold": 0}
    result = run("rebuild", **fields)
    assert result.returncode == 0, result.stderr
    assert sorted(m["text"] for m in rows_of(run("export", **fields))) == sorted(
        [*kept, "secret", "I adopted a greyhound yesterday.", "My flight to Oslo is on Tuesday."]
    )


def test_a_dry_run_samples_a_topic_and_leaves_no_trace(bench, tmp_path):
    spread = [record | {"partition": n % 2} for n, record in enumerate(as_records("debezium"))]
    source = example_source("debezium") | {"topic": fill(bench, "cdc", spread)}
    admin = make_admin(bench.settings())

    def traces():
        groups = admin.list_consumer_groups().result().valid
        names = [*admin.list_topics(timeout=10).topics, *(group.group_id for group in groups)]
        return [name for name in names if bench.fields["topic_prefix"] in name]

    def dry_run(source, *more):
        fields = bench.fields | {"sources": json.dumps([source])}
        return run("dry-run", "--no-route", "--json", *more, cwd=tmp_path, **fields)

    result = dry_run(source)
    assert "8 read, 1 skipped, 0 refused" in result.stderr
    assert "conversation 7 lies on 2 partitions" in result.stderr
    assert len(rows_of(dry_run(source, "--limit", 3))) == 3
    assert "has no topic" in dry_run(source | {"topic": source["topic"] + "x"}).stderr
    assert (traces(), list(tmp_path.iterdir())) == ([source["topic"]], [])
