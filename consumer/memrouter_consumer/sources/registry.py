"""Schema Registry payloads, through confluent-kafka's deserializers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, dual_schema_id_deserializer
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError
from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from google.protobuf.message_factory import GetMessageClass  # type: ignore[import-untyped]
from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from memrouter.errors import BadRecord, MemRouterError, SetupError, Unavailable
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.sources.settings import RegistryFormat, SourceSettings

Deserialize = Callable[[bytes, SerializationContext], Any]

_SCHEMA_NOT_FOUND = 40403
# A record names its schema by id, so the producer's way of naming subjects plays no part.
_NO_SUBJECTS = {"subject.name.strategy": lambda context, name: None}


@contextmanager
def _asking() -> Iterator[None]:
    """Only the registry's word that a schema does not exist puts the blame on the record."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code == _SCHEMA_NOT_FOUND:
            raise BadRecord("the registry does not have this record's schema") from None
        raise Unavailable(
            f"the schema registry answers HTTP {error.http_status_code}; "
            "check it, registry_url and registry_credentials"
        ) from None
    except Exception as error:
        raise Unavailable(f"cannot use the schema registry ({type(error).__name__})") from None


class _Registry(SchemaRegistryClient):
    def get_schema(self, *arguments: Any, **named: Any) -> Any:
        with _asking():
            return super().get_schema(*arguments, **named)

    def get_schema_by_guid(self, *arguments: Any, **named: Any) -> Any:
        with _asking():
            return super().get_schema_by_guid(*arguments, **named)

    def get_version(self, *arguments: Any, **named: Any) -> Any:
        with _asking():
            return super().get_version(*arguments, **named)


def _connect(settings: SourceSettings) -> _Registry:
    # The worker does the retrying, so that it keeps polling meanwhile.
    options: dict[str, Any] = {"url": settings.registry_url, "timeout": 10, "max.retries": 0}
    if settings.registry_credentials:
        options["basic.auth.user.info"] = settings.registry_credentials
    options |= settings.registry_options
    try:
        return _Registry(
            {k: v.get_secret_value() if isinstance(v, SecretStr) else v for k, v in options.items()}
        )
    except (OSError, TypeError, ValueError) as error:
        raise SetupError(f"bad setting of the registry: {error}") from None


class _Protobuf:
    """The deserializer wants a generated class, so one is built from the writer's schema."""

    def __init__(self, registry: _Registry) -> None:
        self._registry = registry
        self._by_type: dict[object, Any] = {}

    def __call__(self, raw: bytes, context: SerializationContext) -> Any:
        id = SchemaId("PROTOBUF")
        dual_schema_id_deserializer(raw, context, id)
        key = id.id, id.guid, tuple(id.message_indexes or ())
        if key not in self._by_type:
            self._by_type[key] = ProtobufDeserializer(self._message_class(id), _NO_SUBJECTS)
        return MessageToDict(
            self._by_type[key](raw, context),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )

    def _message_class(self, id: SchemaId) -> Any:
        # It resolves imports and nested types for itself, but has no public way to ask.
        helper: Any = ProtobufDeserializer(Empty, _NO_SUBJECTS, self._registry)
        schema = helper._get_writer_schema(id, fmt="serialized")
        if schema.schema_type != "PROTOBUF":
            raise BadRecord("this record's schema is not Protobuf")
        try:
            file, pool = helper._get_parsed_schema(schema)
        except (SerializationError, TypeError, ValueError):
            raise Unavailable(
                "cannot read a Protobuf schema; the registry must support format=serialized"
            ) from None
        root = pool.FindFileByName(file.name)
        return GetMessageClass(helper._get_message_desc(pool, root, id.message_indexes))


def _avro(registry: _Registry) -> Deserialize:
    deserialize = AvroDeserializer(registry, conf=_NO_SUBJECTS)
    # Logical types arrive as datetimes, decimals and UUIDs, which expressions cannot read.
    return lambda raw, context: to_jsonable_python(deserialize(raw, context), bytes_mode="base64")


def _json_schema(registry: _Registry) -> Deserialize:
    # The producer has validated it, and the event is validated in its turn.
    options = _NO_SUBJECTS | {"validate": False}
    deserialize: Deserialize = JSONDeserializer(None, None, registry, options)
    return deserialize


_DESERIALIZERS: dict[RegistryFormat, Callable[[_Registry], Deserialize]] = {
    "avro": _avro,
    "protobuf": _Protobuf,
    "json-schema": _json_schema,
}


def registry_decoder(
    settings: SourceSettings, format: RegistryFormat, part: str
) -> Callable[[bytes, Record], Any]:
    deserialize = _DESERIALIZERS[format](_connect(settings))
    field = MessageField(part)

    def decode(raw: bytes, record: Record) -> Any:
        try:
            # A header may hold the schema's id.
            return deserialize(raw, SerializationContext(record.topic, field, record.headers))
        except MemRouterError:
            raise
        except Exception as error:
            # Each library raises what it likes, and may quote the payload.
            cause = type(error).__name__
            raise BadRecord(f"the {part} is not {format} from the registry ({cause})") from None

    return decode
