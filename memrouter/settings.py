"""The settings of `Memory`. The service adds its own, and reads them from the environment."""

from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from memrouter.wire import Wire


class MemorySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    store: Annotated[str, Field(min_length=1)] = "memrouter-data"
    collection: Annotated[str, Field(pattern=r"^[\w-]+$")] = "memrouter"
    qdrant_api_key: SecretStr | None = None
    shards: PositiveInt | None = None
    replicas: PositiveInt | None = None
    tenant_index: Literal["tenant", "conversation_id", "off"] = "tenant"

    profile: Literal["default", "fast", "multilingual", "paper"] | None = None
    router: str | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    encoder: str | None = None

    reader: str | None = None
    reader_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    reader_api_key: SecretStr | None = None
    reader_timeout: PositiveFloat = 30
    reader_retries: Annotated[int, Field(ge=0, le=10)] = 2
    reader_concurrency: PositiveInt = 8
    reader_tokens: Annotated[int, Field(ge=512)] = 6_000

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    threads: PositiveInt | None = None

    timezone: ZoneInfo = ZoneInfo("UTC")
    require_tenant: bool = False

    @model_validator(mode="after")
    def _endpoint_has_a_model(self) -> Self:
        if self.reader_url and not self.reader:
            raise ValueError("reader_url needs --reader, the model's name at that endpoint")
        return self

    @property
    def folder(self) -> Path | None:
        """That of the embedded store; None for a server."""
        return None if "://" in self.store else Path(self.store).expanduser()

    @property
    def wire(self) -> Wire:
        return Wire(self.timezone, self.require_tenant)
