"""The HTTP API, on real workers."""

# ruff: noqa: F811

import json
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from infra.kafka.broker import free_port
from memrouter.errors import SetupError, Unavailable
from memrouter_consumer.http import listing
from memrouter_consumer.http.listener import listen
from memrouter_consumer.http.settings import HttpSettings
from memrouter_consumer.settings import load_settings
from tests.support.api import ACME, ADMIN, BOTH, KEYS, examples, http_client, idle, live  # noqa: F401
from tests.support.chat import at, ids, row, turn
from tests.support.programs import eventually, run

pytestmark = pytest.mark.kafka

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def api(live):
    with live.api(http_hosts=["Memory.test"]) as client:
        yield client


@pytest.fixture(scope="module")
def locked(live):
    with live.api(api_keys=KEYS) as client:
        yield client


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def asking(text, after=None, **fields):
    waits = {"after": {"conversation_id": "c", "turn_id": str(after)}} if after else {}
    return {"conversation_ids": ["c"], "question": text} | waits | fields


def cause(response):
    return response.status_code, response.json()["error"]["message"]


def test_the_examples_print_what_they_say(api):
    [script] = examples("http.md", "sh")
    for example in script.replace("http://127.0.0.1:8080", str(api.base_url)).split("\n\n"):
        command, _, shown = example.partition("\n# ")
        quiet = command.replace("curl", "curl --silent --noproxy 127.0.0.1")
        printed = subprocess.run(quiet, shell=True, capture_output=True, text=True).stdout
        assert re.fullmatch(".*".join(map(re.escape, shown.strip().split("…"))), printed)


def test_the_example_of_keys_is_a_valid_setting(monkeypatch):
    [script] = examples("http.md", "bash")
    exports = script.partition("memrouter serve")[0] + "env"
    printed = subprocess.run(exports, shell=True, capture_output=True, text=True).stdout
    for name, value in re.findall(r"^(MEMROUTER_\w+)=(.*)", printed, re.MULTILINE):
        monkeypatch.setenv(name, value)
    assert list(load_settings().api_keys.values()) == [["acme"]]
    assert load_settings().http_hosts == ["memory.example.com"]


def test_writes_pass_through_the_log_and_replies_fit_the_openapi_document(live, api):
    document = api.get("/openapi.json").json()

    def call(method, path, body=None, **query):
        operation = document["paths"][path][method]
        response = api.request(method, path, json=body, params=query)
        described = operation["responses"].get(str(response.status_code))
        checks = [(response.json(), described or operation["responses"]["default"])]
        for value, part in checks + ([(body, operation["requestBody"])] if body else []):
            jsonschema.validate(value, document | part["content"]["application/json"]["schema"])
        return response.json()

    own = {"tenant": "logged"}
    chat = [row(1, "I adopted a greyhound yesterday.", **own), row(2, "Oh wow!", "Ben", **own)]
    assert call("post", "/v1/events", chat) == {"accepted": 2}
    answer = call("post", "/v1/ask", asking("When did Ana adopt a greyhound?", 2, **own))
    assert (answer["answer"], answer["citations"][0]["turn_id"]) == ("7 May 2024", "1")
    assert call("post", "/v1/recall", asking("dogs", mode="answer", **own))["status"] == "recalled"
    assert call("post", "/v1/ask", asking("Who?", 9, deadline=at(0), **own))["status"] == "expired"
    assert call("get", "/v1/conversations", **own) == {"conversations": ["c"]}
    assert [m["turn_id"] for m in call("get", "/v1/memories", **own)["memories"]] == ["1"]
    status = call("get", "/v1/status", **own)
    assert (status["turns"], status["share_stored"]) == (2, 0.5)
    assert status["lag"].keys() >= {"turns", "questions"}
    assert call("post", "/v1/forget", {"scope": "tenant", **own})["changed"] == 2
    assert call("get", "/v1/memories", **own) == {"memories": []}
    assert call("get", "/v1/memories", limit=0)["error"]["code"] == "bad_request"

    eventually(lambda: sum(b'"logged"' in r.value for r in live.seen(live.topics.turns)) == 3)
    assert not any(b"greyhound" in record.value for record in live.seen(live.topics.questions))
    for name in re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)):
        assert name in document["components"]["schemas"]


def test_a_key_reaches_only_its_tenants(live, locked):
    live.memory.apply([turn(1, "Our vault code is 4417.", tenant="globex", remember="always")])
    requests = {
        "/v1/events": row(5, "Hello"),
        "/v1/ask": asking("code"),
        "/v1/recall": asking("code"),
        "/v1/forget": {"scope": "tenant"},
    } | dict.fromkeys(["/v1/memories", "/v1/conversations", "/v1/status"])
    assert requests.keys() == locked.get("/openapi.json").json()["paths"].keys()

    def call(path, headers, **tenant):
        if requests[path] is None:
            return locked.get(path, params=tenant, headers=headers)
        return locked.post(path, json=requests[path] | tenant, headers=headers)

    for path in requests:
        assert call(path, {}, tenant="acme").status_code == 401
        assert call(path, bearer(ACME + "x"), tenant="acme").status_code == 401
        for foreign in ("globex", "default", "*", 7):
            assert call(path, bearer(ACME), tenant=foreign).status_code == 403
        assert cause(call(path, bearer(BOTH)))[1].endswith("since this key has several")
        own = call(path, bearer(ACME))
        assert own.is_success and "4417" not in own.text and "globex" not in own.text

    assert call("/v1/status", bearer(ACME)).json()["tenant"] == "acme"
    assert call("/v1/status", bearer(BOTH), tenant="globex").json()["memories"] == 1
    assert call("/v1/status", bearer(ADMIN)).json()["tenant"] is None
    for key in (BOTH, ADMIN):
        assert "4417" in call("/v1/recall", bearer(key), tenant="globex").text
    mixed = [row(6, "mine"), row(7, "theirs", tenant="globex")]
    assert locked.post("/v1/events", json=mixed, headers=bearer(ACME)).status_code == 403


def test_require_tenant_holds_for_reads_and_writes(live):
    with live.api(require_tenant=True) as api:
        for response in (api.get("/v1/memories"), api.post("/v1/events", json=row(1, "Hi"))):
            assert cause(response)[1].endswith("require_tenant is on")


def test_only_the_servers_own_names_and_origin_pass(api):
    port = api.base_url.port
    for headers, status in [
        ({"Host": f"localhost:{port}"}, 200),
        ({"Host": f"[::1]:{port}"}, 200),
        ({"Host": "memory.TEST"}, 200),
        ({"Origin": f"http://127.0.0.1:{port}"}, 200),
        ({"Origin": "https://memory.test"}, 200),
        ({"Host": f"other.test:{port}"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        for path in ("/", "/v1/conversations"):
            response = api.get(path, headers=headers)
            assert response.status_code == status, headers
            assert "default-src 'none'" in response.headers["content-security-policy"]


def test_bad_requests_are_told_why_and_nothing_of_them_is_kept(live, api):
    good = row(1, "a private remark", tenant="refused")

    def post(path, body):
        return api.post(
            path, **{"content" if isinstance(body, bytes) else "json": body}, headers=JSON
        )

    with capture_logs() as logs:
        for response, status, named in [
            (post("/v1/events", [good, good | {"speaker": None}]), 400, "event 1: speaker"),
            (post("/v1/events", [good, "a private remark"]), 400, "JSON object"),
            (post("/v1/events", good | {"tenant": None}), 400, "tenant"),
            (post("/v1/events", b'{"text": "a private remark'), 400, "JSON"),
            (post("/v1/events", b"[" * 100_000), 400, "JSON"),
            (post("/v1/events", b'{"text": "\\ud800"}'), 400, "JSON"),
            (post("/v1/events", [good, good | {"text": "\x01" * 190_000}]), 400, "exceeds"),
            (post("/v1/events", [good] * 1_001), 413, "1,000 events"),
            (post("/v1/events", b" " * 4_000_001), 413, "4,000,000 bytes"),
            (api.post("/v1/ask", content=iter([b" " * 600_000] * 2), headers=JSON), 413, "bytes"),
            (api.post("/v1/events", content=json.dumps(good)), 415, "Content-Type"),
            (post("/v1/ask", asking("a private remark" * 200)), 400, "question"),
            (post("/v1/ask", b""), 400, "empty"),
            (post("/v1/forget", {"scope": "tenant", "speakr": "Ana"}), 400, "speakr"),
            (post("/v1/forget", good | {"type": "turn"}), 400, "must be forget"),
            (post("/v1/forget?tenant=refused", {"scope": "tenant"}), 400, "tenant"),
            (api.get("/v1/memories?conversation=c"), 400, "conversation"),
            (api.get("/v1/memories?content_type=gossip"), 400, "'fact'"),
            (api.get("/v1/memories?cursor=é"), 400, "cursor"),
            (api.get("/v1/conversations?cursor=abc"), 400, "cursor"),
            (api.get("/v1/ask"), 405, "Method"),
            (api.get("/docs"), 404, "Not Found"),
        ]:
            assert response.status_code == status and named in cause(response)[1], response.text
            assert "private" not in response.text + str(logs)

    marked = b"\xef\xbb\xbf" + json.dumps(row(9, "Hi", tenant="refused")).encode()
    assert post("/v1/events", marked).status_code == 202
    kept = eventually(lambda: [r for r in live.seen(live.topics.turns) if b"refused" in r.value])
    assert [json.loads(record.value)["turn_id"] for record in kept] == ["9"]


def test_failures_name_their_place_and_quote_nothing(api, monkeypatch, capfd):
    def listing_raises(error):
        def fail(*_):
            raise error

        monkeypatch.setattr(listing, "memories", fail)
        return cause(api.get("/v1/memories?speaker=private"))

    with capture_logs() as logs:
        status, message = listing_raises(KeyError("a private remark"))
    assert status == 500 and message.startswith("KeyError at test_http.py")
    assert message in str(logs) and "private" not in str(logs) + "".join(capfd.readouterr())
    assert listing_raises(Unavailable("the store is down")) == (503, "the store is down")
    monkeypatch.setattr("memrouter_consumer.http.guard.MAX_REQUESTS", 0)
    assert api.get("/v1/status").status_code == 429


def test_reads_follow_a_swapped_store(live, keeper):
    keeper.apply([turn(1, "I keep bees.", conversation_id="rebuilt")])
    switching = SimpleNamespace(store=live.memory.store, concurrency=1)
    with live.api(memory=switching) as api:
        assert "rebuilt" not in api.get("/v1/conversations").text
        switching.store = keeper.store
        assert api.get("/v1/conversations").json() == {"conversations": ["rebuilt"]}
        assert api.get("/v1/status").json()["generation"] == keeper.store.manifest.generation


def test_pages_hold_every_memory_once_newest_first(live, api):
    minutes = [(n * 37) % 23 * 10 ** (n % 5) for n in range(60)] + [5] * 20
    own = {"tenant": "paged", "remember": "always"}
    live.memory.apply(
        turn(n, "Hats.", "AB"[n % 2], timestamp=at(minute), conversation_id=f"é/{n % 3}", **own)
        for n, minute in enumerate(minutes)
    )

    def pages(kind, **query):
        page = api.get(f"/v1/{kind}", params={"tenant": "paged"} | query).json()
        assert 0 < len(page[kind]) <= query["limit"]
        return page[kind] + (
            pages(kind, **query | {"cursor": page["next"]}) if "next" in page else []
        )

    @settings(max_examples=8)
    @given(st.integers(2, 90), st.sampled_from([{}, {"speaker": "A"}, {"conversation_id": "é/1"}]))
    def check(limit, filters):
        listed = pages("memories", limit=limit, **filters)
        numbers = [int(memory["turn_id"]) for memory in listed]
        assert sorted(numbers) == sorted(
            map(int, ids(live.memory.export(tenant="paged", **filters)))
        )
        assert [minutes[n] for n in numbers] == sorted((minutes[n] for n in numbers), reverse=True)

    check()
    assert pages("conversations", limit=2) == ["é/0", "é/1", "é/2"]


def test_a_process_that_only_ingests_asks_through_kafka(live):
    with live.api(answers=False) as api:
        answer = api.post("/v1/recall", json=asking("by way of Kafka", request_id="mine")).json()
    assert (answer["request_id"], answer["status"]) == ("mine", "recalled")
    eventually(lambda: any(b"by way of" in r.value for r in live.seen(live.topics.questions)))


def test_serve_runs_the_api_and_lets_waiting_requests_go_when_it_stops(idle):
    port = free_port()
    server = idle.serve("--only", "query", "--http-port", str(port), api_keys=json.dumps(KEYS))

    def status():
        with suppress(httpx.ConnectError):
            return api.get("/v1/status")

    with http_client(port) as api, ThreadPoolExecutor(1) as thread:
        assert eventually(status).status_code == 401
        api.headers.update(bearer(ACME))
        erasure = {"scope": "speaker", "speaker": "Private Person"}
        assert api.post("/v1/forget?wait=0", json=erasure).status_code == 202
        assert api.get("/v1/memories?speaker=Private").json() == {"memories": []}
        waiting = thread.submit(api.post, "/v1/forget?wait=300", json=erasure)
        idle.wait_for(idle.topics.turns, 2)
        server.send_signal(signal.SIGTERM)
        assert (waiting.result().status_code, server.wait(120)) == (202, 0)
    logged = (idle.folder / "serve.log").read_text()
    assert "serving HTTP" in logged and "Private" not in logged and ACME not in logged


def test_a_taken_port_is_an_error_only_if_it_was_chosen(idle):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with capture_logs() as logs:
            assert listen(HttpSettings.model_construct(set(), http_port=port)) is None
        assert (logs[0]["log_level"], logs[0]["port"]) == ("warning", port)
        result = run("serve", http_port=port, **idle.fields)
        assert result.returncode == 1 and f"port {port} (Address already in use)" in result.stderr
    assert listen(HttpSettings(http_port=0)) is None


def test_another_address_needs_keys(live):
    with pytest.raises(SetupError, match="set api_keys"):
        listen(HttpSettings(http_host="0.0.0.0", http_port=free_port()))
    with live.api(http_host="0.0.0.0", api_keys=KEYS) as api:
        assert api.get("/v1/conversations", headers=bearer(ACME)).status_code == 200


@pytest.mark.parametrize(
    "keys",
    [
        '{"hush": ["acme"]}',
        '{"hush-0123456789abc": []}',
        '{"hush-0123456789abc": "acme"}',
        '["hush-0123456789abc"]',
        "hush-0123456789abc",
    ],
)
def test_bad_keys_are_refused_without_being_shown(keys, monkeypatch):
    monkeypatch.setenv("MEMROUTER_API_KEYS", keys)
    with pytest.raises(SetupError, match="api_keys") as refusal:
        load_settings()
    assert "hush" not in str(refusal.value)
