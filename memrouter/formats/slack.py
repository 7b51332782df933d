"""Reads a Slack workspace export, and Slack's markup."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

from pydantic_core import from_json

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.entries import Entry, ReadOptions, converted, edit_of, within
from memrouter.formats.text import as_text
from memrouter.messages import JsonObject

# The files of a zip or a folder, each with a way to open it.
Members = Mapping[PurePosixPath, Callable[[], IO[bytes]]]

_CHANNEL_LISTS = ("channels.json", "groups.json", "mpims.json", "dms.json")
_USER_LISTS = ("org_users.json", "users.json")
_DAY_FILE = re.compile(r"\d{4}-\d\d-\d\d\.json")
_SPOKEN = {
    None,
    "bot_message",
    "file_comment",
    "file_share",
    "me_message",
    "reply_broadcast",
    "thread_broadcast",
}
_LINK = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")


def plain_text(markup: str, names: Mapping[str, str]) -> str:
    """`names` has the name of each user and channel id."""

    def spell(link: re.Match[str]) -> str:
        target, label = link.groups()
        if target[0] in "@#":
            return target[0] + (names.get(target[1:]) or label or target[1:])
        if target[0] == "!":
            return label or f"@{target[1:]}"
        # Slack itself links a typed address, with the typed form as the label.
        typed = label and target.partition(":")[2].lstrip("/") == label
        return label if typed else f"{label} ({target})" if label and label != target else target

    text = _LINK.sub(spell, markup)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _name(user: JsonObject) -> Any:
    profile = user["profile"] if isinstance(user.get("profile"), dict) else user
    return profile.get("real_name") or profile.get("display_name") or user.get("name")


def _events(message: JsonObject, names: Mapping[str, str], bots: set[str]) -> list[JsonObject]:
    subtype = message.get("subtype")
    # A tombstone stands where the first message of a thread was deleted.
    if subtype in ("tombstone", "message_deleted"):
        erased = message.get("deleted_ts") or message.get("original_ts") or message["ts"]
        return [{"type": "delete", "turn_id": erased}]
    text = plain_text(message.get("text") or "", names)
    if subtype == "message_changed" and "original_ts" in message:
        return [edit_of({"turn_id": message["original_ts"], "text": text}, message["ts"])]
    if subtype not in _SPOKEN:
        return []

    shared = [("file", f.get("title") or f.get("name")) for f in message.get("files") or []]
    if not text:  # Integrations say everything in attachments; beside a text they are previews.
        for each in message.get("attachments") or []:
            shared.append(("card", plain_text(each.get("fallback") or each.get("text", ""), names)))
    attachments = [{"kind": kind, "description": about} for kind, about in shared if about]
    if not text.strip() and not attachments:
        return []

    user = message.get("user") or (message.get("comment") or {}).get("user")
    sender = user or message.get("bot_id")
    profile = message.get("user_profile") or message.get("bot_profile") or {}
    is_bot = user in bots if user in names else "bot_id" in message or subtype == "bot_message"
    turn = {
        "turn_id": message["ts"],
        "speaker": names.get(user or "") or message.get("username") or _name(profile) or sender,
        "speaker_id": sender,
        "text": text,
        "timestamp": message["ts"],
        "role": "assistant" if is_bot else None,
        "reply_to": thread if (thread := message.get("thread_ts")) != message["ts"] else None,
        "attachments": attachments or None,
    }
    edited = message.get("edited")
    return [turn, edit_of(turn, edited["ts"])] if edited and not is_bot else [turn]


def is_slack(members: Members) -> bool:
    return any(path.name in _CHANNEL_LISTS + _USER_LISTS for path in members)


def _load(name: str, members: Members, path: PurePosixPath, options: ReadOptions) -> list[Any]:
    with members[path]() as file, as_text(f"{name}/{path}", file, options.encoding) as text:
        content = text.rewound().read()
    try:
        loaded = from_json(content)
    except ValueError as error:
        raise SetupError(f"{name}/{path} is not valid JSON: {error}") from None
    if not isinstance(loaded, list):
        raise SetupError(f"{name}/{path} is not a JSON array")
    return loaded


def read_slack(name: str, members: Members, options: ReadOptions) -> Iterator[Entry]:
    def listed(files: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, JsonObject]]:
        for path in members:
            for each in _load(name, members, path, options) if path.name in files else []:
                if isinstance(each, dict) and isinstance(each.get("id"), str):
                    yield path.parent, each

    users = [user for _, user in listed(_USER_LISTS)]
    bots = {user["id"] for user in users if user.get("is_bot")} | {"USLACKBOT"}
    names = {user["id"]: str(_name(user) or user["id"]) for user in users}
    # A channel's folder has its name, which can change and which other workspaces use too.
    ids: dict[PurePosixPath, str] = {}
    for root, channel in listed(_CHANNEL_LISTS):
        names[channel["id"]] = str(channel.get("name") or channel["id"])
        ids[root / names[channel["id"]]] = ids[root / channel["id"]] = channel["id"]

    days = defaultdict(list)
    for path in sorted(members):
        if _DAY_FILE.fullmatch(path.name):
            days[path.parent].append(path)
    options.check_one_chat(name, len(days))
    convert = partial(_events, names=names, bots=bots)
    for folder, paths in days.items():
        if folder not in ids and not options.conversation:
            yield f"{name}/{folder}", BadRecord("channels.json does not list this channel")
            continue
        conversation = options.name_chat(f"{name}, #{folder.name}", ids.get(folder, ""))
        for path in paths:
            try:
                messages = _load(name, members, path, options)
            except SetupError as error:
                yield "error", BadRecord(str(error))
                continue
            for number, message in enumerate(messages, 1):
                place = f"{name}/{path}, message {number}"
                yield from within(conversation, converted(place, message, convert))
