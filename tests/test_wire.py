import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memrouter.errors import BadRecord
from memrouter.messages import Forget, Question, Turn
from memrouter.passages import PASSAGE_BYTES, split_passages
from memrouter.wire import Wire, load_object, refusal
from memrouter_consumer.schemas import generate
from tests.support.chat import ROOT, row


@pytest.mark.parametrize(
    ("given_time", "read"),
    [
        ("2024-05-08T21:30:00-07:00", "2024-05-08T21:30:00-07:00"),
        ("2024-05-08 21:30", "2024-05-08T21:30:00+02:00"),
        ("2024-01-08", "2024-01-08T00:00:00+01:00"),
        ("2024-05-08t19:30:00z", "2024-05-08T19:30:00+00:00"),
        (1715196600, "2024-05-08T21:30:00+02:00"),
        (1715196600000, "2024-05-08T21:30:00+02:00"),
        ("1715196600.5", "2024-05-08T21:30:00.500000+02:00"),
    ],
)
def test_a_timestamp_keeps_its_offset_or_takes_the_configured_zone(given_time, read):
    event = Wire(ZoneInfo("Europe/Berlin")).event(row(1, "hi", timestamp=given_time))
    assert event.timestamp.isoformat() == read


def test_a_missing_timestamp_is_the_records_time():
    received = datetime(2020, 1, 2, tzinfo=UTC)
    assert Wire().event(row(1, "hi", timestamp=None), received).timestamp == received


def test_numbers_are_ids_and_unknown_fields_are_ignored():
    event = Wire().event(row(1, "hi", conversation_id=7, turn_id=12, colour="red"))
    assert (event.conversation_id, event.turn_id) == ("7", "12")


def test_an_id_that_a_data_frame_made_a_float_is_the_same_id():
    event = Wire().event(row(1, "hi", turn_id=1.5, reply_to=12.0, speaker_id=2**60 + 1))
    assert (event.turn_id, event.reply_to, event.speaker_id) == ("1.5", "12", str(2**60 + 1))
    with pytest.raises(BadRecord, match=r"speaker_id: .* rounded"):
        Wire().event(row(1, "hi", speaker_id=float(2**60 + 1)))


def test_a_derived_id_tells_repeats_from_new_turns():
    def derived(number, text):
        return Wire().event(row(number, text, turn_id=None)).turn_id

    assert derived(1, "hi") == derived(1, "hi")
    assert len({derived(1, "hi"), derived(2, "hi"), derived(1, "ho")}) == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (row(1, "secret", type="trun"), "type"),
        (row(1, "secret", turn_id=None, timestamp=None), "turn_id or a timestamp"),
        (row(1, "secret", timestamp="01/02/2024 secret"), "timestamp: must be ISO 8601"),
        (row(1, "secret", timestamp=1715196600000000), "timestamp"),
        (row(1, "secret", conversation_id=""), "conversation_id"),
        (row(1, "secret", conversation_id=True), "conversation_id"),
        (row(1, "secret", tenant=None), "tenant"),
        (row(1, None, message="secret"), "text: Field required"),
        (row(1, "secret" * 40_000), "200,000 bytes"),
        ({"type": "forget", "speaker": "secret"}, "scope"),
        ({"type": "forget", "scope": "speaker", "speaker_id": ""}, "speaker_id"),
        ({"type": "forget", "scope": "tenant", "conversation": "c"}, "conversation"),
        ({"type": "forget", "scope": "tenant", "conversation_id": "c"}, "takes no"),
        ({"type": "forget", "scope": "speaker", "speaker": "a", "speaker_id": "b"}, "exactly one"),
        ({"type": "forget", "scope": "tenant", "timestamp": None}, "timestamp"),
        ({"type": "forget", "scope": "tenant", "timestamp": "2199-01-01"}, "future"),
        ({"type": "delete", "conversation_id": "c", "turn_id": "1", "tennant": "t"}, "tennant"),
    ],
)
def test_a_bad_event_is_refused_by_cause_and_not_quoted(fields, cause):
    with pytest.raises(BadRecord, match=cause) as refused:
        Wire().event(fields)
    assert "secret" not in str(refused.value)


def test_require_tenant():
    with pytest.raises(BadRecord, match="require_tenant"):
        Wire(require_tenant=True).event(row(1, "hi"))


@pytest.mark.parametrize(
    "raw", [None, b"", b"[]", b"\xff", b'{"a": NaN}', b'{"a": "\\ud800"}', b"[" * 9999]
)
def test_what_is_not_one_json_object_is_refused(raw):
    with pytest.raises(BadRecord):
        load_object(raw)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)
_FIELDS = sorted({*Turn.model_fields, *Forget.model_fields, *Question.model_fields})


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(_FIELDS), _JSON, max_size=2))
def test_any_record_is_refused_or_survives_being_sent_on(damage):
    fields = row(1, "hi", request_id="r", conversation_ids=["c"], question="why?") | damage
    for read in (Wire().event, Wire().question):
        try:
            message = read(load_object(json.dumps(fields).encode()))
        except BadRecord as error:
            answer = refusal(fields, error)
            assert answer is None or answer.status == "error"
        else:
            assert read(load_object(message.to_json().encode())).to_json() == message.to_json()


@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "长" * 90, "x" * 300, "😀"]), max_size=60))
def test_passages_are_small_and_lose_nothing(pieces):
    passages = split_passages("".join(pieces))
    assert "".join(passages) == "".join(pieces)
    assert max(len(passage.encode()) for passage in passages) <= PASSAGE_BYTES


def test_the_schemas_are_those_of_the_models():
    written = {path.name: path.read_text("utf-8") for path in (ROOT / "schemas").glob("*.json")}
    assert written == generate(), "run make schemas"


@pytest.mark.parametrize("topic", ["turns", "questions"])
def test_the_examples_satisfy_schema_and_service(topic):
    schema = json.loads(generate()[f"{topic}.schema.json"])
    lines = (ROOT / "schemas" / "examples" / f"{topic}.jsonl").read_bytes().splitlines()
    assert lines
    for fields in map(load_object, lines):
        jsonschema.validate(fields, schema)
        (Wire().event if topic == "turns" else Wire().question)(fields)
