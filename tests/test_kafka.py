"""The workers on real Apache Kafka."""

import base64
import json
import shutil
import signal
import threading
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import jsonschema
import pytest
from confluent_kafka.admin import ConfigResource, NewTopic
from structlog.testing import capture_logs

from infra.kafka.broker import SASL_PASSWORD, SASL_USER
from memrouter.errors import SetupError, Unavailable
from memrouter.wire import Wire
from memrouter_consumer.client import Client
from memrouter_consumer.kafka.clients import make_admin
from memrouter_consumer.kafka.lag import lag
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.schemas import generate
from memrouter_consumer.service import running
from tests.support.chat import corpus_rows, ids, question, row, turn, write_rows
from tests.support.programs import eventually, rows_of, run

pytestmark = pytest.mark.kafka


def test_a_log_goes_in_and_cited_answers_come_out(bench, tmp_path):
    chat = [row(1, "I adopted a greyhound yesterday."), row(2, "Oh wow!", "Ben")]
    assert run("publish", write_rows(tmp_path / "chat.jsonl", chat), **bench.fields).returncode == 0
    server = bench.serve(commit_seconds=3600)
    decisions = bench.wait_for(bench.topics.decisions, 2)
    assert [(d["turn_id"], d["op"]) for d in decisions] == [("1", "ADD"), ("2", "NOOP")]
    assert "greyhound" not in json.dumps(decisions)

    [answer] = rows_of(
        run("ask", "When did Ana adopt a greyhound?", "-c", "c", "--json", **bench.fields)
    )
    assert (answer["answer"], answer["citations"]) == (
        "7 May 2024",
        [{"conversation_id": "c", "turn_id": "1"}],
    )
    for topic, record in (("answers", answer), ("decisions", decisions[0])):
        jsonschema.validate(record, json.loads(generate()[f"{topic}.schema.json"]))
    assert "another process holds" in run("export", **bench.fields).stderr
    assert json.loads(run("status", **bench.fields).stdout)["lag"] == {"turns": 2, "questions": 1}

    server.send_signal(signal.SIGTERM)
    assert server.wait(120) == 0
    status = json.loads(run("status", **bench.fields).stdout)
    assert (status["lag"], status["memories"]) == ({"turns": 0, "questions": 0}, 1)
    assert "greyhound" not in (tmp_path / "serve.log").read_text()


def test_a_killed_worker_ends_with_the_memories_of_an_undisturbed_one(bench, memory):
    rows = corpus_rows("work", 900)
    events = [Wire().event(each) for each in sorted(rows, key=lambda each: int(each["turn_id"]))]
    memory.apply(events)

    def decided():
        records = map(json.loads, (record.value for record in bench.seen(bench.topics.decisions)))
        return len({(record["conversation_id"], record["turn_id"]) for record in records})

    for sent, start, batch_size in ((400, 0, 37), (800, 400, 11)):
        bench.send(*events[start:sent])
        worker = bench.serve("--only", "ingest", batch_size=batch_size)
        eventually(lambda: decided() > start + 60)  # noqa: B023
        worker.kill()
        worker.wait()
    bench.send(*events[800:])
    worker = bench.serve("--only", "ingest")
    eventually(lambda: decided() == len(events))
    worker.terminate()
    assert worker.wait(120) == 0
    assert run("export", **bench.fields).stdout.splitlines() == [
        m.to_json() for m in memory.export()
    ]


def test_topics_are_made_for_replay_and_a_compacted_log_is_refused(bench):
    ensure_topics(bench.settings())
    admin = make_admin(bench.settings())

    def retention(topic):
        [future] = admin.describe_configs([ConfigResource("topic", topic)]).values()
        return None if future.exception() else future.result()["retention.ms"].value

    assert eventually(lambda: retention(bench.topics.turns)) == "-1"
    assert eventually(lambda: retention(bench.topics.answers)) == "86400000"

    other = bench.settings(topic_prefix=f"c{uuid4().hex}")
    compacted = NewTopic(other.topics.turns, 1, config={"cleanup.policy": "compact"})
    admin.create_topics([compacted])[compacted.topic].result()
    eventually(lambda: retention(compacted.topic))
    with pytest.raises(SetupError, match="compacted"):
        ensure_topics(other)


def test_every_record_ends_as_a_decision_or_a_dead_letter(bench, monkeypatch):
    with running(bench.settings(), ["ingest"]) as service:
        router = service.memory.models.router
        judge = router.judge
        monkeypatch.setattr(
            router,
            "judge",
            lambda cases: [1 / 0] if any(c.text == "poison" for c in cases) else judge(cases),
        )
        huge = b"x" * 999_000
        values = [b"{bad", row(1, "I keep bees."), None, row(2, "poison"), huge, row(3, "ok")]
        bench.produce(bench.topics.turns, *values)
        letters = bench.wait_for(bench.topics.dead_letters, 4)
        assert [d["turn_id"] for d in bench.wait_for(bench.topics.decisions, 2)] == ["1", "3"]
    by_offset = {letter["offset"]: letter for letter in letters}
    assert sorted(by_offset) == [0, 2, 3, 4]
    assert base64.b64decode(by_offset[0]["value_base64"]) == b"{bad"
    assert "ZeroDivisionError" in by_offset[3]["reason"]
    assert by_offset[4]["truncated"]
    assert bench.ingest_lag(service.memory.store.manifest.generation) == 0


def test_a_turn_that_the_server_refuses_holds_up_no_other(bench, qdrant_url, monkeypatch):
    # Qdrant takes fewer than 2**20 values for a point, which a wide encoder can exceed.
    monkeypatch.setattr(
        "memrouter.writing.indexer.split_passages",
        lambda text: [text] * (2**20 // 384 + 1 if text == "vast" else 1),
    )
    shared = bench.settings(store=qdrant_url, collection=bench.fields["topic_prefix"], threshold=0)
    ensure_topics(shared)
    bench.produce(bench.topics.turns, row(1, "I keep bees."), row(2, "vast"), row(3, "And hens."))
    with running(shared, ["ingest"]) as service:
        [letter] = bench.wait_for(bench.topics.dead_letters, 1)
        assert [d["turn_id"] for d in bench.wait_for(bench.topics.decisions, 2)] == ["1", "3"]
        assert [each.turn_id for each in service.memory.export()] == ["1", "3"]
    assert letter["offset"] == 1
    assert "Qdrant refuses" in letter["reason"]


def test_a_broken_model_stops_the_worker_and_blames_no_record(bench, monkeypatch):
    with pytest.raises(ZeroDivisionError), running(bench.settings(), ["ingest"]) as service:
        monkeypatch.setattr(service.memory.models.router, "judge", lambda cases: 1 / 0)
        bench.send(turn(1, "I keep bees."))
        eventually(service.stop.is_set)
    assert bench.seen(bench.topics.dead_letters) == []
    assert bench.ingest_lag(service.memory.store.manifest.generation) == 1


@pytest.mark.parametrize("failing", ["upsert", "flush"])
def test_nothing_is_committed_while_the_store_is_down(bench, monkeypatch, failing):
    with running(bench.settings(batch_size=4, threshold=0), ["ingest"]) as service:
        service.wait_until_assigned()
        generation, attempts = service.memory.store.manifest.generation, []

        def fail(*arguments):
            attempts.append(1)
            raise Unavailable("down")

        with monkeypatch.context() as patch:
            patch.setattr("memrouter_consumer.kafka.loop._PAUSE_AFTER_SECONDS", 0)
            patch.setattr(service.memory.store.backend, failing, fail)
            bench.send(*(turn(n, f"I own {n} hats.") for n in range(30)))
            eventually(lambda: len(attempts) >= 3)
            assert bench.ingest_lag(generation) == 30
        eventually(lambda: bench.ingest_lag(generation) == 0)
        assert ids(service.memory.export()) == [str(n) for n in range(30)]


def test_a_batch_slower_than_the_poll_limit_is_done_once(bench, monkeypatch):
    limits = {"max.poll.interval.ms": 6_000, "session.timeout.ms": 6_000}
    with running(bench.settings(kafka=limits, batch_size=1), ["ingest"]) as service:
        apply, delays = service.memory.generation.apply, [9]

        def slow(events):
            threading.Event().wait(delays.pop() if delays else 0)
            return apply(events)

        monkeypatch.setattr(service.memory.generation, "apply", slow)
        bench.send(*(turn(n, "ok") for n in range(4)))
        eventually(lambda: bench.ingest_lag(service.memory.store.manifest.generation) == 0)
    assert [d["turn_id"] for d in bench.wait_for(bench.topics.decisions, 4)] == list("0123")


def test_a_restored_backup_and_a_new_store_both_catch_up_from_the_log(bench, tmp_path):
    def caught_up(**changes):
        with running(bench.settings(threshold=0, **changes), ["ingest"]) as service:
            eventually(lambda: len(list(service.memory.export())) == sent)
            return ids(service.memory.export())

    for sent in (1, 2):
        bench.send(turn(sent, f"I own {sent} hats."))
        caught_up()
        if sent == 1:
            shutil.copytree(tmp_path / "store", tmp_path / "backup")
    assert caught_up(store=str(tmp_path / "backup")) == ["1", "2"]
    assert caught_up(store=str(tmp_path / "new")) == ["1", "2"]


def test_every_request_gets_an_answer_or_a_dead_letter(bench):
    mine = f"{bench.fields['topic_prefix']}.mine"
    asked = {"conversation_ids": ["c"], "question": "bees", "mode": "recall"}
    with running(bench.settings(reply_topics=[mine]), ["query"]):
        questions = bench.topics.questions
        bench.produce(questions, {"request_id": 7}, b"{bad", asked, correlation_id="k")
        bench.produce(questions, asked | {"request_id": "sent"}, reply_topic=mine)
        bench.produce(questions, asked | {"request_id": "stray"}, reply_topic=bench.topics.turns)
        answers = {a["request_id"]: a for a in bench.wait_for(bench.topics.answers, 2)}
        assert [a["status"] for a in bench.wait_for(mine, 1)] == ["recalled"]
        assert len(bench.wait_for(bench.topics.dead_letters, 2)) == 2
    assert "conversation_ids" in answers["7"]["error"]["message"]
    assert "reply_topic" in answers["stray"]["error"]["message"]
    headers = {record.key: record.headers for record in bench.seen(bench.topics.answers)}
    assert headers[b"7"] == {"correlation_id": b"k"}
    assert bench.seen(bench.topics.turns) == []


def test_a_waiting_question_holds_up_no_other_and_is_not_committed(bench):
    settings = bench.settings()
    patient = question(
        "Where does Ana's sister live?",
        request_id="patient",
        after={"conversation_id": "c", "turn_id": "1"},
        deadline=datetime.now(UTC) + timedelta(minutes=10),
    )
    with running(settings):
        bench.produce(
            bench.topics.questions, patient.to_json(), question("hm", mode="recall").to_json()
        )
        assert [a["request_id"] for a in bench.wait_for(bench.topics.answers, 1)] == ["r"]
    assert lag(settings, settings.query_group, bench.topics.questions) == 2

    with running(settings):
        bench.wait_for(bench.topics.answers, 2)
        bench.send(turn(1, "My sister lives in Oslo."))
        answers = {a["request_id"]: a for a in bench.wait_for(bench.topics.answers, 3)}
    assert answers["patient"]["answer"] == "Oslo"
    assert lag(settings, settings.query_group, bench.topics.questions) == 0


def test_an_answer_too_large_for_a_record_sheds_memories(bench):
    with running(bench.settings(threshold=0), ["query"]) as service:
        service.memory.apply(turn(n, "hats", metadata={"pad": "x" * 60_000}) for n in range(30))
        [answer] = Client(bench.settings()).answer_all([question("hats", mode="recall")])
    assert (answer.truncated, len(answer.memories)) == (True, 16)


def test_a_question_is_not_committed_until_its_answer_is_delivered(bench):
    settings = bench.settings(kafka={"delivery.timeout.ms": 500})
    with running(settings, ["query"]), capture_logs() as logs:
        admin = make_admin(settings)
        admin.delete_topics([bench.topics.answers])[bench.topics.answers].result()
        eventually(lambda: bench.topics.answers not in admin.list_topics(timeout=60).topics)
        bench.produce(bench.topics.questions, question("bees", mode="recall").to_json())
        eventually(lambda: any("not committed" in line["event"] for line in logs))
        assert lag(settings, settings.query_group, bench.topics.questions) == 1

        ensure_topics(settings)
        assert bench.wait_for(bench.topics.answers, 1)[0]["status"] == "recalled"
        eventually(lambda: lag(settings, settings.query_group, bench.topics.questions) == 0)


def test_sasl_settings_pass_through(bench, kafka):
    if kafka[1] is None:
        pytest.skip("the container has no SASL listener")
    sasl = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": SASL_USER,
    }

    def secured(password):
        options = sasl | {"sasl.password": password}
        return bench.settings(bootstrap_servers=kafka[1].sasl_address, kafka=options)

    with running(secured(SASL_PASSWORD), ["ingest"]):
        Client(secured(SASL_PASSWORD)).send([turn(1, "I keep bees.")])
        assert bench.wait_for(bench.topics.decisions, 1)[0]["op"] == "ADD"
    with pytest.raises(SetupError, match="Authentication failed"):
        Client(secured("wrong"))


def test_two_workers_share_a_qdrant_server(bench, qdrant_url, memory):
    events = [Wire().event(each) for each in corpus_rows("support", 240)]
    memory.apply(events)
    shared = bench.settings(
        store=qdrant_url, collection=bench.fields["topic_prefix"], batch_size=16
    )
    with running(shared, ["ingest"]) as first:
        bench.send(*events[:160])
        with running(shared, ["ingest"]) as second:
            second.wait_until_assigned()
            bench.send(*events[160:])
        eventually(lambda: bench.ingest_lag(first.memory.store.manifest.generation) == 0)
        assert list(first.memory.export()) == list(memory.export())
