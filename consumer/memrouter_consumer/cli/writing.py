"""`publish` and `ingest`: chat logs in."""

import json
import time
from collections import Counter
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from memrouter.formats.entries import ReadOptions
from memrouter.messages import Decision, Event
from memrouter.progress import batched
from memrouter_consumer.cli import importing, options
from memrouter_consumer.cli.terminal import Reading, show_unknown_language
from memrouter_consumer.heap import freeze_heap

Files = Annotated[list[Path], Argument(exists=True, allow_dash=True, help=importing.FORMATS)]


def _weight(event: Event) -> int:
    """A long turn counts as several, so that a batch's memory stays bounded."""
    return 1 + len(event.to_json()) // 4_000


def publish(
    files: Files,
    bootstrap_servers: options.Brokers = None,
    conversation: importing.Conversation = None,
    tenant: importing.Tenant = None,
    date_order: importing.Order = None,
    encoding: importing.Encoding = None,
    timezone: options.Timezone = None,
    config: options.Config = None,
) -> None:
    """Send chat logs to the turns topic. Exits 1 if a row was refused, after sending the rest."""
    settings = options.settings_from(config, bootstrap_servers=bootstrap_servers, timezone=timezone)
    how = ReadOptions(encoding, date_order, tenant, conversation)
    from memrouter_consumer.client import Client

    reading = Reading(files, "Publishing")
    with Client(settings) as client:
        published = client.send(reading.events(settings.wire, how))
    print(json.dumps({"published": published, "refused": reading.refused}))
    raise Exit(int(reading.refused > 0))


def ingest(
    files: Files,
    store: options.Store = None,
    profile: options.Profile = None,
    router: options.Router = None,
    threshold: options.Threshold = None,
    conversation: importing.Conversation = None,
    tenant: importing.Tenant = None,
    date_order: importing.Order = None,
    encoding: importing.Encoding = None,
    timezone: options.Timezone = None,
    config: options.Config = None,
) -> None:
    """Store chat logs with no broker. Exits 1 if a row was refused, after storing the rest."""
    settings = options.settings_from(
        config, store=store, profile=profile, router=router, threshold=threshold, timezone=timezone
    )
    how = ReadOptions(encoding, date_order, tenant, conversation)
    from memrouter.memory import Memory

    reading = Reading(files, "Ingesting")
    tally = Counter(dict.fromkeys(["turns", "stored", "unknown_language", "changes"], 0))
    with Memory(settings) as memory:
        events = reading.events(settings.wire, how)
        # A file that cannot be read is refused without the wait for the models.
        if first := list(islice(events, 1)):
            memory.prepare_to_write()
            freeze_heap()
        started = time.monotonic()
        for batch in batched(chain(first, events), settings.batch_size, _weight):
            for outcome in memory.apply(batch):
                if isinstance(outcome, Decision):
                    tally["turns"] += 1
                    tally["stored"] += outcome.op == "ADD"
                    tally["unknown_language"] += outcome.reason == "unknown_language"
                else:
                    tally["changes"] += 1
    seconds = round(time.monotonic() - started, 2)
    print(json.dumps({**tally, "refused": reading.refused, "seconds": seconds}))
    share = tally["unknown_language"] / max(tally["turns"], 1)
    show_unknown_language(share, memory.models.profile_name)
    raise Exit(int(reading.refused > 0))
