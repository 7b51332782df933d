"""Which offsets are safe to commit."""

from collections.abc import Iterable

from memrouter_consumer.kafka.records import Record


class Ledger:
    """Records may finish out of order; a commit never passes an unfinished one."""

    def __init__(self) -> None:
        # In order of arrival, and by identity: a record from an earlier assignment is not ours.
        self._open: dict[int, dict[Record, None]] = {}
        self._next: dict[int, int] = {}
        self._committed: dict[int, int] = {}

    def open(self, record: Record) -> None:
        self._open.setdefault(record.partition, {})[record] = None
        self._next[record.partition] = record.offset + 1

    def is_open(self, record: Record) -> bool:
        return record in self._open.get(record.partition, ())

    def close(self, record: Record) -> None:
        self._open.get(record.partition, {}).pop(record, None)

    def drop(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            for table in (self._open, self._next, self._committed):
                table.pop(partition, None)

    def uncommitted(self) -> dict[int, int]:
        offsets = {
            partition: next((record.offset for record in self._open[partition]), following)
            for partition, following in self._next.items()
        }
        return {p: offset for p, offset in offsets.items() if offset != self._committed.get(p)}

    def committed(self, offsets: dict[int, int]) -> None:
        self._committed |= offsets
