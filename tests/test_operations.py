"""What goes wrong around a running service, on real Kafka."""

import json
import random
import shutil
import threading
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import torch
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families
from qdrant_client import QdrantClient
from structlog.testing import capture_logs

from benchmarks.faults.gate import Gate
from infra.kafka.broker import free_port
from memrouter.errors import SetupError, Unavailable
from memrouter.memory import Memory
from memrouter.routing.router import Router
from memrouter.store.inspection import held_text
from memrouter.wire import Wire
from memrouter.writing.erasure import erase_everywhere
from memrouter_consumer.kafka.clients import make_admin, make_producer
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.service import running
from tests.support.chat import change, forget, ids, question, row, turn
from tests.support.programs import eventually, rows_of, run

pytestmark = pytest.mark.kafka

QUICK_REBALANCE = {"heartbeat.interval.ms": 300, "topic.metadata.refresh.interval.ms": 300}


@pytest.fixture(autouse=True)
def _keep_everything_cheaply(bench):
    bench.fields |= {"profile": "fast", "threshold": 0}


def hats(numbers, **fields):
    return [turn(n, f"I own {n} hats.", **fields) for n in numbers]


def stored(service):
    return sorted(map(int, ids(service.memory.export())))


def caught_up(bench, service):
    eventually(lambda: bench.ingest_lag(service.memory.store.manifest.generation) == 0)


def scatter(bench, events, partitions):
    """With no key, and a conversation on every partition."""
    producer = make_producer(bench.settings())
    for number, event in enumerate(events):
        producer.produce(bench.topics.turns, event.to_json(), partition=number % partitions)
    assert producer.flush(60) == 0


def test_turns_on_any_partition_old_or_new_are_all_stored(bench):
    with running(bench.settings(kafka=QUICK_REBALANCE, batch_size=4), ["ingest"]) as service:
        scatter(bench, hats(range(20)), 3)
        admin, topic = make_admin(bench.settings()), bench.topics.turns
        admin.create_partitions([NewPartitions(topic, 5)])[topic].result()
        eventually(lambda: len(admin.list_topics(topic, 60).topics[topic].partitions) == 5)
        scatter(bench, [change("delete", 7), *hats(range(40))], 5)
        eventually(lambda: stored(service) == [n for n in range(40) if n != 7])


@pytest.mark.parametrize("while_running", [False, True])
def test_a_topic_that_was_made_again_is_read_from_its_start(bench, while_running):
    settings, topic = bench.settings(), bench.topics.turns

    def make_again():
        admin = make_admin(settings)
        admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in admin.list_topics(timeout=60).topics)
        # More than before, so that the old offsets are valid in it.
        bench.send(*hats(range(3, 10)))

    bench.send(*hats(range(3)))
    with running(settings, ["ingest"]) as service:
        caught_up(bench, service)
        if while_running:
            make_again()
            eventually(lambda: stored(service) == list(range(10)))
            return
    make_again()
    with running(settings, ["ingest"]) as service:
        eventually(lambda: stored(service) == list(range(10)))


def test_a_gap_left_by_retention_is_reported(bench):
    settings, topic = bench.settings(), bench.topics.turns
    ensure_topics(settings)
    scatter(bench, hats(range(5)), 1)
    admin = make_admin(settings)
    [future] = admin.delete_records([TopicPartition(topic, 0, 3)]).values()
    future.result()
    with capture_logs() as logs, running(settings, ["ingest"]) as service:
        eventually(lambda: stored(service) == [3, 4])
    assert [line["count"] for line in logs if "expired" in line["event"]] == [3]
    assert REGISTRY.get_sample_value("memrouter_expired_records_total", {"topic": topic}) == 3


def test_a_copy_of_an_embedded_store_may_not_join_its_group(bench, tmp_path):
    brief = {"session.timeout.ms": 6_000}
    with running(bench.settings(kafka=brief), ["ingest"]) as first:
        first.wait_until_assigned()
        caught_up(bench, first)
        shutil.copytree(tmp_path / "store", tmp_path / "copy")
        second = bench.settings(store=str(tmp_path / "copy"), kafka=brief)
        with pytest.raises(SetupError, match="cannot share"), running(second, ["ingest"]):
            pass
        bench.send(*hats([1]))
        eventually(lambda: stored(first) == [1])


def test_a_restored_store_answers_nothing_until_it_has_caught_up(bench, tmp_path):
    brief = {"session.timeout.ms": 6_000}
    for events in (hats([1, 2]), [change("delete", 1), *hats([3])]):
        if (tmp_path / "store").exists():
            shutil.copytree(tmp_path / "store", tmp_path / "backup")
        bench.send(*events)
        with running(bench.settings(kafka=brief), ["ingest"]) as service:
            caught_up(bench, service)
    bench.produce(bench.topics.questions, question("hats", mode="recall").to_json())
    restored, stop = bench.settings(store=str(tmp_path / "backup"), kafka=brief), threading.Event()

    with capture_logs() as logs:
        waits = lambda: any("restored" in line["event"] for line in logs)  # noqa: E731
        threading.Thread(target=lambda: (eventually(waits), stop.set())).start()
        with running(restored, ["query"], stop) as service:
            assert service.loops == []
    with running(restored) as service:
        [answer] = bench.wait_for(bench.topics.answers, 1)
        assert sorted(each["turn_id"] for each in answer["memories"]) == ["2", "3"]
        assert "1 hats" not in str(list(held_text(service.memory.store)))


def test_a_store_in_place_of_a_lost_one_shows_nothing_erased(bench, tmp_path, monkeypatch):
    bench.send(*hats([1, 2]), change("delete", 1))
    with running(bench.settings(), ["ingest"]) as service:
        caught_up(bench, service)
    after = {"conversation_id": "c", "turn_id": "2"}
    bench.produce(bench.topics.questions, question("hats", mode="recall", after=after).to_json())

    def late(*arguments):
        """Once the question is answered, or known to be held back."""
        held = lambda: sum("questions wait" in line["event"] for line in logs) > 2  # noqa: E731
        eventually(lambda: held() or bench.seen(bench.topics.answers))
        return erase_everywhere(*arguments)

    monkeypatch.setattr("memrouter.generation.erase_everywhere", late)
    with capture_logs() as logs, running(bench.settings(store=str(tmp_path / "new"))) as service:
        caught_up(bench, service)
        [answer] = bench.wait_for(bench.topics.answers, 1)
    assert [each["turn_id"] for each in answer["memories"]] == ["2"]


def test_a_restored_qdrant_snapshot_catches_up(bench, qdrant_url):
    name = bench.fields["topic_prefix"]
    settings = bench.settings(store=qdrant_url, collection=name, shards=2, tenant_index="off")
    qdrant = QdrantClient(qdrant_url, check_compatibility=False, timeout=300)
    with running(settings, ["ingest"]) as service:
        bench.send(*hats([1, 2]))
        caught_up(bench, service)
        snapshot = qdrant.create_snapshot(f"{name}-1").name
        bench.send(forget("tenant", timestamp=row(1, "")["timestamp"]), *hats([3]))
        caught_up(bench, service)
    collection = qdrant.get_collection(name)
    assert collection.config.params.shard_number == 2
    assert not collection.payload_schema["tenant"].params.is_tenant

    with urlopen(f"{qdrant_url}/collections/{name}-1/snapshots/{snapshot}") as saved:
        qdrant.http.snapshots_api.recover_from_uploaded_snapshot(
            f"{name}-1", wait=True, snapshot=saved.read()
        )
    with Memory(settings) as memory:
        assert ids(memory.export()) == ["1", "2"]
    with running(settings) as service:
        assert stored(service) == [2, 3]


def test_members_come_and_go_during_a_store_outage(bench, qdrant_url):
    with closing(Gate(qdrant_url)) as gate:
        settings = bench.settings(
            store=gate.url,
            collection=bench.fields["topic_prefix"],
            kafka=QUICK_REBALANCE,
            batch_size=5,
        )
        with running(settings, ["ingest"]) as first:
            with running(settings, ["ingest"]) as second:
                second.wait_until_assigned()
                scatter(bench, hats(range(30)), 3)
                gate.shut()
                scatter(bench, hats(range(30, 90)), 3)
                eventually(lambda: first.unready() and second.unready())
            gate.is_shut = False
            caught_up(bench, first)
            assert stored(first) == list(range(90))


def test_a_slow_store_pauses_consumption_and_shows_in_the_probes(bench, monkeypatch):
    port, topic = free_port(), {"topic": bench.topics.turns}

    def get(path):
        try:
            return 200, urlopen(f"http://127.0.0.1:{port}{path}").read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def metric(name, labels):
        families = text_string_to_metric_families(get("/metrics")[1])
        found = (s for f in families for s in f.samples if (s.name, s.labels) == (name, labels))
        return next((sample.value for sample in found), 0)

    def fail(*_):
        raise Unavailable("down")

    settings = bench.settings(monitor_port=port, batch_size=8)
    with running(settings, ["ingest"], monitor=True) as service:
        added = metric("memrouter_turns_total", {"op": "ADD"})
        caught_up(bench, service)
        service.wait_until_assigned()
        with monkeypatch.context() as patch:
            patch.setattr("memrouter_consumer.kafka.loop._PAUSE_AFTER_SECONDS", 0)
            patch.setattr(service.memory.store.backend, "upsert", fail)
            bench.send(*hats(range(200)))
            eventually(lambda: metric("memrouter_lag_records", topic) == 200)
            eventually(lambda: metric("memrouter_paused", topic) == 1)
            eventually(lambda: metric("memrouter_dependency_down", topic) == 1)
            assert len(service.loops[0]._queued) <= 3 * 8
            assert (get("/healthz")[0], get("/readyz")[0]) == (200, 503)
        eventually(lambda: metric("memrouter_lag_records", topic) == 0 and get("/readyz")[0] == 200)
        assert metric("memrouter_turns_total", {"op": "ADD"}) == added + 200
        assert metric("memrouter_stage_seconds_count", {"stage": "route"}) > 0
        assert metric("memrouter_searchable_seconds_count", {}) >= 200
        assert "hats" not in get("/metrics")[1]


def test_a_batch_that_exhausts_the_gpu_is_split(bench, monkeypatch):
    bench.send(*hats(range(20)))
    judge = Router.judge

    def cramped(router, cases):
        if len(cases) > 3:
            raise torch.OutOfMemoryError
        return judge(router, cases)

    monkeypatch.setattr(Router, "judge", cramped)
    with running(bench.settings(), ["ingest"]) as service:
        caught_up(bench, service)
        assert ids(service.memory.export()) == [str(n) for n in range(20)]
    assert bench.seen(bench.topics.dead_letters) == []


def test_dead_letters_are_listed_and_sent_again(bench):
    timeless = {k: v for k, v in row(1, "I keep bees.").items() if k != "timestamp"}
    with running(bench.settings(require_tenant=True), ["ingest"]):
        bench.produce(bench.topics.turns, timeless, b"{bad")
        bench.wait_for(bench.topics.dead_letters, 2)
    letters = sorted(rows_of(run("dead-letters", **bench.fields)), key=lambda each: each["offset"])
    assert [each["value"] for each in letters] == [json.dumps(timeless), "{bad"]

    result = run("dead-letters", "--resend", **bench.fields)
    assert (json.loads(result.stdout), result.returncode) == ({"published": 1, "refused": 1}, 1)
    eventually(lambda: len(bench.seen(bench.topics.turns)) == 3)
    original, _, again = sorted(bench.seen(bench.topics.turns), key=lambda r: (r.time, r.offset))
    assert Wire().event(json.loads(again.value)).timestamp == original.time


def mangled(chance, fields):
    odd = [
        None,
        "",
        " ",
        -1,
        1e308,
        2**70,
        True,
        [],
        {},
        [[[]]],
        "\ud800",
        "\0",
        "x" * 600,
        "9" * 20,
    ]
    odd += ["forget", "tenant", "0001-01-01", "2024-02-30", {"kind": None}, [{"kind": 1}], "😀"]
    names = [*fields, "type", "tenant", "scope", "metadata", "attachments", "reply_to", "visible"]
    names += ["speaker_id", "role", "limit", "after", "since", "deadline", "timestamp", "asker"]
    fields = {k: v for k, v in fields.items() if chance.random() > 0.1}
    raw = json.dumps(fields | {n: chance.choice(odd) for n in chance.sample(names, 2)}).encode()
    cut = chance.randrange(len(raw))
    return chance.choice(
        [raw] * 6 + [raw[:cut], raw[:cut] + chance.randbytes(2) + raw[cut:], b"[" * cut * 9, None]
    )


def test_ten_thousand_mangled_records_each_get_an_outcome(bench):
    chance, topics = random.Random(5), bench.topics
    shapes = [turn(1, "I keep bees."), change("edit", 1, text="x"), change("delete", 2)]
    shapes += [forget("speaker", speaker="Ben")]
    events = [json.loads(chance.choice(shapes).to_json()) for _ in range(9_000)]
    asked = json.loads(question("bees", mode="recall", rerank=False).to_json())
    settings = bench.settings(log_level="error")
    with capture_logs(), running(settings) as service:
        bench.produce(topics.turns, *(mangled(chance, fields) for fields in events))
        questions = [mangled(chance, asked) for _ in range(1_000)]
        # Without its mode a question would load the reader, which is slow and beside the point.
        bench.produce(topics.questions, *(q if q and b'"recall"' in q else b"" for q in questions))
        outputs = (topics.decisions, topics.answers, topics.dead_letters)
        eventually(lambda: sum(len(bench.seen(topic)) for topic in outputs) == 10_000, 300)
        assert not service.stop.is_set()
    assert not any(b"failed:" in record.value for record in bench.seen(topics.dead_letters))
    assert not any(b'"internal"' in record.value for record in bench.seen(topics.answers))
    assert min(len(bench.seen(topic)) for topic in outputs) > 100
