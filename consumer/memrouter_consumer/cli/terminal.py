"""Results on standard output; progress and complaints on standard error."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.chat_log import read_events
from memrouter.formats.entries import ReadOptions
from memrouter.formats.jsonl import OnProgress, Row, read_rows
from memrouter.messages import Answer, Decision, Event, JsonObject
from memrouter.wire import Wire

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")


def plain(text: str) -> str:
    """Chat text on one line, unable to move the cursor or pose as our own output."""
    return _CONTROL.sub(" ", text)


def complain(message: str) -> None:
    print(plain(message), file=sys.stderr)


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


def track(items: Sequence[T], description: str, /) -> Iterable[T]:
    with _progress() as progress:
        yield from progress.track(items, description=description)


class Reading:
    """Reads files behind a progress bar, and reports each row or file that it refuses."""

    def __init__(self, files: Sequence[Path], description: str) -> None:
        self._files, self._description = files, description
        self.refused = 0

    def rows(self, parse: Callable[[JsonObject], T]) -> Iterator[Row[T]]:
        """Of JSON Lines."""
        return self._each(lambda file, on_progress: read_rows(file, parse, on_progress))

    def values(self, parse: Callable[[JsonObject], T]) -> Iterator[T]:
        return _good(self.rows(parse))

    def events(self, wire: Wire, options: ReadOptions) -> Iterator[Event]:
        """Of chat logs in any format. A file that cannot be read spoils no other."""
        options = replace(
            options, on_chat=lambda title, id: complain(f"{title}: conversation {id}")
        )

        def read(file: Path, on_progress: OnProgress) -> Iterator[Row[Event]]:
            try:
                yield from read_events(file, wire, options, on_progress)
            except (SetupError, OSError) as error:
                self._refuse(f"error: {error}")

        return _good(self._each(read))

    def _each(self, read: Callable[[Path, OnProgress], Iterator[Row[T]]]) -> Iterator[Row[T]]:
        sizes = [file.stat().st_size if file.is_file() else 0 for file in self._files]
        with _progress() as progress:
            task = progress.add_task(self._description, total=sum(sizes) if all(sizes) else None)
            done = 0

            def show(position: int) -> None:
                progress.update(task, completed=done + position)

            for file, size in zip(self._files, sizes, strict=True):
                for row in read(file, show):
                    if isinstance(row.value, BadRecord):
                        self._refuse(f"{row.place}: {row.value}")
                    yield row
                done += size

    def _refuse(self, message: str) -> None:
        self.refused += 1
        complain(message)


def _good(rows: Iterable[Row[T]]) -> Iterator[T]:
    return (row.value for row in rows if not isinstance(row.value, BadRecord))


def verdict(decision: Decision) -> str:
    return f"keep {decision.content_type}" if decision.op == "ADD" else "-"


def show_answer(answer: Answer, indent: str = "") -> None:
    cited = {(each.conversation_id, each.turn_id) for each in answer.citations}
    if answer.status != "recalled":
        fallback = answer.error.message if answer.error else answer.status.replace("_", " ")
        print(indent + plain(answer.answer or f"({fallback})"))
    for memory in answer.memories:
        if answer.status == "recalled" or (memory.conversation_id, memory.turn_id) in cited:
            source = f"{memory.conversation_id} {memory.turn_id}, {memory.timestamp:%Y-%m-%d}"
            print(indent + plain(f"  [{source}] {memory.speaker}: {memory.text}"))


def show_unknown_language(share: float, profile: str) -> None:
    if share:
        advice = "" if profile == "multilingual" else "; --profile multilingual knows 50"
        complain(f"{share:.1%} of turns were kept unjudged, being in an unknown language{advice}")
