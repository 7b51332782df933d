"""Reads CSV whose columns are the wire format's fields."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from pydantic_core import from_json

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import DateOrder, Entry, ReadOptions, plain_name
from memrouter.formats.local_dates import CLOCK, DAY, local_time, settle_order
from memrouter.formats.text import Text
from memrouter.messages import MAX_RECORD_BYTES, Forget, JsonObject, Turn
from memrouter.timestamps import parse_timestamp

_FIELDS = {name.replace("_", ""): name for name in (*Turn.model_fields, *Forget.model_fields)}
# Used only where no column has the field's own name.
_ALIASES = {
    alias: field
    for field, aliases in {
        "conversation_id": "conversation chatid channel channelid",
        "turn_id": "turn messageid",
        "speaker": "author sender from user",
        "text": "message content body",
        "timestamp": "date time datetime createdat sentat",
    }.items()
    for alias in aliases.split()
}
_IDS = ("tenant", "conversation_id", "turn_id", "speaker_id", "reply_to")
_KEYWORDS = ("type", "role", "remember", "scope")
_DATE = re.compile(rf"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?{DAY}")
_STAMP = re.compile(rf"{_DATE.pattern}(?:,?\s*{CLOCK})?")
# With no month's name, dateutil would guess the order of day and month.
_NAMED_MONTH = re.compile(
    r"(?=.*\b\d{4}\b).*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE
)
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)([+-][\d:]+)(?: \([^()]*\))?")
_WHOLE = re.compile(r"\d+\.0")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")


def _squeezed(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def delimiter_of(line: str) -> str | None:
    """If the line is a header."""
    for delimiter in ",;\t|":
        names = {_squeezed(cell) for cell in line[:10_000].split(delimiter)}
        fields = {_FIELDS.get(name) or _ALIASES.get(name) for name in names}
        # A file of erasures has neither speaker nor text.
        if {"speaker", "text"} <= fields or ("type" in fields and fields & {"turn_id", "scope"}):
            return delimiter
    return None


def _columns(name: str, header: list[str]) -> list[str]:
    squeezed = [_squeezed(cell) for cell in header]
    exact = {_FIELDS[each] for each in squeezed if each in _FIELDS}
    aliases = {alias: field for alias, field in _ALIASES.items() if field not in exact}
    columns = [_FIELDS.get(each) or aliases.get(each) or each for each in squeezed]
    for field in _FIELDS.values():
        rivals = [cell.strip() for cell, to in zip(header, columns, strict=True) if to == field]
        if len(rivals) > 1:
            raise SetupError(
                f"{name}: the columns {' and '.join(rivals)} could each be {field}; "
                f"give that name to one column only"
            )
    while not columns[-1]:  # A separator at the end of the header.
        columns.pop()
    return columns


def _rows(text: Text, above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""
    lines = islice(text.rewound(), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        # Where the next row starts is anyone's guess, and chat text must not pose as one.
        raise SetupError(
            f'{text.name}:{line}: not CSV ({error}); close each quote, and write " in a text as ""'
        ) from None


def read_table(text: Text, options: ReadOptions) -> Iterator[Entry]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    above, delimiter = next(
        (number, found) for number, line in enumerate(text.peek()) if (found := delimiter_of(line))
    )
    rows = _rows(text, above, delimiter)
    _, header = next(rows)
    columns = _columns(text.name, header)
    if not ({"conversation_id", "scope"} & set(columns) or options.conversation):
        raise SetupError(f"{text.name} has no conversation_id column; add it or set --conversation")

    # This first pass also finds broken quoting before anything is stored.
    at = columns.index("timestamp") if "timestamp" in columns else len(columns)
    days: dict[str, int] = {}
    for line, cells in rows:
        if at < len(cells) and (stamp := _DATE.match(cells[at].strip())):
            days.setdefault(stamp["day"], line)
    order = options.date_order or settle_order(text.name, ((n, day) for day, n in days.items()))

    for line, cells in _rows(text, above, delimiter):
        if cells != header:
            fields: JsonObject | BadRecord
            try:
                fields = _fields(columns, cells, order)
            except BadRecord as error:
                fields = error
            yield f"{text.name}:{line}", fields


def _fields(columns: list[str], cells: list[str], order: DateOrder) -> JsonObject:
    if len(cells) > len(columns) and "".join(cells[len(columns) :]).strip():
        raise BadRecord("more cells than columns; put a text that has the separator in quotes")
    fields: JsonObject = {}
    for column, cell in zip(columns, cells, strict=False):
        if not (value := cell.strip()):
            continue
        if column == "text":
            fields[column] = cell
        elif column == "timestamp":
            fields[column] = _timestamp(" ".join(value.split()), order)
        elif column in _IDS:
            fields[column] = _id(column, value)
        elif column == "speaker":
            fields[column] = plain_name(value)
        elif column in _KEYWORDS:
            fields[column] = value.casefold()
        elif column in ("attachments", "metadata"):
            try:
                fields[column] = from_json(value, allow_inf_nan=False)
            except ValueError:
                raise BadRecord(f"{column}: must be JSON") from None
        else:
            fields[column] = value
    if "text" in columns[: len(cells)] and fields.get("type", "turn") in ("turn", "edit"):
        fields.setdefault("text", "")
    if "tenant" in columns and "tenant" not in fields:
        raise BadRecord("tenant: the cell is empty")
    return fields


def _id(column: str, value: str) -> str:
    """Spreadsheets and data frames treat ids as numbers."""
    if _ROUNDED.fullmatch(value):
        raise BadRecord(f"{column}: a spreadsheet has rounded it; format the column as text")
    return value[:-2] if _WHOLE.fullmatch(value) else value


def _timestamp(value: str, order: DateOrder) -> str | datetime:
    """What is not recognised here is left for the wire format to refuse."""
    if value.endswith(" UTC"):
        moment = _timestamp(value[:-4], order)
        try:
            return parse_timestamp(moment, UTC)
        except ValueError:
            return value
    if not value.isdecimal():  # Some Unix times would pass for ISO 8601 with no separators.
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    if stamp := _STAMP.fullmatch(value):
        return local_time(stamp, order)
    # dateutil takes GMT+2 for two hours behind, as POSIX does.
    value = _NAMED_OFFSET.sub(r"\1", value)
    return _with_named_month(value) if len(value) < 60 and _NAMED_MONTH.match(value) else value


def _with_named_month(value: str) -> str | datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError  # CST is four different zones.
        return offset

    try:
        # The parser fills what is missing from its default, so two defaults show a gap.
        one, other = (
            parser.parse(value, default=datetime(2000, n, n), tzinfos=zone)  # noqa: DTZ001
            for n in (1, 3)
        )
    except (ValueError, OverflowError):
        return value
    return one if one == other else value
