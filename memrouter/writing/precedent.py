"""What a rebuild takes from the generation that it replaces, rather than work it out again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from memrouter.store.backend import Dense, Manifest
from memrouter.store.records import TurnRecord
from memrouter.store.store import TURN_KINDS, Store

_JUDGED_BY = attrgetter("speaker", "role", "remember", "edited_at")


class Earlier(NamedTuple):
    record: TurnRecord
    # None unless the new generation can use them.
    dense: Dense | None

    def is_like(self, record: TurnRecord) -> bool:
        """False if the log is now read differently, after a mapping was mended, say."""
        own = self.record
        same_text = (own.text, own.attachments) == (record.text, record.attachments)
        return (same_text or own.kind == "rejected") and _JUDGED_BY(own) == _JUDGED_BY(record)


def reusable(records: Sequence[TurnRecord], earlier: Mapping[str, Earlier]) -> dict[str, Dense]:
    pairs = ((record, earlier.get(record.id)) for record in records)
    return {r.id: e.dense for r, e in pairs if e and e.dense and e.is_like(r)}


@dataclass(frozen=True)
class Precedent:
    store: Store
    successor: Manifest
    # None leaves decisions as they are, whatever threshold they were made with.
    threshold: float | None

    def turns(self, ids: Iterable[str]) -> dict[str, Earlier]:
        """Those that are not erased."""
        same_encoder = self.store.manifest.encoder == self.successor.encoder
        return {
            point.id: Earlier(TurnRecord.model_validate(point.payload), point.dense)
            for point in self.store.get(list(set(ids)), vectors=same_encoder)
            if point.payload["kind"] in TURN_KINDS
        }

    def decides(self, record: TurnRecord, before: Earlier, router: str) -> bool:
        """Repeats the earlier decision if it still stands.

        Judging again could differ, since what the turn answered may have been erased since.
        """
        earlier, kept = before.record, before.record.kind == "memory"
        if earlier.router != router or not before.is_like(record):
            return False
        by_threshold = earlier.reason == "router" and self.threshold is not None
        if by_threshold and kept != ((earlier.score or 0) >= (self.threshold or 0)):
            return False
        record.score, record.router = earlier.score, earlier.router
        record.reason, record.content_type = earlier.reason, earlier.content_type
        if not kept:
            record.reject()
        return True
