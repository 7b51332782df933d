"""Streams the parts of one large JSON document."""

from collections.abc import Callable, Iterator
from typing import Any

import ijson

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import Entry
from memrouter.formats.text import Text


class _Utf8:
    def __init__(self, text: Text) -> None:
        self._file = text.rewound()

    def read(self, size: int) -> bytes:
        return self._file.read(size).encode()


def _stream(text: Text, parser: Callable[..., Iterator[Any]], *path: str) -> Iterator[Any]:
    source = _Utf8(text)
    try:
        yield from parser(source, *path, use_float=True)
    except (ijson.JSONError, UnicodeDecodeError) as error:
        # Only the first line, since the next ones quote the file.
        cause = str(error).partition("\n")[0] if error.args[0][:5] == "parse" else "bad syntax"
        raise SetupError(f"{text.name} is not valid JSON ({cause}); the rest is unread") from None


def items(text: Text, path: str) -> Iterator[Any]:
    return _stream(text, ijson.items, path)


def tokens(text: Text) -> Iterator[tuple[str, str, Any]]:
    """The path, kind and value of each."""
    return _stream(text, ijson.parse)


def read_array(text: Text) -> Iterator[Entry]:
    for number, item in enumerate(items(text, "item"), 1):
        fields = item if isinstance(item, dict) else BadRecord("the item must be a JSON object")
        yield f"{text.name}, item {number}", fields
