"""Times the stages of writing and answering, for whoever wants to know."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Stage = Literal["route", "index", "erase", "retrieve", "read", "commit"]

# Each is called with a stage and the seconds that it took.
observers: list[Callable[[Stage, float], None]] = []


@contextmanager
def timed(stage: Stage) -> Iterator[None]:
    started = time.perf_counter()
    yield
    for observe in observers:
        observe(stage, time.perf_counter() - started)
