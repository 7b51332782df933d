"""The client for asyncio."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, Self

from memrouter.messages import Answer, Delete, Edit, Event, Forget, Question, Receipt
from memrouter_consumer.client.calls import Calls
from memrouter_consumer.kafka.topics import ensure_topics


class AsyncClient(Calls[Coroutine[Any, Any, Answer], Coroutine[Any, Any, Receipt]]):
    """The calls of `Client`, to be awaited. It connects on entering, or with its first call."""

    _connecting: asyncio.Task[None] | None = None

    async def send(self, events: Event | Iterable[Event], timeout: float | None = None) -> int:
        """Returns their number, once the broker has confirmed them all."""
        await self._connect()
        seconds = self._seconds(timeout)
        return sum([await each.awaited(seconds) for each in self._connection.send(events)])

    async def answer(self, question: Question, timeout: float | None = None) -> Answer:
        await self._connect()
        return await self._connection.question(question).awaited(self._seconds(timeout))

    async def change(self, event: Edit | Delete | Forget, timeout: float | None = None) -> Receipt:
        await self._connect()
        return await self._connection.change(event).awaited(self._seconds(timeout))

    async def _connect(self) -> None:
        """Concurrent first calls share one attempt, and the call after a failure makes another."""
        task = self._connecting
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(asyncio.to_thread(ensure_topics, self.settings))
            self._connecting = task
        await asyncio.shield(task)

    async def close(self) -> None:
        """As `Client.close`, without holding up the loop."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
