"""Clocks, and gauges for memory and disk. The memory gauges need Linux."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import psutil

from memrouter.messages import Answer, Question
from memrouter_consumer.logs import configure_logs

T = TypeVar("T")


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def median_ms(work: Callable[[T], object], items: Iterable[T]) -> float:
    """The first item only warms up."""
    return 1000 * median([seconds(work, item) for item in items][1:])


def answer_ms(ask: Callable[[Question], Answer], questions: Iterable[Question]) -> float:
    """The median. A question that fails or finds nothing would be quick, so it stops the run."""

    def checked(question: Question) -> None:
        if not (answer := ask(question)).memories or answer.error:
            raise RuntimeError(f"a question found nothing: {answer.status}, {answer.error}")

    return median_ms(checked, questions)


def gigabytes(field: str, pid: int | None = None) -> float:
    """A field of /proc/PID/status, summed over the process and its children."""
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    lines = [line for p in family for line in Path(f"/proc/{p.pid}/status").read_text().split("\n")]
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e9


def disk_bytes(folder: str) -> int:
    """Blocks in use, since the store's files are sparse."""
    return sum(512 * path.stat().st_blocks for path in Path(folder).rglob("*"))


def apart(work: Callable[..., T], *arguments: Any) -> T:
    """Runs it in a new process, whose memory and imports are its own."""
    with ProcessPoolExecutor(1, get_context("spawn"), configure_logs, ["warning"]) as process:
        return process.submit(work, *arguments).result()
