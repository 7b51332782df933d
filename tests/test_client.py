"""The Python clients on real Kafka, and the page that describes them."""

# ruff: noqa: F811

import asyncio
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import NewPartitions

import memrouter
from memrouter import Answer, BadRecord, Forget, Turn, Unavailable
from memrouter_consumer import AsyncClient, Client, NoReceipt
from memrouter_consumer.kafka.clients import make_admin, make_producer
from tests.support.api import examples, idle, live  # noqa: F401
from tests.support.chat import ids, question, turn
from tests.support.programs import environment, eventually

pytestmark = pytest.mark.kafka


def client_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("memrouter-")}


def answer_by_hand(bench, number, partition=0, value=None):
    """Plays the query worker for the question that came `number`th."""
    bench.wait_for(bench.topics.questions, number)
    asked = bench.seen(bench.topics.questions)[number - 1]
    value = value or Answer(request_id=str(number), tenant="t", status="not_found").to_json()
    producer = make_producer(bench.settings())
    producer.produce(bench.topics.answers, value, partition=partition, headers=asked.headers)
    assert producer.flush(120) == 0


def test_the_examples_print_what_they_say(live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(examples("python.md", "python"))
    prefix = live.fields["topic_prefix"]
    monkeypatch.setenv("MEMROUTER_TOPIC_PREFIX", prefix)
    code = code.replace("localhost:9092", live.fields["bootstrap_servers"])
    code = re.sub(r"\bSettings\(", f"Settings(topic_prefix='{prefix}', ", code)
    printed = []
    exec(code, {"print": lambda *values: printed.append(" ".join(map(str, values)))})
    # The first one asks before anything was said.
    assert printed == ["None", *re.findall(r"print\(.*\)  # (.*)", code)]


def test_a_program_with_a_client_loads_no_model_library_and_exits_cleanly(live):
    program = (
        "import sys; from memrouter import Turn; from memrouter_consumer import Client\n"
        "client = Client(); print(client.recall('bees', 'none').status)\n"
        "heavy = {'torch', 'ctranslate2', 'numpy', 'tokenizers', 'qdrant_edge', 'fastapi'}\n"
        "print(heavy & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=environment(**live.fields),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "recalled\nset()\n", "")


def test_every_public_name_loads():
    assert all(getattr(memrouter, name) for name in memrouter.__all__)
    assert not hasattr(memrouter, "Lineup")


def test_threads_and_clients_that_share_a_request_id_get_their_own_answers(live):
    def converse(number):
        client, where = clients[number % 2], f"room {number}"
        said = turn(number, f"I keep {number} hives.", conversation_id=where, remember="always")
        assert client.send(said) == 1
        return ids(client.recall("hives", where, after=said, request_id="same").memories)

    with Client(live.settings()) as first, Client(live.settings()) as second:
        clients = first, second
        with ThreadPoolExecutor(6) as threads:
            assert list(threads.map(converse, range(12))) == [[str(n)] for n in range(12)]
        many = [question("x", request_id=n, mode="recall", rerank=False) for n in range(40)]
        assert [int(a.request_id) for a in first.answer_all(many)] == list(range(40))


def test_changes_get_their_own_receipts_asynchronously(live):
    async def change(client, tenant, count):
        said = [turn(n, "I keep bees.", tenant=tenant, remember="always") for n in range(count + 1)]
        assert await client.send(said) == count + 1
        assert (await client.edit("c", "0", "I keep wasps.", tenant=tenant)).changed == 1
        assert (await client.delete("c", "1", tenant=tenant)).changed == 1
        left = await client.recall("wasps", ["c"], tenant=tenant)
        assert (left.memories[0].text, len(left.memories)) == ("I keep wasps.", count)
        receipt = await client.forget("conversation", conversation_id="c", **own(tenant))
        return receipt.tenant, receipt.changed

    def own(tenant):
        return {"tenant": tenant, "event_id": "shared by both"}

    async def both():
        async with AsyncClient(live.settings()) as client:
            return await asyncio.gather(change(client, "one", 1), change(client, "two", 2))

    assert asyncio.run(both()) == [("one", 1), ("two", 2)]


def test_with_no_worker_calls_time_out_and_a_change_stays_in_the_log(idle):
    async def wait_in_vain():
        async with AsyncClient(idle.settings(), timeout=0.05) as client:
            with pytest.raises(Unavailable, match=r"no answer within 0\.05 s"):
                await client.ask("Who?", ["c"])
            with pytest.raises(NoReceipt):
                await client.delete("c", "1")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.ask("Who?", ["c"], timeout=600), 0.05)
            assert not client._connection._answers._waiting

    asyncio.run(wait_in_vain())
    with Client(idle.settings(), timeout=0) as client:
        with pytest.raises(NoReceipt, match="the forget is in the log"):
            client.forget("tenant")
        with pytest.raises(Unavailable, match="is memrouter serve running"):
            list(client.answer_all([question("Who?")], 600, give_up=lambda: True))
    assert {e["type"] for e in idle.wait_for(idle.topics.turns, 2)} == {"delete", "forget"}


def test_bad_calls_are_refused_before_anything_is_sent(idle):
    with Client(idle.settings()) as client:
        for call, cause in [
            (lambda: client.ask(" ", ["c"]), "must not be blank"),
            (lambda: client.ask("Who?", []), "conversation_ids"),
            (lambda: client.ask("Who?", ["c"], tenant=None), "tenant"),
            (lambda: client.forget("speaker"), "exactly one of"),
            (lambda: client.change(Forget(scope="tenant", timestamp="2199-01-01")), "future"),
            (lambda: client.send([turn(1, "fine"), turn(2, "\x01" * 190_000)]), "exceeds"),
        ]:
            with pytest.raises(BadRecord, match=cause):
                call()
        with pytest.raises(TypeError, match="visble"):
            client.ask("Who?", ["c"], visble={})
        with (
            Client(idle.settings(require_tenant=True)) as strict,
            pytest.raises(BadRecord, match="require_tenant"),
        ):
            strict.send(turn(3, "Whose?"))
        client.send(Turn(conversation_id="c", turn_id="last", speaker="Ana", text="Hi"))
    [only] = idle.wait_for(idle.topics.turns, 1)
    # So a worker's own require_tenant still applies.
    assert (only["turn_id"], "tenant" in only) == ("last", False)


def test_a_long_stream_arrives_whole_and_in_order(idle):
    with Client(idle.settings()) as client:
        assert client.send(turn(n, "x" * 5_000) for n in range(700)) == 700
        assert client.send([]) == 0
    assert [int(e["turn_id"]) for e in idle.wait_for(idle.topics.turns, 700)] == list(range(700))


def test_closing_or_dropping_a_client_ends_its_calls_and_threads(idle):
    before = client_threads()
    client = Client(idle.settings())
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.ask, "Who?", ["c"], timeout=600)
        idle.wait_for(idle.topics.questions, 1)
        client.close()
        with pytest.raises(Unavailable, match="before the client closed"):
            waiting.result()
    for call in (lambda: client.ask("Who?", ["c"]), lambda: client.send(turn(1, "Hi"))):
        with pytest.raises(Unavailable, match="is closed"):
            call()
    Client(idle.settings()).send(turn(1, "Hi"))
    assert client_threads() <= before


def test_the_reader_of_receipts_rests_and_starts_again(live, monkeypatch):
    monkeypatch.setattr("memrouter_consumer.client.connection._RECEIPTS_IDLE_SECONDS", 0)
    with Client(live.settings()) as client:
        resting = client_threads()
        for number in "12":
            assert client.delete("resting", number).turn_id == number
            eventually(lambda: client_threads() <= resting)


def test_answers_come_from_an_added_partition_and_after_an_unreadable_one(idle):
    with Client(idle.settings(partitions=1)) as client, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.ask, "Who?", ["c"])
        answer_by_hand(idle, 1, value=json.dumps({"answer": "a secret"}))
        with pytest.raises(BadRecord, match="cannot read a reply") as refusal:
            waiting.result()
        assert "secret" not in str(refusal.value)

        admin, topic = make_admin(idle.settings()), idle.topics.answers
        admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        eventually(lambda: len(admin.list_topics(topic, 60).topics[topic].partitions) == 2)
        waiting = thread.submit(client.ask, "Who?", ["c"])
        answer_by_hand(idle, 2, partition=1)
        assert waiting.result().request_id == "2"


def test_a_client_outlives_its_broker(idle, kafka):
    if kafka[1] is None:
        pytest.skip("the container cannot be restarted on its port")
    with Client(idle.settings(partitions=1)) as client, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.ask, "Who?", ["c"], timeout=300)
        idle.wait_for(idle.topics.questions, 1)
        kafka[1].stop()
        try:
            with pytest.raises(Unavailable, match="sending again is safe"):
                client.send(turn(1, "Hi"), timeout=0.1)
        finally:
            kafka[1].start()
        assert client.send(turn(2, "Back"), timeout=300) == 1
        answer_by_hand(idle, 1)
        assert waiting.result().request_id == "1"
