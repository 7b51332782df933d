"""Results on standard output; progress and complaints on standard error."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from memrouter.errors import BadRecord
from memrouter.formats.jsonl import Row, read_rows
from memrouter.messages import Answer, JsonObject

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
    """Reads files behind a progress bar, and reports each row that it refuses."""

    def __init__(self, files: Sequence[Path], description: str) -> None:
        self._files, self._description = files, description
        self.refused = 0

    def rows(self, parse: Callable[[JsonObject], T]) -> Iterator[Row[T]]:
        sizes = [file.stat().st_size if file.is_file() else 0 for file in self._files]
        with _progress() as progress:
            task = progress.add_task(self._description, total=sum(sizes) if all(sizes) else None)
            for file in self._files:
                for row in read_rows(file, parse):
                    if isinstance(row.value, BadRecord):
                        self.refused += 1
                        complain(f"{row.place}: {row.value}")
                    yield row
                    progress.advance(task, row.size)

    def values(self, parse: Callable[[JsonObject], T]) -> Iterator[T]:
        return (row.value for row in self.rows(parse) if not isinstance(row.value, BadRecord))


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
