"""`export` and `status`. Neither loads a model."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from memrouter.errors import StoreInUse
from memrouter.store import inspection
from memrouter.store.edge import read_manifest
from memrouter.store.opening import open_store
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import complain, show_unknown_language
from memrouter_consumer.status import lags, versions


def export(
    tenant: Annotated[str | None, Option(help="Only this tenant.")] = None,
    conversation: Annotated[
        str | None, Option("--conversation", "-c", help="Only this conversation.")
    ] = None,
    speaker: Annotated[str | None, Option(help="Only this speaker.")] = None,
    speaker_id: Annotated[str | None, Option(help="Only this speaker id.")] = None,
    store: options.Store = None,
    config: options.Config = None,
) -> None:
    """Print memories as JSON Lines."""
    opened = open_store(options.settings_from(config, store=store))
    with closing(opened.backend):
        for memory in inspection.export(opened, tenant, conversation, speaker, speaker_id):
            print(memory.to_json())


def status(
    store: options.Store = None,
    bootstrap_servers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Print versions, counts and, if brokers are set, lag, as JSON."""
    settings = options.settings_from(config, store=store, bootstrap_servers=bootstrap_servers)
    try:
        opened = open_store(settings)
        with closing(opened.backend):
            manifest, counts = opened.manifest, inspection.counts(opened)
    except StoreInUse:
        complain("no counts: another process holds the embedded store")
        if not (held := read_manifest(Path(settings.store).expanduser())):
            raise
        manifest, counts = held, {}

    report = versions(settings, manifest) | counts
    if settings.bootstrap_servers:
        report["lag"] = lags(settings, manifest)
    print(json.dumps(report, indent=2))
    show_unknown_language(counts.get("share_unknown_language", 0), manifest.profile)
