"""Reads JSON Lines, one row at a time. A bad row is reported and spoils no other."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

from memrouter.errors import BadRecord, SetupError
from memrouter.messages import MAX_RECORD_BYTES, JsonObject
from memrouter.wire import load_object

T = TypeVar("T")

STDIN = Path("-")


@dataclass(frozen=True)
class Row(Generic[T]):
    place: str
    # Bytes read, for progress bars.
    size: int
    fields: JsonObject
    value: T | BadRecord


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Lines, of which an oversized one is cut short rather than held in memory."""
    while line := file.readline(MAX_RECORD_BYTES + 3):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(MAX_RECORD_BYTES)
        yield line


def read_rows(path: Path, parse: Callable[[JsonObject], T]) -> Iterator[Row[T]]:
    with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
        for number, line in enumerate(_lines(file), 1):
            content = line.removeprefix(b"\xef\xbb\xbf").strip()
            if number == 1 and b"\0" in content:
                raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8 JSON Lines")
            if number == 1 and content in (b"[", b"{"):
                raise SetupError(f"{path} is not JSON Lines; write each object on one line")
            if not content:
                continue
            fields: JsonObject = {}
            value: T | BadRecord
            try:
                fields = load_object(content)
                value = parse(fields)
            except BadRecord as error:
                value = error
            yield Row(f"{path}:{number}", len(line), fields, value)


def read_all(path: Path, parse: Callable[[JsonObject], T]) -> list[T]:
    """For files that are of no use unless every row is good."""
    values = []
    for row in read_rows(path, parse):
        if isinstance(row.value, BadRecord):
            raise SetupError(f"{row.place}: {row.value}")
        values.append(row.value)
    return values
