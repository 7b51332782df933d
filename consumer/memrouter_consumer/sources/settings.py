"""The settings that read a platform's own topics."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, SecretStr, StrictInt, model_validator

from memrouter.formats.mapping import FieldMapping

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
RegistryFormat = Literal["avro", "protobuf", "json-schema"]
Format = Literal["json", "text", RegistryFormat]


class MappedTopic(FieldMapping):
    topic: TopicName
    format: Format = "json"
    key_format: Format = "text"


class SourceSettings(BaseModel):
    sources: list[MappedTopic] = []
    registry_url: str | None = Field(None, pattern=r"^https?://", repr=False)
    registry_credentials: SecretStr | None = None
    registry_options: dict[str, StrictInt | SecretStr] = {}

    @model_validator(mode="after")
    def _sources_can_be_read(self) -> Self:
        topics = [source.topic for source in self.sources]
        for source in self.sources:
            if topics.count(source.topic) > 1:
                raise ValueError(f"sources: {source.topic} is there twice; use rules in one")
            if {source.format, source.key_format} - {"json", "text"} and not self.registry_url:
                raise ValueError(f"sources: the format of {source.topic} needs registry_url")
        return self
