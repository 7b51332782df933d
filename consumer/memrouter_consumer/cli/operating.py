"""`dead-letters` and `download`."""

import base64
import json
from collections.abc import Iterator
from typing import Annotated

from typer import Exit, Option

from memrouter.errors import BadRecord
from memrouter.messages import Event
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import complain


def dead_letters(
    resend: Annotated[
        bool, Option("--resend", help="Publish those events that today's settings can read.")
    ] = False,
    bootstrap_servers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """List the records that could not be used, as JSON Lines; or send them again."""
    settings = options.settings_from(config, bootstrap_servers=bootstrap_servers)
    from memrouter_consumer import dead_letters as letters
    from memrouter_consumer.client import Client

    client = Client(settings)
    if not resend:
        for letter, _ in letters.dead_letters(settings):
            value = base64.b64decode(letter.value_base64).decode(errors="replace")
            print(json.dumps(letter.model_dump() | {"value": value}))
        return
    refused = 0

    def events() -> Iterator[Event]:
        nonlocal refused
        for letter, read in letters.read_again(settings):
            if isinstance(read, BadRecord):
                refused += 1
                complain(f"{letter.topic}:{letter.partition}:{letter.offset}: {read}")
            else:
                yield from read

    print(json.dumps({"published": client.send(events()), "refused": refused}))
    raise Exit(int(refused > 0))


def download(
    profile: options.Profile = None,
    router: options.Router = None,
    reader: options.Reader = None,
    config: options.Config = None,
) -> None:
    """Fetch and convert a profile's models now, so that later starts need no network."""
    settings = options.settings_from(config, profile=profile, router=router, reader=reader)
    from huggingface_hub.constants import HF_HUB_CACHE

    from memrouter.models.files import cache_folder
    from memrouter.models.lineup import Lineup, new_manifest

    models = Lineup(settings, new_manifest(settings))
    models.prepare_to_write()
    models.prepare_to_read()
    print(
        json.dumps({"profile": models.profile_name, "caches": [HF_HUB_CACHE, str(cache_folder())]})
    )
