"""The client for threads."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import islice
from typing import Self

from memrouter.errors import MemRouterError
from memrouter.messages import Answer, Delete, Edit, Event, Forget, Question, Receipt
from memrouter_consumer.client.calls import Calls
from memrouter_consumer.client.pending import Pending
from memrouter_consumer.kafka.topics import ensure_topics
from memrouter_consumer.settings import Settings

_IN_FLIGHT = 32


class Client(Calls[Answer, Receipt]):
    """Make one and keep it: it is safe to share between threads."""

    def __init__(self, settings: Settings | str | None = None, *, timeout: float = 60) -> None:
        super().__init__(settings, timeout=timeout)
        try:
            ensure_topics(self.settings)
        except MemRouterError:
            self.close()
            raise

    def send(self, events: Event | Iterable[Event], timeout: float | None = None) -> int:
        """Returns their number, once the broker has confirmed them all."""
        return sum(each.result(self._seconds(timeout)) for each in self._connection.send(events))

    def answer(self, question: Question, timeout: float | None = None) -> Answer:
        return self._connection.question(question).result(self._seconds(timeout))

    def change(self, event: Edit | Delete | Forget, timeout: float | None = None) -> Receipt:
        return self._connection.change(event).result(self._seconds(timeout))

    def answer_all(
        self,
        questions: Iterable[Question],
        timeout: float | None = None,
        give_up: Callable[[], bool] = lambda: False,
    ) -> Iterator[Answer]:
        """Answers in the order asked. Fails after `timeout` seconds with no new answer."""
        remaining, seconds = map(self._connection.question, questions), self._seconds(timeout)
        line: deque[Pending[Answer]] = deque()
        try:
            while True:
                line.extend(islice(remaining, _IN_FLIGHT - len(line)))
                if not line:
                    return
                heard_at = time.monotonic()
                while not line[0].future.done():
                    awaited = [each.future for each in line if not each.future.done()]
                    if wait({line[0].future, *awaited}, 0.1, FIRST_COMPLETED).done:
                        heard_at = time.monotonic()
                    elif give_up() or time.monotonic() - heard_at > seconds:
                        raise line[0].late(seconds)
                yield line.popleft().future.result()
        finally:
            for each in line:
                each.future.cancel()

    def close(self) -> None:
        """Delivers what is still on its way. Calls that are waiting for a reply fail."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
