"""`export` and `status`. Neither loads a model."""

import json
from contextlib import closing
from typing import Annotated

from typer import Option

from memrouter.errors import StoreInUse
from memrouter.store import inspection
from memrouter.store.edge_catalog import read_pointer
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
    all_text: Annotated[
        bool, Option("--all-text", help="Every copy of text held: contexts and windows too.")
    ] = False,
    store: options.Store = None,
    config: options.Config = None,
) -> None:
    """Print memories as JSON Lines."""
    rows = inspection.held_text if all_text else inspection.export
    with closing(open_store(options.settings_from(config, store=store))) as opened:
        for row in rows(opened, tenant, conversation, speaker, speaker_id):
            print(row.to_json())


def status(
    store: options.Store = None,
    bootstrap_servers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Print versions, counts and, if brokers are set, lag, as JSON."""
    settings = options.settings_from(config, store=store, bootstrap_servers=bootstrap_servers)
    try:
        with closing(open_store(settings)) as opened:
            pointer, counts = opened.catalog.pointer(), inspection.counts(opened)
    except StoreInUse:
        complain("no counts: another process holds the embedded store")
        if not (held := settings.folder and read_pointer(settings.folder)):
            raise
        pointer, counts = held, {}

    manifest, standby = pointer
    report = versions(settings, manifest) | counts
    if standby:
        unset = settings.model_copy(update={"profile": None, "router": None, "threshold": None})
        report["standby"] = {"state": standby.state} | versions(unset, standby.manifest)
    if settings.bootstrap_servers:
        report["lag"] = lags(settings, manifest)
    print(json.dumps(report, indent=2))
    show_unknown_language(counts.get("share_unknown_language", 0), manifest.profile)
