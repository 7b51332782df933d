"""Which offsets are safe to commit."""

from collections.abc import Iterable, Mapping

from memrouter_consumer.kafka.records import Record


class Ledger:
    """Records may finish out of order; a commit never passes an unfinished one."""

    def __init__(self) -> None:
        # In order of arrival, and by identity: a record from an earlier assignment is not ours.
        self._open: dict[int, dict[Record, None]] = {}
        self._next: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        # The widest stretch that never arrived: transaction markers, or records that expired.
        self.skipped: dict[int, range] = {}

    def assign(self, starts: Mapping[int, int]) -> None:
        self._open |= {partition: {} for partition in starts}
        self._next |= starts

    def reach(self, partition: int, offset: int) -> None:
        """Nothing before `offset` is still to come."""
        if partition in self._next:
            if offset - self._next[partition] > len(self.skipped.get(partition, ())):
                self.skipped[partition] = range(self._next[partition], offset)
            self._next[partition] = offset

    def open(self, record: Record) -> bool:
        """False if its partition is not ours."""
        if record.partition not in self._next:
            return False
        self.reach(record.partition, record.offset)
        self._open[record.partition][record] = None
        self._next[record.partition] += 1
        return True

    def is_open(self, record: Record) -> bool:
        return record in self._open.get(record.partition, ())

    def close(self, record: Record) -> None:
        self._open.get(record.partition, {}).pop(record, None)

    def drop(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            for table in (self._open, self._next, self._committed):
                table.pop(partition, None)

    def finished(self) -> dict[int, int]:
        return {
            partition: next((record.offset for record in self._open[partition]), following)
            for partition, following in self._next.items()
        }

    def uncommitted(self) -> dict[int, int]:
        return {p: at for p, at in self.finished().items() if at != self._committed.get(p)}

    def committed(self, offsets: Mapping[int, int]) -> None:
        self._committed |= offsets
