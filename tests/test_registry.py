"""Records written by confluent-kafka's serializers, read through its HTTP client."""

import json
import os
import sys
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.json_format import ParseDict

from memrouter.errors import BadRecord, SetupError, Unavailable
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.source import sources
from tests.support.registry import loopback_registry

SENT = datetime(2024, 5, 8, 21, 30, 0, 123456, UTC)
TURN = {
    "conversation_id": "value.room_id",
    "turn_id": "value.id",
    "speaker": "value.author.name",
    "text": "value.body",
    "timestamp": "value.sent_at",
}
VALUE = {"room_id": "r", "id": 2**60 + 1, "author": {"name": "Zoë"}, "body": "secret"}
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def avro(client, conf):
    author = {"type": "record", "name": "Author", "fields": [{"name": "name", "type": "string"}]}
    types = {
        "room_id": "string",
        "id": "long",
        "author": ["null", author],
        "body": "string",
        "sent_at": {"type": "long", "logicalType": "timestamp-micros"},
        "thumbnail": "bytes",
    }
    fields = [{"name": name, "type": type} for name, type in types.items()]
    schema = json.dumps({"type": "record", "name": "Posted", "fields": fields})
    value = VALUE | {"sent_at": SENT, "thumbnail": b"\xff"}
    return AvroSerializer(client, schema, conf=conf), value


def json_schema(client, conf):
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Posted"})
    return JSONSerializer(schema, client, conf=conf), VALUE | {"sent_at": SENT.isoformat()}


def protobuf(client, conf):
    """The type is nested in its file's second message, and imports another file."""

    def message(name, /, **types):
        fields = [
            {"name": field, "number": number, "label": "LABEL_OPTIONAL"}
            | ({"type": "TYPE_MESSAGE", "type_name": type} if "." in type else {"type": type})
            for number, (field, type) in enumerate(types.items(), 1)
        ]
        return {"name": name, "field": fields}

    posted = message(
        "Posted",
        room_id="TYPE_STRING",
        id="TYPE_INT64",
        author=".chat.Author",
        body="TYPE_STRING",
        sent_at=".google.protobuf.Timestamp",
    )
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for file in (
        {"name": "author.proto", "message_type": [message("Author", name="TYPE_STRING")]},
        {
            "name": "events.proto",
            "dependency": ["author.proto", "google/protobuf/timestamp.proto"],
            "message_type": [message("Other"), {"name": "Events", "nested_type": [posted]}],
        },
    ):
        file |= {"package": "chat", "syntax": "proto3"}
        pool.Add(ParseDict(file, descriptor_pb2.FileDescriptorProto()))
    cls = message_factory.GetMessageClass(pool.FindMessageTypeByName("chat.Events.Posted"))
    value = ParseDict(VALUE | {"sent_at": "2024-05-08T21:30:00.123456Z"}, cls())
    return ProtobufSerializer(cls, client, conf), value


WRITERS = {"avro": avro, "json-schema": json_schema, "protobuf": protobuf}
every_format = pytest.mark.parametrize("format", WRITERS)


@pytest.fixture
def registry():
    with loopback_registry() as server:
        yield server


def written(url, format, part="value", **conf):
    serialize, value = WRITERS[format](SchemaRegistryClient({"url": url}), BY_TOPIC | conf)
    context = SerializationContext(f"t{uuid4().hex}", part, {})
    return serialize(value, context), context.headers


def record(value, headers=None, key=None):
    return Record("chat", 0, 0, key, value, headers or {}, SENT)


def reader(url, format, **settings):
    mapped = {"topic": "chat", "format": format, "turn": TURN}
    return sources(Settings(sources=[mapped], registry_url=url, **settings))[1].read


@every_format
def test_a_payload_becomes_a_turn(registry, format):
    url = os.environ.get("MEMROUTER_TEST_REGISTRY_URL", registry.url)
    read = reader(url, format)
    raw, _ = written(url, format)
    [turn] = read(record(raw))
    assert (turn.turn_id, turn.speaker, turn.timestamp) == (str(2**60 + 1), "Zoë", SENT)
    for bad in (b'{"body": "secret"}', raw[:-3], b"\0\0\0\xff\xff" + raw[5:], b"\0"):
        with pytest.raises(BadRecord) as error:
            read(record(bad))
        assert "secret" not in str(error.value)


@every_format
def test_a_schema_id_in_a_header(registry, format):
    raw, _ = written(registry.url, format)
    prefix = 8 if format == "protobuf" else 5
    [turn] = reader(registry.url, format)(record(raw[prefix:], {"__value_schema_id": raw[:prefix]}))
    assert turn.text == "secret"


def test_a_key_in_a_registry_format(registry):
    turn = TURN | {"conversation_id": "key.room_id"}
    mapped = {"topic": "chat", "key_format": "avro", "turn": turn}
    read = sources(Settings(sources=[mapped], registry_url=registry.url))[1].read
    value = json.dumps(VALUE | {"room_id": "other", "sent_at": 1715203800}).encode()
    [turn] = read(record(value, key=written(registry.url, "avro", "key")[0]))
    assert turn.conversation_id == "r"


@every_format
@pytest.mark.parametrize(
    "failure",
    [(503, "down"), (401, {"error_code": 401}), (404, {"error_code": 404}), (200, "<html>")],
)
def test_an_outage_is_never_the_records_fault(registry, format, failure):
    read = reader(registry.url, format, registry_credentials="me:hunter2")
    raw, _ = written(registry.url, format)
    registry.failure = failure
    with pytest.raises(Unavailable) as error:
        read(record(raw))
    assert "hunter2" not in str(error.value)
    assert registry.asked[-1]["Authorization"] == "Basic bWU6aHVudGVyMg=="
    registry.failure = None
    assert len(read(record(raw))) == 1
    # A schema is fetched once.
    registry.failure = failure
    assert len(read(record(raw))) == 1


def test_a_registry_that_gives_protobuf_only_as_text_loses_no_record(registry):
    raw, _ = written(registry.url, "protobuf")
    registry.failure = 200, {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'}
    with pytest.raises(Unavailable, match="format=serialized"):
        reader(registry.url, "protobuf")(record(raw))


def test_bad_settings_and_a_missing_extra_fail_at_start(registry, monkeypatch):
    with pytest.raises(SetupError, match=r"ssl\.typo"):
        reader(registry.url, "avro", registry_options={"ssl.typo": "x"})
    monkeypatch.delitem(sys.modules, "memrouter_consumer.sources.registry")
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry.avro", None)
    with pytest.raises(SetupError, match=r"memrouter\[registry\]"):
        reader(registry.url, "avro")
