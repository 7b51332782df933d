"""Streams the parts of one large JSON document."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import ijson

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import Entry
from memrouter.formats.text import Text

_BROKEN = (ijson.JSONError, UnicodeDecodeError)


class _Utf8:
    def __init__(self, read: Callable[[int], str]) -> None:
        self._read, self.lines = read, 0

    def read(self, size: int) -> bytes:
        self.lines += (block := self._read(size)).endswith("\n")
        return block.encode()


def _stream(text: Text, parser: Callable[..., Iterator[Any]], *path: str) -> Iterator[Any]:
    try:
        yield from parser(_Utf8(text.rewound().read), *path, use_float=True)
    except _BROKEN:
        # The parser's message quotes the file and has no line, so it is fed again line by line.
        source = _Utf8(text.rewound().readline)
        with suppress(*_BROKEN):
            deque(ijson.basic_parse(source, use_float=True), 0)
        raise SetupError(
            f"{text.name} is not valid JSON near line {source.lines or 1}; the rest is unread"
        ) from None


def items(text: Text, path: str) -> Iterator[Any]:
    return _stream(text, ijson.items, path)


def tokens(text: Text) -> Iterator[tuple[str, str, Any]]:
    """The path, kind and value of each."""
    return _stream(text, ijson.parse)


def read_array(text: Text) -> Iterator[Entry]:
    for number, item in enumerate(items(text, "item"), 1):
        fields = item if isinstance(item, dict) else BadRecord("the item must be a JSON object")
        yield f"{text.name}, item {number}", fields
