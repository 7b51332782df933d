"""A Kafka record's bytes as the JSON that a mapping's expressions read."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic_core import from_json

from memrouter.errors import BadRecord, SetupError
from memrouter.messages import JsonObject
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.sources.settings import Format, MappedTopic, SourceSettings

Decode = Callable[[bytes, Record], Any]


def _text(raw: bytes | str | None) -> str | None:
    try:
        return raw.decode() if isinstance(raw, bytes) else raw
    except UnicodeDecodeError:
        return None


def _decoder(settings: SourceSettings, format: Format, part: str) -> Decode:
    setting = "format" if part == "value" else "key_format"

    def plain(raw: bytes, _: Record) -> Any:
        try:
            if format == "text":
                return raw.decode()
            return from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError:
            advice = f"; for a Schema Registry payload set {setting}" if raw[0] == 0 else ""
            raise BadRecord(f"the {part} is not UTF-8 {format}{advice}") from None

    if format == "json" or format == "text":
        return plain
    try:
        from memrouter_consumer.sources.registry import registry_decoder

        return registry_decoder(settings, format, part)
    except ImportError:
        raise SetupError(
            f'{setting} = "{format}" needs the registry extra: pip install "memrouter[registry]"'
        ) from None


class Decoder:
    def __init__(self, settings: SourceSettings, mapped: MappedTopic, reads: Collection[str]):
        self._value = _decoder(settings, mapped.format, "value")
        # A key that no expression reads may hold anything.
        self._key = _decoder(settings, mapped.key_format, "key") if "key" in reads else None

    def decode(self, record: Record) -> JsonObject:
        return {
            "value": self._value(record.value, record) if record.value else None,
            "key": self._key(record.key, record) if self._key and record.key else None,
            "headers": {name: _text(value) for name, value in record.headers.items()},
        }
