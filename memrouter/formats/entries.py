"""What every reader of a chat log is given, and what it yields."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal
from unicodedata import normalize

from memrouter.errors import BadRecord, SetupError
from memrouter.messages import JsonObject

DateOrder = Literal["dmy", "mdy", "ymd"]
# A place in a file, and the fields of the event there, in the wire format's names.
Entry = tuple[str, JsonObject | BadRecord]


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    date_order: DateOrder | None = None
    # For rows and exports that name none.
    tenant: str | None = None
    conversation: str | None = None
    # Hears the title of each chat in an export, and the conversation id that it was given.
    on_chat: Callable[[str, str], None] = lambda title, conversation_id: None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise SetupError(f"--encoding {self.encoding} is unknown; try cp1252") from None

    def check_one_chat(self, name: str, chats: int) -> None:
        if self.conversation and chats > 1:
            raise SetupError(f"{name} holds {chats} chats, which --conversation would merge")

    def name_chat(self, title: str, own_id: str) -> str:
        self.on_chat(title, self.conversation or own_id)
        return self.conversation or own_id


def _digest(*parts: object) -> str:
    # Some systems store an accent apart from its letter.
    return hashlib.sha256(normalize("NFC", "\0".join(map(str, parts))).encode()).hexdigest()


class TurnIds:
    """For exports with no ids: the same in a later export, and different for a repeat."""

    def __init__(self) -> None:
        self._repeats: Counter[str] = Counter()

    def next(self, time: object, text: str) -> str:
        # Not of the speaker, whose name changes with the address book.
        digest = _digest(time, text)[:20]
        self._repeats[digest] += 1
        return f"{digest}-{self._repeats[digest]}"


def opening(entries: Iterable[Entry]) -> tuple[list[JsonObject], Iterator[Entry]]:
    """The first turn of each of a chat's first two speakers, and all the entries again."""
    remaining, seen = iter(entries), []
    firsts: dict[str, JsonObject] = {}
    for entry in remaining:
        seen.append(entry)
        if isinstance(fields := entry[1], dict) and "speaker" in fields:
            firsts.setdefault(str(fields.get("speaker_id") or fields["speaker"]), fields)
            if len(firsts) == 2:
                break
    return list(firsts.values()), chain(seen, remaining)


def fingerprint(firsts: list[JsonObject]) -> str:
    """Names a chat by its opening. One turn would not do: a greeting is sent to many at once."""
    return _digest(*(turn[part] for turn in firsts for part in ("speaker", "turn_id")))[:12]


def within(conversation_id: str, entries: Iterable[Entry]) -> Iterator[Entry]:
    for place, fields in entries:
        if isinstance(fields, dict):
            fields["conversation_id"] = conversation_id
        yield place, fields


def edit_of(turn: JsonObject, timestamp: object) -> JsonObject:
    """Follows a turn that was edited, so that it replaces the text of an earlier import."""
    return {
        "type": "edit",
        "turn_id": turn["turn_id"],
        "text": turn["text"],
        "timestamp": timestamp,
    }


def plain_name(name: str) -> str:
    """So that one speaker stays one, however a file writes accents and spaces."""
    return " ".join(normalize("NFC", name).split())


def converted(
    place: str, item: object, convert: Callable[[JsonObject], list[JsonObject]]
) -> list[Entry]:
    """The events of one message of an export, which may have any shape at all."""
    try:
        if not isinstance(item, dict):
            raise TypeError
        return [(place, fields) for fields in convert(item)]
    except KeyError as error:
        return [(place, BadRecord(f"{error.args[0]}: Field required"))]
    except (AttributeError, TypeError, ValueError, OverflowError):
        return [(place, BadRecord("not a message of the shape that this export should have"))]
