"""One reader of a topic, which hands each reply to whoever waits for it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import closing
from typing import Generic, TypeVar

from pydantic import ValidationError

from memrouter.errors import BadRecord, MemRouterError, Unavailable, describe
from memrouter.messages import Message
from memrouter_consumer.client.pending import Pending
from memrouter_consumer.kafka.records import Record
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.settings import Settings

M = TypeVar("M", bound=Message)


class Replies(Generic[M]):
    """It starts reading with the first request, and stops after `idle_seconds` without one."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        model: type[M],
        key_of: Callable[[Record], Hashable],
        idle_seconds: float = math.inf,
    ) -> None:
        self._settings, self._topic, self._model = settings, topic, model
        self._key_of, self._idle_seconds = key_of, idle_seconds
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, set[Pending[M]]] = {}
        # Done once the reader has its place in the topic; None while there is no reader.
        self._placed: Future[None] | None = None
        self._wanted_at = 0.0
        self.thread: threading.Thread | None = None
        self.closing = False

    def request(self, key: Hashable, reply: Pending[M], send: Callable[[], Pending[int]]) -> None:
        """Never blocks. `send` is called once the reply can no longer be missed."""

        def check(delivery: Future[int]) -> None:
            if isinstance(error := delivery.exception(), Exception):
                reply.settle(error)

        def begin(_: object) -> None:
            try:
                if not reply.future.done():
                    send().future.add_done_callback(check)
            except MemRouterError as error:
                reply.settle(error)

        with self._lock:
            if self.closing:
                raise Unavailable("the client is closed")
            self._waiting.setdefault(key, set()).add(reply)
            placed = self._placed = self._placed or self._start()
        reply.future.add_done_callback(lambda _: self._drop(key, reply))
        placed.add_done_callback(begin)

    def _drop(self, key: Hashable, reply: Pending[M]) -> None:
        with self._lock:
            self._wanted_at = time.monotonic()
            self._waiting[key].remove(reply)
            if not self._waiting[key]:
                del self._waiting[key]

    def _start(self) -> Future[None]:
        placed: Future[None] = Future()
        self.thread = threading.Thread(
            target=self._run, args=[placed], name="memrouter-replies", daemon=True
        )
        self.thread.start()
        return placed

    def _run(self, placed: Future[None]) -> None:
        failure = None
        try:
            with closing(Tail(self._settings, self._topic)) as tail:
                placed.set_result(None)
                while not self.closing:
                    for record in tail.read(0.1):
                        self._hand_over(record)
                        if self.closing:
                            break
                    if self._retire():
                        return
        except Exception as error:
            failure = error
        with self._lock:
            # The next request starts afresh.
            self._placed = None
            stranded = [reply for replies in self._waiting.values() for reply in replies]
        for reply in stranded:
            reply.settle(failure or reply.missing("before the client closed"))

    def _retire(self) -> bool:
        with self._lock:
            if self._waiting or time.monotonic() - self._wanted_at < self._idle_seconds:
                return False
            self._placed = None
            return True

    def _hand_over(self, record: Record) -> None:
        key = self._key_of(record)
        with self._lock:
            replies = list(self._waiting.get(key, ()))
        for reply in replies:
            try:
                reply.settle(self._model.model_validate_json(record.value))
            except ValidationError as error:
                reply.settle(BadRecord(f"cannot read a reply on {self._topic}: {describe(error)}"))
