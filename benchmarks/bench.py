"""What the parts of one run share, each made when first needed."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from benchmarks import peer
from benchmarks.meters import apart
from benchmarks.rows import Row
from benchmarks.workload import Workload
from infra.kafka.broker import free_port, real_kafka
from memrouter.messages import Message
from memrouter_consumer.settings import Settings

PROGRAM = Path(sys.executable).with_name("memrouter")


def _environment(settings: Settings) -> dict[str, str]:
    given = settings.model_dump(exclude_unset=True) | {"log_level": "warning"}
    return os.environ | {f"MEMROUTER_{key.upper()}": str(value) for key, value in given.items()}


@contextmanager
def started(settings: Settings, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """The `memrouter` program, which is stopped on leaving."""
    command, variables = [PROGRAM, *map(str, arguments)], _environment(settings)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def summary_of(settings: Settings, *arguments: object) -> dict[str, Any]:
    """Runs a command to its end, and reads the JSON that it prints."""
    with started(settings, *arguments) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise RuntimeError(f"memrouter {arguments[0]} failed")
    return json.loads(output)


class Bench(ExitStack):
    def __init__(self, workload: Workload, searches: bool) -> None:
        """`searches` says that the peer's search will be wanted, so it must hold the whole chat."""
        super().__init__()
        self.workload, self._searches = workload, searches
        self._folder = Path(self.enter_context(TemporaryDirectory()))

    @cached_property
    def peer(self) -> peer.Peer:
        chat = self.workload.chat
        if self._searches:
            return apart(peer.measure, chat, self.workload.sample(100))
        return apart(peer.measure, chat[:: max(1, len(chat) // 400)], [])

    def against_peer(self, name: str, rate: float, least_ratio: float | None = None) -> Row:
        return Row(name, rate, "turns/s", self.peer.name, self.peer.turns_a_second, least_ratio)

    @cached_property
    def _broker(self) -> str:
        return self.enter_context(real_kafka())[0]

    def new_store(self) -> str:
        return str(self._folder / uuid4().hex)

    def service(self, **fields: Any) -> Settings:
        """Settings with topics, ports and, unless one is given, a store of their own."""
        own = {"store": self.new_store(), "topic_prefix": uuid4().hex}
        ports = {"http_port": free_port(), "monitor_port": free_port()}
        return Settings(bootstrap_servers=self._broker, **own | ports | fields)

    def write(self, messages: Iterable[Message]) -> Path:
        path = self._folder / f"{uuid4().hex}.jsonl"
        path.write_text("".join(f"{each.to_json()}\n" for each in messages), "utf-8")
        return path

    @cached_property
    def ingested(self) -> tuple[str, dict[str, Any]]:
        """A `default` store of the chat, and the summary of the command that made it."""
        store = self.new_store()
        return store, summary_of(Settings(store=store), "ingest", self.write(self.workload.chat))

    def filled_store(self) -> str:
        """A copy of that store, for a part to use as it likes."""
        return str(shutil.copytree(self.ingested[0], self.new_store()))
