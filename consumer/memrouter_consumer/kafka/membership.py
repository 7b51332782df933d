"""Keeps an embedded store's groups to its one process: a second would split the conversations."""

import hashlib
import socket
import threading
import time
from collections.abc import Iterable

from memrouter.errors import SetupError
from memrouter_consumer.kafka.clients import session_seconds
from memrouter_consumer.kafka.cluster import Cluster
from memrouter_consumer.settings import Settings

_EMBEDDED = "embedded-"


def instance_id(settings: Settings) -> str | None:
    """The same after a restart and different for a copy of the folder. None on a server."""
    if settings.folder is None:
        return None
    place = f"{socket.gethostname()} {settings.folder.resolve()} {settings.folder.stat().st_ino}"
    return _EMBEDDED + hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]


def refuse_strangers(settings: Settings, groups: Iterable[str], stop: threading.Event) -> None:
    cluster, ours = Cluster(settings), instance_id(settings)
    # A process that has stopped is listed until its session runs out.
    limit = time.monotonic() + session_seconds(settings) + 3

    def is_stranger(instance: str | None) -> bool:
        return instance != ours if ours else (instance or "").startswith(_EMBEDDED)

    for group in groups:
        while hosts := [m.host for m in cluster.members(group) if is_stranger(m.group_instance_id)]:
            if time.monotonic() > limit:
                raise SetupError(
                    f"a process at {hosts[0].lstrip('/')} is in the group {group} with another "
                    "store, and an embedded store cannot share its work; stop that process, use "
                    "another topic_prefix, or put both on a Qdrant server"
                )
            if stop.wait(0.25):
                return
