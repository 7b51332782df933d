"""Loops that start and stop together."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from memrouter_consumer.kafka.commits import Handler
from memrouter_consumer.kafka.loop import Loop
from memrouter_consumer.settings import Settings


class Crew:
    def __init__(self, handlers: Sequence[Handler], settings: Settings) -> None:
        self._stop = threading.Event()
        self.loops = [Loop(handler, settings, self._stop) for handler in handlers]
        self._threads = ThreadPoolExecutor(len(handlers) or 1, "loop")
        self._futures = [self._threads.submit(loop.run) for loop in self.loops]

    def check(self) -> None:
        """Raises the error of a loop that has failed."""
        for future in self._futures:
            if future.done():
                future.result()

    def close(self) -> None:
        """Each loop finishes what it has taken, and commits."""
        self._stop.set()
        self._threads.shutdown()
        self.check()
