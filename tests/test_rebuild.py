"""`rebuild` and `forget`, on real Kafka, with the embedded store and with a Qdrant server."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from memrouter.errors import SetupError, Unavailable
from memrouter.memory import Memory
from memrouter.models.embedder import Embedder
from memrouter.store.inspection import held_text
from memrouter.store.opening import open_store
from memrouter.wire import Wire
from memrouter_consumer.client import Client
from memrouter_consumer.kafka.clients import make_admin
from memrouter_consumer.rebuild.orders import Order, hand_over
from memrouter_consumer.rebuild.steps import Rebuild
from memrouter_consumer.service import running
from tests.support.chat import change, corpus_rows, forget, ids, question, row, turn, write_rows
from tests.support.programs import eventually, rows_of, run

pytestmark = pytest.mark.kafka

CHAT = [Wire().event(each) for each in corpus_rows("work", 150)]
SECRET = turn(1, "My locker code is zanzibar.", "Zed")


@pytest.fixture(params=["edge", "server"])
def anywhere(request, bench):
    bench.fields["profile"] = "fast"
    if request.param == "server":
        url = request.getfixturevalue("qdrant_url")
        bench.fields |= {"store": url, "collection": bench.fields["topic_prefix"]}
    return bench


def rebuild(bench, action="rebuild", report=lambda *_: None, stop=None, served=False, **models):
    settings, order = bench.settings(profile=None), Order(action=action, models=models)
    if served and settings.folder:
        return hand_over(settings.folder, order, report)
    with closing(open_store(settings)) as store:
        return Rebuild(settings, store.catalog, order, report, stop or threading.Event()).run()


def ingest(bench, *events, **changes):
    bench.send(*events)
    with running(bench.settings(**changes), ["ingest"]) as service:
        eventually(lambda: bench.ingest_lag(service.memory.store.manifest.generation) == 0)
        return list(service.memory.export())


def exported(bench):
    with Memory(bench.settings(profile=None)) as memory:
        return list(memory.export())


def files_with(folder, word):
    """By grep, which steps over the holes in sparse files."""
    return subprocess.run(["grep", "-rl", word, folder], capture_output=True).stdout


def test_the_same_settings_give_the_same_memory_and_encode_nothing(anywhere, monkeypatch):
    first = CHAT[3].model_dump(include={"conversation_id"})
    changes = [
        change("edit", CHAT[5].turn_id, text="It moved to Friday.", **first),
        change("delete", CHAT[8].turn_id, **first),
        forget("speaker", speaker=CHAT[100].speaker, timestamp=CHAT[110].timestamp),
    ]
    before = ingest(anywhere, *CHAT, *changes, *CHAT[:20], threshold=0.5)
    decided = len(anywhere.wait_for(anywhere.topics.decisions, 173))
    encoded, passages = [], Embedder.passages
    monkeypatch.setattr(Embedder, "passages", lambda e, t: encoded.extend(t) or passages(e, t))

    result = rebuild(anywhere)
    assert (result["replayed"], result["carried_over"]) == (173, 0)
    assert exported(anywhere) == before
    assert encoded == []
    assert anywhere.ingest_lag(result["generation"]) == 0
    assert len(anywhere.seen(anywhere.topics.decisions)) == decided


def test_what_the_log_no_longer_holds_is_carried_over(anywhere):
    ingest(anywhere, turn(1, "I keep bees."), turn(2, "I sail."), turn(3, "I ski."), threshold=0)
    admin, topic = make_admin(anywhere.settings()), anywhere.topics.turns
    for future in admin.delete_records([TopicPartition(topic, n, -1) for n in range(3)]).values():
        future.result()
    later = [change("edit", 1, text="I keep hens."), turn(4, "I knit."), turn(5, "I row.")]
    ingest(anywhere, *later, threshold=0)
    with Memory(anywhere.settings(threshold=0)) as memory:
        memory.apply([turn(6, "I am in no log."), change("edit", 4, text="I weave.")])
        before = list(memory.export())
    # The store has not read this one.
    anywhere.send(change("delete", 2))

    assert rebuild(anywhere, profile="default", threshold=0)["carried_over"] == 3
    before[2].context = None
    assert exported(anywhere) == [before[0], *before[2:]]
    with Memory(anywhere.settings(profile=None)) as memory:
        assert memory.store.manifest.encoder.model == "intfloat/e5-small-v2"
        memory.apply([turn(7, "Nice.", "Ben")])
        assert list(memory.export())[-1].context.text == "I am in no log."
        assert memory.recall([question("poultry")])[0].memories[0].text == "I keep hens."


def test_workers_answer_and_ingest_through_a_hold_a_switch_and_an_undo(anywhere, open_memory):
    calm = open_memory(threshold=0)
    calm.apply(CHAT)
    anywhere.send(SECRET, *CHAT[:60])
    settings, done = anywhere.settings(), threading.Event()
    asked = question("the", conversation_ids=[CHAT[0].conversation_id], mode="recall", limit=500)
    asked.rerank = False

    def keep_busy():
        client, counts = Client(settings), []
        for event in CHAT[60:]:
            client.send([event])
            if not done.is_set():
                counts += [len(answer.memories) for answer in client.answer_all([asked])]
        return counts

    with running(settings) as service, ThreadPoolExecutor(1) as thread:
        memory, client = service.memory, Client(settings)
        anywhere.wait_for(anywhere.topics.decisions, 61)
        old = memory.store.manifest.generation
        assert not rebuild(anywhere, "hold", served=True, threshold=0)["switched"]
        in_use, held = client.answer_all([asked, asked.model_copy(update={"standby": True})])
        assert len(in_use.memories) < len(held.memories)
        assert client.change(forget("speaker", speaker="Zed"), 60).changed == 1
        assert list(held_text(memory.store, speaker="Zed")) == []

        busy = thread.submit(keep_busy)
        new = rebuild(anywhere, "switch", served=True)["generation"]
        done.set()
        counts = busy.result()
        assert counts == sorted(counts)
        eventually(lambda: anywhere.ingest_lag(new) == 0)
        assert list(memory.export()) == list(calm.export())
        decisions = anywhere.wait_for(anywhere.topics.decisions, len(CHAT) + 2)
        assert len(decisions) == len(CHAT) + 2

        assert rebuild(anywhere, "undo", served=True)["generation"] == old
        client.send([turn(2, "I am allergic to peanuts.")])
        eventually(lambda: ids(memory.export(conversation_id="c")) == ["2"])
        assert memory.store.manifest.generation == old
        assert memory.counts()["turns"] == len(CHAT) + 1 > memory.counts()["memories"]
        assert rebuild(anywhere, "drop", served=True) == {"dropped": new}


def test_a_stopped_rebuild_resumes_and_others_can_join_it(anywhere):
    before = ingest(anywhere, *CHAT)
    stop = threading.Event()
    with pytest.raises(Unavailable, match="run it again"):
        rebuild(anywhere, report=lambda step, *_: "Carrying" in step and stop.set(), stop=stop)
    with pytest.raises(SetupError, match="other settings"):
        rebuild(anywhere, threshold=0.9)
    anywhere.send(turn(1, "I am allergic to peanuts."))
    with ThreadPoolExecutor(1) as thread:
        helped = None
        if not anywhere.settings().folder:
            joined = threading.Event()
            helped = thread.submit(rebuild, anywhere, "join", lambda *_: joined.set())
            joined.wait(120)
        replayed = rebuild(anywhere)["replayed"]
    assert replayed + (helped.result()["replayed"] if helped else 0) == 1
    assert len(exported(anywhere)) == len(before) + 1

    # No worker had seen that turn, so it is still owed its decision.
    ingest(anywhere)
    assert len(anywhere.wait_for(anywhere.topics.decisions, 151)) == 151


def test_it_ends_on_empty_and_transactional_partitions(bench):
    ingest(bench)
    producer = Producer({"bootstrap.servers": bench.settings().brokers, "transactional.id": "t"})
    producer.init_transactions(60)
    for number, finish in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(bench.topics.turns, turn(number, "I keep bees.").to_json(), "c")
        producer.flush(60)
        finish(60)
    assert rebuild(bench)["replayed"] == 1
    assert ids(exported(bench)) == ids(ingest(bench)) == ["0"]


def test_forgotten_text_leaves_the_folder_with_a_rebuild(bench, tmp_path):
    other = turn(3, "My safe code is quillon.", conversation_id="d")
    ingest(bench, SECRET, turn(2, "I keep bees."), other, turn(4, "I sail."), threshold=0)
    rows = rows_of(run("export", "--all-text", "--speaker", "Zed", **bench.fields))
    assert sorted(each["held_in"] for each in rows) == ["context", "memory", "window"]
    assert "fed by Kafka" in run("forget", "--speaker", "Zed", store=tmp_path / "store").stderr

    with running(bench.settings(), ["ingest"]):
        [receipt] = rows_of(run("forget", "--speaker", "Zed", "--wait", **bench.fields))
        assert (receipt["scope"], receipt["changed"]) == ("speaker", 1)
    # No worker is there to apply these.
    assert run("forget", "-c", "d", "--turn", "3", **bench.fields).returncode == 0
    at_once = run("forget", "-c", "c", "--turn", "4", "--store", tmp_path / "store", **bench.fields)
    assert json.loads(at_once.stdout)["changed"] == 1
    bench.send(SECRET)
    assert files_with(tmp_path / "store", "zanzibar")

    result = run("rebuild", **bench.fields)
    assert json.loads(result.stdout)["memories"] == 1, result.stderr
    assert files_with(tmp_path / "store", "bees")
    assert not files_with(tmp_path / "store", "zanzibar")
    assert not files_with(tmp_path / "store", "quillon")
    assert json.loads(run("status", **bench.fields).stdout)["standby"]["state"] == "previous"


def test_a_store_with_no_log_forgets_and_rebuilds_by_itself(tmp_path):
    store = tmp_path / "store"
    chat = write_rows(
        tmp_path / "chat.jsonl", [row(1, "I am in zanzibar."), row(2, "I keep bees.")]
    )
    run("ingest", chat, store=store, threshold=0, profile="fast")
    assert "--scope tenant" in run("forget", store=store).stderr
    assert "speaker" in run("forget", "-c", "c", "--speaker", "", store=store).stderr
    [receipt] = rows_of(run("forget", "-c", "c", "--until", row(1, "")["timestamp"], store=store))
    assert receipt["changed"] == 1
    assert json.loads(run("rebuild", store=store).stdout)["carried_over"] == 1
    assert not files_with(store, "zanzibar")
    assert [each["text"] for each in rows_of(run("export", store=store))] == ["I keep bees."]


@pytest.mark.parametrize("finished", [False, True])
def test_a_purge_that_was_cut_short_loses_nothing(open_memory, tmp_path, finished):
    with open_memory(keep_open=False, store=str(tmp_path), threshold=0) as memory:
        memory.apply([turn(1, "I keep bees.")])
        shard = tmp_path / memory.store.manifest.generation
    if finished:
        shard.rename(shard.with_suffix(".copy"))
    shard.with_suffix(".replaced" if finished else ".copy").mkdir()
    assert ids(open_memory(store=str(tmp_path)).export()) == ["1"]
    assert [each for each in tmp_path.iterdir() if each.is_dir()] == [shard]
