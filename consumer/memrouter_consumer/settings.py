"""All settings: flags first, then `MEMROUTER_*` variables, then one TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import EnvSettingsSource, SettingsError

from memrouter.errors import SetupError, describe
from memrouter.settings import MemorySettings
from memrouter_consumer.http.settings import HttpSettings
from memrouter_consumer.sources.settings import SourceSettings, TopicName

DEFAULT_FILE = Path("memrouter.toml")

# Changing any of these would let a turn be lost, skipped or reordered.
RESERVED_KAFKA_KEYS = {
    "acks",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "group.id",
    "isolation.level",
    "partition.assignment.strategy",
    "request.required.acks",
    "transactional.id",
}


class Topics(BaseModel):
    turns: str
    decisions: str
    dead_letters: str
    questions: str
    answers: str


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted `sasl.username` as nested tables; variables cannot hold a dot."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + (key if key == "log_level" else key.replace("_", "."))
        if isinstance(value, dict):
            flat |= _flatten(value, f"{name}.")
        else:
            flat[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat


class Settings(MemorySettings, SourceSettings, HttpSettings):
    bootstrap_servers: Annotated[str, Field(min_length=1)] | None = None
    kafka: dict[str, SecretStr] = {}
    topic_prefix: TopicName = "memrouter"
    reply_topics: list[TopicName] = []
    create_topics: bool = True
    partitions: PositiveInt = 6
    replication_factor: PositiveInt | None = None

    batch_size: Annotated[int, Field(ge=1, le=10_000)] = 512
    linger_ms: NonNegativeInt = 20
    commit_seconds: PositiveFloat = 5

    monitor_host: str = "127.0.0.1"
    monitor_port: Annotated[int, Field(ge=0, le=65_535)] = 9464

    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("kafka", mode="before")
    @classmethod
    def _pass_through(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        flat = _flatten(table)
        if reserved := sorted(flat.keys() & RESERVED_KAFKA_KEYS):
            raise ValueError(f"remove {', '.join(reserved)}, which memrouter sets itself")
        return flat

    @property
    def brokers(self) -> str:
        return self.bootstrap_servers or "localhost:9092"

    @property
    def topics(self) -> Topics:
        names = {n: f"{self.topic_prefix}.{n.replace('_', '-')}" for n in Topics.model_fields}
        return Topics(**names)

    def ingest_group(self, generation: str, topic: str | None = None) -> str:
        """A new store has a new group, and so reads the log from its start."""
        own = "" if topic in (None, self.topics.turns) else f".{topic}"
        return f"{self.topic_prefix}.ingest.{generation}{own}"

    @property
    def query_group(self) -> str:
        return f"{self.topic_prefix}.query"


def _from_file(path: Path | None) -> dict[str, Any]:
    if path is None and (named := os.environ.get("MEMROUTER_CONFIG")):
        path = Path(named)
    if path is None and not DEFAULT_FILE.exists():
        return {}
    path = path or DEFAULT_FILE
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read the settings file {path}: {error}") from None


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    variables = EnvSettingsSource(
        Settings,  # type: ignore[arg-type]
        env_prefix="MEMROUTER_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        case_sensitive=False,
    )
    try:
        layers = [
            _from_file(config),
            variables(),
            {k: v for k, v in flags.items() if v is not None},
        ]
        merged = {key: value for layer in layers for key, value in layer.items()}
        # Merged key by key, so that a password can come from a variable and the rest from the file.
        tables = [layer.get("kafka", {}) for layer in layers]
        if all(isinstance(table, dict) for table in tables):
            merged["kafka"] = {k: v for table in tables for k, v in _flatten(table).items()}
        return Settings.model_validate(merged)
    except ValidationError as error:
        raise SetupError(f"bad setting {describe(error)}") from None
    except SettingsError as error:
        raise SetupError(f"{error}; write lists and tables in a variable as JSON") from None
