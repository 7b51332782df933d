"""Opens a file or standard input as text, whether or not it is gzipped."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TextIO
from zipfile import BadZipFile

from memrouter.errors import SetupError
from memrouter.messages import MAX_RECORD_BYTES

STDIN = Path("-")
ENCODING_ADVICE = "save it as UTF-8, or set --encoding (such as cp1252)"


def open_bytes(path: Path) -> io.BufferedReader:
    if path == STDIN:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return path.open("rb")


class Text:
    """Lines end in \\n, whatever the file has. Bytes that do not decode are lone surrogates."""

    def __init__(self, name: str, file: TextIO, can_rewind: bool, stack: ExitStack) -> None:
        self.name = name
        self._file, self._can_rewind, self._stack = file, can_rewind, stack
        self._seen: list[str] = []
        self._checked = False

    def peek(self) -> Iterator[str]:
        """Lines from the start, which stay to be read. A long one comes in pieces."""
        yield from list(self._seen)
        while line := self._file.readline(MAX_RECORD_BYTES + 3):
            if not self._seen and "\0" in line:
                raise SetupError(f"{self.name} is not UTF-8 text; {ENCODING_ADVICE}")
            self._seen.append(line)
            yield line

    def _pieces(self) -> Iterator[str]:
        return chain(self._seen, iter(lambda: self._file.readline(MAX_RECORD_BYTES + 3), ""))

    def lines(self) -> Iterator[str]:
        """One pass, as the lines arrive. An oversized one is cut short, not held in memory."""
        whole = True
        for piece in self._pieces():
            if whole:
                yield piece
            whole = piece.endswith("\n")

    def rewound(self) -> TextIO:
        """For formats in which one bad byte spoils all: the file is known to decode."""
        if not self._checked:
            copy = None
            if not self._can_rewind:
                copy = self._stack.enter_context(TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115
            for block in chain(self._seen, iter(lambda: self._file.read(1 << 20), "")):
                block.encode()
                if copy:
                    copy.write(block)
            self._file, self._checked = copy or self._file, True
        self._file.seek(0)
        return self._file


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise SetupError(f"{name} is in another encoding; {ENCODING_ADVICE}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile):
        raise SetupError(f"{name} is a damaged or incomplete archive") from None


def starts_with(file: IO[bytes], magic: bytes | tuple[bytes, ...]) -> bool:
    return file.peek(4).startswith(magic)  # type: ignore[attr-defined,no-any-return]


@contextmanager
def as_text(name: str, file: IO[bytes], encoding: str | None = None) -> Iterator[Text]:
    with reporting_damage(name), ExitStack() as stack:
        # Standard input may be a file that someone has already read from.
        can_rewind = file.seekable() and name != str(STDIN)
        if starts_with(file, b"\x1f\x8b"):
            file = stack.enter_context(gzip.open(file))  # type: ignore[arg-type]
        # A byte-order mark states the encoding.
        if starts_with(file, (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif not encoding or starts_with(file, codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        decoded = stack.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape"))
        yield Text(name, decoded, can_rewind, stack)
