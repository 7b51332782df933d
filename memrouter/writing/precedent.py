"""What a rebuild takes from the generation that it replaces, rather than work it out again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memrouter.store.backend import Dense, Manifest
from memrouter.store.records import TurnRecord
from memrouter.store.store import Store


def _alike(record: TurnRecord, earlier: TurnRecord) -> bool:
    """False if the log is now read differently, after a mapping was mended, say."""
    same_text = earlier.kind == "rejected" or earlier.full_text == record.full_text
    fields = ("speaker", "role", "remember", "edited_at")
    return same_text and all(getattr(record, name) == getattr(earlier, name) for name in fields)


@dataclass(frozen=True)
class Precedent:
    store: Store
    successor: Manifest
    # None leaves decisions as they are, whatever threshold they were made with.
    threshold: float | None

    def turns(self, records: Sequence[TurnRecord]) -> dict[str, TurnRecord]:
        found = self.store.turns(record.id for record in records)
        return {id: each for id, each in found.items() if each.kind in ("memory", "rejected")}

    def decides(self, record: TurnRecord, earlier: TurnRecord, router: str) -> bool:
        """Repeats the earlier decision if it still stands.

        Judging again could differ, since what the turn answered may have been erased since.
        """
        kept = earlier.kind == "memory"
        if earlier.router != router or not _alike(record, earlier):
            return False
        by_threshold = earlier.reason == "router" and self.threshold is not None
        if by_threshold and kept != ((earlier.score or 0) >= (self.threshold or 0)):
            return False
        record.score, record.router = earlier.score, earlier.router
        record.reason, record.content_type = earlier.reason, earlier.content_type
        if not kept:
            record.reject()
        return True

    def vectors(
        self, records: Sequence[TurnRecord], earlier: Mapping[str, TurnRecord]
    ) -> dict[str, Dense]:
        if self.store.manifest.encoder != self.successor.encoder:
            return {}
        same = [e for r in records if (e := earlier.get(r.id)) and r.text and _alike(r, e)]
        # With the version, since the turn may have been edited since it was read.
        versions = {each.id: each.version for each in same if each.kind == "memory"}
        return self.store.dense_vectors(list(versions), versions)
