"""`forget`: erase a turn, a speaker, a conversation or a tenant."""

import json
from contextlib import ExitStack, closing
from typing import Annotated
from uuid import uuid4

from typer import Option

from memrouter.errors import SetupError, StoreInUse
from memrouter.messages import Delete, Forget
from memrouter.store.opening import open_store
from memrouter.store.store import Store
from memrouter.writing.erasure import erase_everywhere
from memrouter_consumer.cli import options
from memrouter_consumer.settings import Settings


def forget(
    scope: Annotated[
        str | None,
        Option(
            help="conversation, speaker_in_conversation, speaker or tenant.",
            show_default="what the ids say; tenant must be named",
        ),
    ] = None,
    tenant: Annotated[str | None, Option(help="Whose turns these are.")] = None,
    conversation: Annotated[
        str | None, Option("--conversation", "-c", help="In this conversation.")
    ] = None,
    speaker: Annotated[str | None, Option(help="By this speaker.")] = None,
    speaker_id: Annotated[str | None, Option(help="By this speaker id.")] = None,
    turn: Annotated[str | None, Option(help="Only this turn of the conversation.")] = None,
    until: Annotated[
        str | None, Option(help="Only turns up to this time.", show_default="now")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the receipt.")] = False,
    timeout: Annotated[float, Option(help="Seconds to wait for it.")] = 120,
    no_log: options.NoLog = False,
    store: options.Store = None,
    bootstrap_servers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Erase turns for good: through the log if brokers are set, else in the store."""
    settings = options.settings_from(config, store=store, bootstrap_servers=bootstrap_servers)
    by_speaker = speaker is not None or speaker_id is not None
    if turn is None and scope is None:
        if conversation is None and not by_speaker:
            raise SetupError("name a conversation or a speaker, or give --scope tenant")
        scope = "conversation" if not by_speaker else "speaker"
        scope += "_in_conversation" if by_speaker and conversation is not None else ""
    if turn is not None and until is not None:
        raise SetupError("--turn erases that turn whatever its time; drop --until")
    fields = {
        "type": "forget" if turn is None else "delete",
        "event_id": uuid4().hex,
        "scope": scope,
        "tenant": tenant,
        "conversation_id": conversation,
        "speaker": speaker,
        "speaker_id": speaker_id,
        "turn_id": turn,
        "timestamp": until,
    }
    event = settings.wire.event({key: value for key, value in fields.items() if value is not None})
    assert isinstance(event, Delete | Forget)

    through_log = bool(settings.bootstrap_servers) and not no_log
    with ExitStack() as stack:
        direct = None
        if not through_log:
            direct = stack.enter_context(closing(open_store(settings)))
            if direct.has_read_a_log() and not no_log:
                raise SetupError(
                    "this store is fed by Kafka, and a replay would bring the turns back; give "
                    "--bootstrap-servers, or --no-log to erase in the store alone"
                )
        else:
            from memrouter_consumer.client import Client

            client = stack.enter_context(Client(settings))
            direct = _unattended(settings, stack) if store else None
            if wait and not direct:
                print(client.change(event, timeout).to_json())
                return
            client.send(event)
        if direct:
            print(event.receipt(erase_everywhere(direct, event)).to_json())
        else:
            print(json.dumps({"published": 1, "event_id": event.event_id}))


def _unattended(settings: Settings, stack: ExitStack) -> Store | None:
    """The store, if no worker can be there to erase in it."""
    try:
        store = stack.enter_context(closing(open_store(settings)))
    except StoreInUse:
        return None
    return None if store.catalog.shared and store.has_read_a_log() else store
