"""Field mappings, their examples and the dry run."""

import json
import re
import shlex
import tomllib
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrouter.errors import BadRecord, SetupError
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings, load_settings
from memrouter_consumer.sources.source import sources
from tests.support.chat import ROOT, write_rows
from tests.support.mappings import EXAMPLES, samples
from tests.support.programs import rows_of, run

DOCS = (ROOT / "docs" / "sources.md").read_text(encoding="utf-8")
DOCUMENTED = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL)]
[MAPPING] = DOCUMENTED[0]["sources"]
RECEIVED = datetime(2024, 6, 1, tzinfo=UTC)
POSTED = {"id": 7, "author": {"name": "Ana"}, "body": "secret", "sent_at": "2024-05-08T21:30:00Z"}


def record(value, key=b"007", org=b"acme"):
    raw = (
        value if isinstance(value, bytes) else b"" if value is None else json.dumps(value).encode()
    )
    return Record("chat", 0, 0, key, raw, {"org": org, "trace": b"\xff"}, RECEIVED)


def reader(**changes):
    return sources(Settings(sources=[MAPPING | changes]))[1].read


def example(name):
    read = sources(load_settings(EXAMPLES / f"{name}.toml"))[1].read
    return lambda value: read(record(value))


def kinds(events):
    return "+".join(event.type for event in events)


@pytest.mark.parametrize("documented", DOCUMENTED)
def test_the_documented_settings_load(documented):
    turns, mapped = sources(Settings(**documented))
    assert (turns.topic, turns.since, mapped.topic) == ("memrouter.turns", None, "chat.messages")


def test_nested_fields_the_key_and_headers():
    read = reader()
    [turn] = read(record(POSTED))
    assert (turn.tenant, turn.conversation_id, turn.turn_id) == ("acme", "007", "7")
    assert (turn.speaker, turn.text, turn.timestamp.day) == ("Ana", "secret", 8)
    [edit] = read(record(POSTED | {"kind": "edited", "edited_at": "2024-05-09T00:00:00Z"}))
    assert (edit.type, edit.turn_id, edit.timestamp.day) == ("edit", "7", 9)
    assert kinds(read(record({"kind": "removed", "id": 7, "author": {"is_bot": True}}))) == "delete"
    assert read(record({"kind": "typing"})) == []


def test_keys_and_values_in_other_formats():
    turn = MAPPING["turn"] | {"conversation_id": "key.room", "text": "parse_json(value.body).text"}
    read = reader(turn=turn, key_format="json")
    [turn] = read(record(POSTED | {"body": '{"text": "hi"}'}, b'{"room": 5}'))
    assert (turn.conversation_id, turn.text) == ("5", "hi")
    # A key that nothing reads may be anything.
    assert reader(turn=MAPPING["turn"] | {"conversation_id": "'c'"})(record(POSTED, b"\xff"))


@pytest.mark.parametrize("digits", [0, 3, 6, 9])
@pytest.mark.parametrize("form", [int, str])
def test_a_timestamp_in_any_unit(digits, form):
    [turn] = reader()(record(POSTED | {"sent_at": form(1715203800 * 10**digits)}))
    assert turn.timestamp == datetime(2024, 5, 8, 21, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (record(POSTED, org=None), "turn.tenant"),
        (record(POSTED, org=b""), "tenant"),
        (record(POSTED, org=b"\xff"), "turn.tenant"),
        (record({"kind": "removed", "id": 7}, org=None), "turn.tenant"),
        (record(POSTED | {"id": None}), "turn.turn_id"),
        (record(POSTED | {"sent_at": None}), "turn.timestamp"),
        (record(POSTED | {"sent_at": 10**400}), "timestamp"),
        (record(POSTED | {"kind": "edited"}), "edit.timestamp"),
        (record(POSTED | {"body": {"secret": 1}}), "text"),
        (record(POSTED, key=None), "conversation_id"),
        (record(None), "empty"),
        (record(b"secret"), "not UTF-8 json"),
        (record(b"\0\0\0\0\1secret"), "set format"),
    ],
)
def test_a_bad_record_is_named_even_in_a_trial(bad, named):
    with pytest.raises(BadRecord, match=named) as error:
        reader(tenants=["acme"])(bad)
    assert "secret" not in str(error.value)


def test_an_expression_that_fails_does_not_quote_the_record():
    with pytest.raises(BadRecord, match=r"turn\.text") as error:
        reader(turn=MAPPING["turn"] | {"text": "abs(value.body)"})(record(POSTED))
    assert "secret" not in str(error.value)


def test_a_trial_skips_turns_and_edits_but_never_an_erasure():
    forget = {"when": "value.kind == 'closed'", "then": "forget"}
    trial = {
        "since": "2024-05-09",
        "tenants": ["acme", 42],
        "rules": [forget, *MAPPING["rules"]],
        "forget": {
            "scope": "'conversation'",
            "conversation_id": "key",
            "timestamp": "value.sent_at",
        },
        "delete": {"timestamp": "value.sent_at"},
    }
    _, source = sources(Settings(sources=[MAPPING | trial], timezone="Asia/Tokyo"))
    assert source.since.isoformat() == "2024-05-09T00:00:00+09:00"

    def read(org, day, **more):
        stamps = dict.fromkeys(["sent_at", "edited_at"], f"2024-05-{day}T00:00:00Z")
        return kinds(source.read(record(POSTED | stamps | more, org=org)))

    assert (read(b"acme", "09"), read(b"42", "09", kind="edited")) == ("turn", "edit")
    for outside in ((b"other", "09"), (b"acme", "01")):
        got = [read(*outside, kind=kind) for kind in ("posted", "edited", "removed", "closed")]
        assert got == ["", "", "delete", "forget"]
    # Nor does another tenant's bad record become a dead letter, text and all.
    assert read(b"other", "09", author=None) == ""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("value.body", "value.body[", r"turn.text: 'value.body\[' is not JMESPath"),
        ("value.body", "", "turn.text"),
        ("value.body", "body", "turn.text: body is unknown"),
        ("value.body", "upper(value.body)", r"turn.text: there is no function upper\(\)"),
        ("value.body", "length(value.body, key)", "takes 1 argument"),
        ("'removed'", "removed", "rules.0.when: .*constant as 'removed'"),
        ("value.author.is_bot", "!value.body", r"rules.1.when: .*write !\(a.b\)"),
        ("speaker =", "speker =", "turn.speker"),
        ('speaker = "value.author.name"', "", "turn: needs speaker"),
        ('then = "edit"', 'then = "skip"', "edit: no rule"),
        ('then = "delete"', 'then = "forget"', "forget: needs scope"),
        ('then = "delete"', "", "then or refuse"),
        ("[sources.turn]", 'since = "May"\n[sources.turn]', "since"),
        ("[sources.turn]", 'format = "avro"\n[sources.turn]', "registry_url"),
        (
            '[sources.turn]\ntenant = "headers.org"',
            'tenants = ["a"]\n[sources.turn]',
            "turn.tenant",
        ),
        ("chat.messages", "memrouter.turns", "own topics"),
    ],
)
def test_a_bad_mapping_fails_at_start(tmp_path, old, new, named):
    text = re.search(r"```toml\n(.*?)```", DOCS, re.DOTALL)[1]
    (tmp_path / "s.toml").write_text(text.replace(old, new))
    with pytest.raises(SetupError, match=named):
        sources(load_settings(tmp_path / "s.toml"))


def test_the_slack_example(keeper):
    read = [example("slack")(sample["value"]) for sample in samples("slack")]
    assert ",".join(map(kinds, read)) == ",,turn,,turn,turn+edit,turn,turn,,delete,delete,forget"
    first, reply, bot, file = (read[n][0] for n in (2, 4, 6, 7))
    assert first.text.endswith("Rooms & trains: the plan (https://example.com/offsite)")
    assert (first.role, first.reply_to, reply.reply_to) == (None, None, first.turn_id)
    assert (bot.speaker, bot.role, bot.text) == ("Builds", "assistant", "Build 512 passed")
    assert file.attachments[0].description == "Offsite budget"
    keeper.apply(event for events in read for event in events)
    assert [(m.tenant, m.text, m.context) for m in keeper.export(speaker_id="U01BEN")] == [
        ("T01ACME", "I arrive on Thursday.", None)
    ]
    assert list(keeper.export(speaker_id="U01ANA")) == []


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: {"schema": None, "payload": v}])
def test_the_debezium_example(keeper, wrap):
    read = [example("debezium")(wrap(sample["value"])) for sample in samples("debezium")]
    assert ",".join(map(kinds, read)) == "turn,turn,turn+edit,turn,turn,turn,delete,delete,"
    assert read[0][0].timestamp == datetime(2024, 5, 8, 21, 30, 0, 123456, UTC)
    keeper.apply(event for events in read for event in events)
    assert [m.text for m in keeper.export()] == [
        "I adopted a greyhound yesterday.",
        "My flight to Oslo is on Thursday.",
    ]


def test_debezium_events_that_cannot_be_applied_are_not_dropped_quietly():
    update, delete = (samples("debezium")[n]["value"] for n in (2, 7))
    # Under the default replica identity, Debezium fills the other columns with blanks.
    blanks = {"id": 3, "org_id": "", "room_id": 0}
    for change, named in (
        (update | {"before": None}, "REPLICA IDENTITY"),
        (delete | {"before": blanks}, "REPLICA IDENTITY"),
        ({"op": "t"}, "truncated"),
    ):
        with pytest.raises(BadRecord, match=named):
            example("debezium")(change)
    assert kinds(example("debezium")(update | {"op": "r", "before": None})) == "turn+edit"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("text"), inner),
    max_leaves=3,
)


@given(st.sampled_from(samples("slack")[1:]), st.data())
def test_no_value_in_a_field_can_crash_a_mapping(sample, data):
    event = sample["value"]["event"]
    changed = event | {data.draw(st.sampled_from(sorted(event))): data.draw(JSON)}
    try:
        events = example("slack")(sample["value"] | {"event": changed})
    except BadRecord:
        return
    assert all(each.tenant == "T01ACME" for each in events)


def test_the_documented_dry_run_routes_and_stores_nothing(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES.parent)
    _, *arguments = shlex.split(re.search("memrouter dry-run examples.*", DOCS)[0])
    result = run(*arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(r"slack.jsonl:3\n  keep \w+ +tenant=T01ACME .*\n +The offsite", result.stdout)
    assert "8 read, 4 skipped, 0 refused" in result.stderr
    assert "warning" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


def test_a_dry_run_warns_of_keys_that_spread_a_conversation(tmp_path):
    rows = [{"key": {"id": n}, "value": s["value"]} for n, s in enumerate(samples("debezium")[:2])]
    file = write_rows(tmp_path / "samples.jsonl", [*rows, {"op": "t"}])
    result = run("dry-run", file, "--config", EXAMPLES / "debezium.toml", "--no-route", "--json")
    assert [(len(r["events"]), bool(r["refused"])) for r in rows_of(result)] == [
        (1, False),
        (1, False),
        (0, True),
    ]
    assert (result.returncode, "conversation 7 has 2 different keys" in result.stderr) == (1, True)
