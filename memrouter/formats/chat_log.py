"""Reads a chat log in any known format, which is told from its content."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZipFile

from memrouter.errors import SetupError
from memrouter.formats.documents import read_array
from memrouter.formats.entries import Entry, ReadOptions
from memrouter.formats.jsonl import OnProgress, Row, parsed, read_lines
from memrouter.formats.slack import Members, is_slack, read_slack
from memrouter.formats.table import delimiter_of, read_table
from memrouter.formats.telegram import read_telegram
from memrouter.formats.text import Text, as_text, open_bytes, reporting_damage, starts_with
from memrouter.formats.whatsapp import read_whatsapp, style_of
from memrouter.messages import Event, JsonObject
from memrouter.wire import Wire

# How far down a header or a first good row is looked for.
_HEAD_LINES = 100
_ARRAY = re.compile(r"\[\s*(?:[{\]]|$)")
_TELEGRAM = re.compile(r'"(?:messages"\s*:\s*\[|chats"\s*:\s*\{)')
_EVENT_KEY = re.compile(r'"(?:conversation_id|speaker|scope)"\s*:')
_EXPORT_NAME = re.compile(r"_chat\.txt|.*WhatsApp.*\.txt|result\.json")
_LOG_NAME = re.compile(r".*\.(?:txt|[ct]sv|jsonl?|ndjson)", re.IGNORECASE)


def read_events(
    path: Path,
    wire: Wire,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Row[Event]]:
    """A bad row is yielded with its reason; a file that cannot be read raises SetupError."""
    options = options or ReadOptions()

    def parse(fields: JsonObject) -> Event:
        if options.tenant:
            fields.setdefault("tenant", options.tenant)
        if options.conversation and fields.get("type") != "forget":
            fields.setdefault("conversation_id", options.conversation)
        return wire.event(fields)

    name = str(path)
    with reporting_damage(name), ExitStack() as stack:
        file: IO[bytes] | None = None
        if path.is_dir():
            entries = _read_members(name, _of_folder(path), options)
        elif starts_with(file := stack.enter_context(open_bytes(path)), b"PK\x03\x04"):
            entries = _read_members(name, _of_zip(name, file, stack), options)
        else:
            entries = _read_text(
                stack.enter_context(as_text(name, file, options.encoding)), options
            )
        yield from parsed(entries, parse, file, on_progress)


def _of_folder(folder: Path) -> Members:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {PurePosixPath(f.relative_to(folder).as_posix()): partial(open_bytes, f) for f in files}


def _of_zip(name: str, file: IO[bytes], stack: ExitStack) -> Members:
    if not file.seekable():  # A zip's index is at its end.
        shutil.copyfileobj(file, copy := stack.enter_context(TemporaryFile()))  # noqa: SIM115
        file = copy
    try:
        # Slack writes names in UTF-8 without saying so.
        archive = stack.enter_context(ZipFile(file, metadata_encoding="utf-8"))
    except UnicodeDecodeError:
        raise SetupError(f"{name} has file names that are not UTF-8; unpack it first") from None
    files = [each for each in archive.infolist() if not each.is_dir()]
    if any(each.flag_bits & 1 for each in files):
        raise SetupError(f"{name} has a password; unpack it first")
    return {PurePosixPath(each.filename): partial(archive.open, each) for each in files}


def _read_members(name: str, members: Members, options: ReadOptions) -> Iterator[Entry]:
    # macOS adds a ._ twin of each file that it packs.
    members = {path: each for path, each in members.items() if not path.name.startswith(".")}
    if is_slack(members):
        yield from read_slack(name, members, options)
        return
    logs = [path for path in members if _EXPORT_NAME.fullmatch(path.name)]
    logs = logs or [path for path in members if _LOG_NAME.fullmatch(path.name)]
    if len(logs) != 1:
        raise SetupError(
            f"{name} is not one Slack, WhatsApp or Telegram export; "
            "name the files to read, and save a spreadsheet as CSV"
        )
    with members[logs[0]]() as file, as_text(f"{name}/{logs[0]}", file, options.encoding) as text:
        yield from _read_text(text, options)


def _read_text(text: Text, options: ReadOptions) -> Iterator[Entry]:
    # What it is unless a later line says otherwise. A blank file has no rows.
    likely: Callable[[Text], Iterator[Entry]] | None = read_lines
    filled = (line for each in text.peek() if (line := each.strip()))
    for number, line in enumerate(islice(filled, _HEAD_LINES)):
        if line == "{" or (_TELEGRAM.search(line) and not _EVENT_KEY.search(line)):
            return read_telegram(text, options)
        if number == 0 and _ARRAY.match(line):
            if not line.endswith("]"):
                return read_array(text)
            likely = read_array
        elif line.startswith("{"):
            return read_lines(text)
        elif style_of(line):
            return read_whatsapp(text, options)
        elif delimiter_of(line):
            return read_table(text, options)
        elif number == 0 and ".jsonl" not in text.name.lower():
            likely = None
    if likely:
        return likely(text)
    text.rewound()  # If the encoding is to blame, this says so.
    raise SetupError(
        f"{text.name} is in no known format: give JSON Lines, a JSON array, a Slack, WhatsApp or "
        "Telegram export, or CSV with the columns conversation_id, speaker, text and timestamp"
    )
