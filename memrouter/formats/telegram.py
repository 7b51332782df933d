"""Reads Telegram Desktop's JSON export of one chat, or of an account."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from itertools import groupby, islice
from typing import Any

from memrouter.errors import SetupError
from memrouter.formats.documents import items, tokens
from memrouter.formats.entries import (
    Entry,
    ReadOptions,
    TurnIds,
    converted,
    edit_of,
    fingerprint,
    opening,
    within,
)
from memrouter.formats.text import Text
from memrouter.messages import JsonObject, whole

_CHAT_PATHS = ("", "chats.list.item.", "left_chats.list.item.")
_WATCHED = {
    (path + part).rstrip("."): (path, part)
    for path in _CHAT_PATHS
    for part in ("", "id", "name", "type", "messages", "messages.item")
}
_STARTS = {"start_map", "start_array", "string", "number", "boolean", "null"}


@dataclass
class _Chat:
    path: str
    about: JsonObject = field(default_factory=dict)
    # How many messages it has; None for all that there are.
    length: int | None = 0


def _chats(text: Text) -> list[_Chat]:
    """A first pass, since only this tells where one chat's messages end."""
    chats: list[_Chat] = []
    current: dict[str, _Chat] = {}
    for where, kind, value in tokens(text):
        if where not in _WATCHED or kind not in _STARTS:
            continue
        path, part = _WATCHED[where]
        if not part:
            current[path] = _Chat(path)
            continue
        chat = current[path]
        if part == "messages.item":
            chat.length = (chat.length or 0) + 1
        elif part != "messages":
            chat.about[part] = whole(value)
        elif not path and {"id", "type"} <= chat.about.keys():
            return [_Chat(path, chat.about, None)]
        else:
            chats.append(chat)
    return chats


def _time(message: JsonObject, name: str) -> Any:
    """`date` is the exporter's wall clock; with `date_unixtime` it also gives the offset."""
    local, unix = message.get(name), message.get(f"{name}_unixtime")
    if not local or not unix:
        return unix or message[name]
    instant = datetime.fromtimestamp(int(unix), UTC)
    offset = datetime.fromisoformat(local).replace(tzinfo=UTC) - instant
    if abs(offset) > timedelta(hours=14) or offset.seconds % 900:
        return unix
    return instant.astimezone(timezone(offset))


def _attachments(message: JsonObject) -> list[JsonObject]:
    shared = []
    if poll := message.get("poll"):
        options = [answer["text"] for answer in poll.get("answers", [])]
        shared.append(("poll", " / ".join([poll["question"], *options])))
    if place := ", ".join(filter(None, map(message.get, ("place_name", "address")))):
        shared.append(("place", place))
    # Stickers, voice notes and the like have names that say nothing.
    if message.get("file_name") and message.get("media_type") in (None, "audio_file"):
        shared.append(("file", message["file_name"]))
    if message.get("forwarded_from") and message.get("text"):
        shared.append(("forwarded", f"from {message['forwarded_from']}"))
    return [{"kind": kind, "description": description} for kind, description in shared]


def _events(message: JsonObject, chat: _Chat, ids: TurnIds) -> list[JsonObject]:
    if message["type"] in ("service", "unsupported"):
        return []
    pieces = message.get("text") or ""
    text = pieces if isinstance(pieces, str) else "".join(map(_piece, pieces))
    attachments = _attachments(message)
    if not text.strip() and not attachments:
        return []
    sent = message.get("date_unixtime") or message.get("date")
    turn = {
        "turn_id": message["id"] if "id" in message else ids.next(sent, text),
        # A deleted account has no name.
        "speaker": message.get("from") or message.get("from_id") or chat.about.get("name"),
        "speaker_id": message.get("from_id"),
        "text": text,
        "timestamp": _time(message, "date"),
        "attachments": attachments or None,
    }
    if "reply_to_peer_id" not in message:
        turn["reply_to"] = message.get("reply_to_message_id")
    if chat.about.get("type") == "bot_chat" and turn["speaker_id"] == f"user{chat.about.get('id')}":
        turn["role"] = "assistant"
    # A reaction sets `edited` too, and old exports write 1970 for never.
    if message.get("edited", "") > "2000" and "reactions" not in message:
        return [turn, edit_of(turn, _time(message, "edited"))]
    return [turn]


def _piece(piece: str | JsonObject) -> str:
    if isinstance(piece, str):
        return piece
    return f"{piece['text']} ({piece['href']})" if piece.get("href") else piece["text"]


def _own_id(chat: _Chat, firsts: list[JsonObject]) -> str:
    if (id := chat.about.get("id")) is None:
        return f"telegram-{fingerprint(firsts)}"
    if chat.about.get("type") not in ("personal_chat", "bot_chat"):
        return f"telegram-{id}"
    # Its id is the other party's, and so the same in the exports of all who write to them.
    senders = [str(turn["speaker_id"] or "").removeprefix("user") for turn in firsts]
    return "-".join(["telegram", str(id), *(s for s in senders if s and s != str(id))])


def _entries(name: str, chat: _Chat, messages: Iterable[Any]) -> Iterator[Entry]:
    ids = TurnIds()
    for number, message in enumerate(messages, 1):
        yield from converted(f"{name}, message {number}", message, lambda m: _events(m, chat, ids))


def read_telegram(text: Text, options: ReadOptions) -> Iterator[Entry]:
    chats = _chats(text)
    if not chats:
        raise SetupError(
            f"{text.name} is neither a Telegram export nor JSON Lines; "
            "write each object on one line, or all in one array"
        )
    options.check_one_chat(text.name, len(chats))
    for path, group in groupby(chats, lambda chat: chat.path):
        messages = items(text, f"{path}messages.item")
        for chat in group:
            title = f"{text.name}, {chat.about.get('name') or 'unnamed chat'}"
            firsts, entries = opening(_entries(title, chat, islice(messages, chat.length)))
            own_id = _own_id(chat, firsts)
            yield from within(options.name_chat(title, own_id) if firsts else own_id, entries)
