"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from memrouter_consumer.logs import configure_logs
from memrouter_consumer.settings import Settings, load_settings

Config = Annotated[Path | None, Option(help="Settings file.", show_default="memrouter.toml")]
Store = Annotated[
    str | None,
    Option(metavar="DIR|URL", help="A folder, or a Qdrant server.", show_default="memrouter-data"),
]
Profile = Annotated[
    str | None, Option(help="default, fast, multilingual or paper.", show_default="the store's")
]
Router = Annotated[str | None, Option(help="A router bundle: folder or hub id.")]
Threshold = Annotated[
    float | None, Option(help="Lowest score to keep; 0 keeps all.", show_default="the router's")
]
Brokers = Annotated[str | None, Option(help="Kafka brokers, as host:port,host:port.")]
Reader = Annotated[str | None, Option(help="A local model, or the model's name at --reader-url.")]
ReaderUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint, ending in /v1.")]
Timezone = Annotated[
    str | None, Option(help="Zone of timestamps that have no offset.", show_default="UTC")
]
NoLog = Annotated[bool, Option("--no-log", help="Work on the store alone, even if Kafka feeds it.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def settings_from(config: Path | None, **flags: object) -> Settings:
    settings = load_settings(config, **flags)
    configure_logs(settings.log_level)
    return settings
