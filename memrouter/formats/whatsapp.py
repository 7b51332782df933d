"""Reads a WhatsApp chat export, from Android or iOS, in any locale."""

import re
from collections.abc import Iterator

from memrouter.errors import BadRecord
from memrouter.formats.entries import (
    DateOrder,
    Entry,
    ReadOptions,
    TurnIds,
    fingerprint,
    opening,
    plain_name,
    within,
)
from memrouter.formats.local_dates import CLOCK, DAY, local_time, settle_order
from memrouter.formats.text import Text

_MARK = "[\u200e\u200f]"
_STAMP = rf"{DAY}[,،]?\s{_MARK}?{CLOCK}"
_ANDROID = re.compile(rf"{_MARK}*{_STAMP}\s[-–]\s")
_IOS = re.compile(rf"(?P<media>{_MARK})*\[{_STAMP}\]\s")
# Some locales put direction marks inside the date, and around phone numbers.
_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_IN_DATE = re.compile("(?<=\\d)\u200f(?=[./-])")
_SPEAKER = re.compile(r"([^\n]{1,200}?):(?:\s|$)")
_QUOTES = re.compile('["“”„«»]')

# Android's stand-ins for media are localised, but keep their shape. A caption may follow.
_ANDROID_MEDIA = re.compile(
    r"\A(?:<(?![a-z])[^\W\d][^<>\n]{3,40}>|[A-Z]{3}-\d{8}-WA\d+\.\w+ \([^()\n]+\))[ ]*(?:\n|\Z)"
)
_EDITED = re.compile(rf"(?:{_MARK}<[^<>\n]+>|<This message was edited>)\Z")
_IOS_MEDIA = re.compile(rf"{_MARK}[^\u200e\u200f\n]*\Z")
_GONE = {"", "null", "This message was deleted", "You deleted this message"}


def style_of(line: str) -> re.Pattern[str] | None:
    """If the line starts a message."""
    return next((s for s in (_ANDROID, _IOS) if s.match(_IN_DATE.sub("", line[:100]))), None)


def _messages(text: Text, style: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str], str]]:
    """Line, stamp and the rest. A line in the other style is something that was pasted."""
    start, stamp, parts = 0, None, []
    for number, line in enumerate(text.rewound(), 1):
        if "\u200f" in line:
            line = _IN_DATE.sub("", line)
        if found := style.match(line):
            if stamp:
                yield start, stamp, "\n".join(parts).rstrip()
            start, stamp, parts = number, found, [line[found.end() :].rstrip()]
        else:
            parts.append(line.rstrip())
    if stamp:
        yield start, stamp, "\n".join(parts).rstrip()


def _said(stamp: re.Match[str], rest: str) -> tuple[str, str] | None:
    """Speaker and text, unless this is a notice or media with no caption."""
    named = _SPEAKER.match(rest)
    # An open quote means that the colon lies in a group's name, inside a notice.
    if not named or len(_QUOTES.findall(named[1])) % 2:
        return None
    body = _EDITED.sub("", rest[named.end() :]) if rest[-1] == ">" else rest[named.end() :]
    if stamp.re is _IOS:
        # iOS puts a mark before all that WhatsApp itself wrote.
        if body.startswith("\u200e") and "\n" not in body:
            return None
        if stamp["media"] == "\u200e":
            body = _IOS_MEDIA.sub("", body)
    body = _ANDROID_MEDIA.sub("", body.lstrip("\u200e\u200f")).strip()
    speaker = plain_name(_MARKS.sub("", named[1]).removeprefix("~"))
    return None if body.replace("\xa0", " ") in _GONE else (speaker, body)


def _turns(text: Text, style: re.Pattern[str], order: DateOrder) -> Iterator[Entry]:
    ids = TurnIds()
    for line, stamp, rest in _messages(text, style):
        if said := _said(stamp, rest):
            place = f"{text.name}:{line}"
            try:
                time = local_time(stamp, order)
            except BadRecord as error:
                yield place, error
                continue
            # To the minute, which is all that Android writes.
            id = ids.next(time.isoformat(timespec="minutes"), said[1])
            yield place, {"turn_id": id, "speaker": said[0], "text": said[1], "timestamp": time}


def read_whatsapp(text: Text, options: ReadOptions) -> Iterator[Entry]:
    style = next(filter(None, map(style_of, text.peek())))
    order = options.date_order or settle_order(
        text.name, ((line, stamp["day"]) for line, stamp, _ in _messages(text, style))
    )
    # Not by the file's name: on iOS every chat is _chat.txt.
    firsts, entries = opening(_turns(text, style, order))
    return within(options.name_chat(text.name, f"whatsapp-{fingerprint(firsts)}"), entries)
