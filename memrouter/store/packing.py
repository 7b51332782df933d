"""Payloads as Qdrant Edge stores them: what no search reads is one JSON text.

Its binding spends several microseconds on each string that it is given, whatever the length.
"""

from collections.abc import Sequence

from pydantic_core import from_json, to_json

from memrouter.store.backend import KEYWORD_FIELDS, RANGE_FIELDS, Payload

_REST = "rest"
_FILTERED = {*KEYWORD_FIELDS, *RANGE_FIELDS, "version"}
# Also what ranking reads of each hit, and what a rebuild compares of each point.
_PLAIN = _FILTERED | {"seq", "timestamp", "score"} | {"edited_at", "next_seq"}


def pack(payload: Payload) -> Payload:
    rest = payload.copy()
    packed = {key: rest.pop(key) for key in _PLAIN.intersection(payload)}
    packed[_REST] = to_json(rest).decode()
    return packed


def unpack(stored: Payload | None) -> Payload:
    """One that was never packed comes back as it is."""
    payload = stored or {}
    if rest := payload.pop(_REST, None):
        payload |= from_json(rest)
    return payload


def holding(fields: Sequence[str] | None) -> Sequence[str] | None:
    """The stored fields that hold these, packed or not."""
    return fields if fields is None or _PLAIN.issuperset(fields) else [*fields, _REST]
