"""Reads JSON Lines, one row at a time. A bad row is reported and spoils no other."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import Entry
from memrouter.formats.text import ENCODING_ADVICE, Text, as_text, open_bytes
from memrouter.messages import JsonObject
from memrouter.wire import load_object

T = TypeVar("T")

# Hears how many bytes of a file have been read.
OnProgress = Callable[[int], None]

_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Row(Generic[T]):
    place: str
    fields: JsonObject
    value: T | BadRecord


def read_lines(text: Text) -> Iterator[Entry]:
    for number, line in enumerate(text.lines(), 1):
        if content := line.encode(errors="surrogateescape").strip():
            fields: JsonObject | BadRecord
            try:
                fields = load_object(content)
            except BadRecord as error:
                undecoded = _UNDECODED.search(line)
                fields = BadRecord(f"not UTF-8 JSON; {ENCODING_ADVICE}") if undecoded else error
            yield f"{text.name}:{number}", fields


def parsed(
    entries: Iterable[Entry],
    parse: Callable[[JsonObject], T],
    file: IO[bytes] | None,
    on_progress: OnProgress | None,
) -> Iterator[Row[T]]:
    for count, (place, fields) in enumerate(entries):
        if on_progress and file and count % 64 == 0 and file.seekable():
            on_progress(file.tell())
        if isinstance(fields, BadRecord):
            yield Row(place, {}, fields)
            continue
        value: T | BadRecord
        try:
            value = parse(fields)
        except BadRecord as error:
            value = error
        yield Row(place, fields, value)


def read_rows(
    path: Path, parse: Callable[[JsonObject], T], on_progress: OnProgress | None = None
) -> Iterator[Row[T]]:
    with open_bytes(path) as file, as_text(str(path), file) as text:
        if next(text.peek(), "").strip() in ("[", "{"):
            raise SetupError(f"{path} is not JSON Lines; write each object on one line")
        yield from parsed(read_lines(text), parse, file, on_progress)


def read_all(path: Path, parse: Callable[[JsonObject], T]) -> list[T]:
    """For files that are of no use unless every row is good."""
    values = []
    for row in read_rows(path, parse):
        if isinstance(row.value, BadRecord):
            raise SetupError(f"{row.place}: {row.value}")
        values.append(row.value)
    return values
