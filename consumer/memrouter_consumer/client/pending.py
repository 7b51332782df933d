"""A result on its way, which a thread or a coroutine can wait for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from memrouter.errors import Unavailable
from memrouter_consumer.kafka.clients import TIMEOUT

T = TypeVar("T")


@dataclass(eq=False)
class Pending(Generic[T]):
    # The error for a result that has not come, given when: "within 60 s".
    missing: Callable[[str], Unavailable]
    future: Future[T] = field(default_factory=Future)
    # Waited for first, and with the time that a broker may take, however short the timeout.
    follows: "Pending[Any] | None" = None

    def settle(self, outcome: T | Exception) -> None:
        """Only the first outcome counts: a reply can come twice, or after its caller has left."""
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)

    def late(self, timeout: float) -> Unavailable:
        return self.missing(f"within {timeout:g} s")

    def result(self, timeout: float) -> T:
        try:
            if self.follows:
                self.follows.result(max(timeout, TIMEOUT))
            return self.future.result(timeout)
        except TimeoutError:
            raise self.late(timeout) from None
        finally:
            self.future.cancel()

    async def awaited(self, timeout: float) -> T:
        try:
            if self.follows:
                await self.follows.awaited(max(timeout, TIMEOUT))
            return await asyncio.wait_for(asyncio.wrap_future(self.future), timeout)
        except TimeoutError:
            raise self.late(timeout) from None
        finally:
            self.future.cancel()
