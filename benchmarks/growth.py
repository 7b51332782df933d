"""A large store against a small one: many conversations, and one long conversation.

python -m benchmarks.run --part growth --part long --memories 100000 --no-save
"""

import sys
from collections.abc import Callable, Iterable
from itertools import islice, repeat
from typing import NamedTuple

from benchmarks.embedded import ingest_rate, reply_ms, scratch_memory
from benchmarks.meters import disk_bytes, gigabytes
from benchmarks.rows import Row
from benchmarks.workload import Workload, ordinary

DISK = "Disk for each memory"
_STEPS = 10


class Step(NamedTuple):
    memories: int
    turns_a_second: float
    recall_ms: float
    own_gigabytes: float
    disk_bytes: int


def _grow(
    workload: Workload,
    conversation_ids: Iterable[str],
    small: int,
    large: int,
    asked: Callable[[int], list[list[str]]],
) -> list[Step]:
    """Measures at `small` memories, then at each tenth of `large`."""
    turns, steps, held = workload.traffic(conversation_ids), [], 0
    tenths = [large * step // _STEPS for step in range(1, _STEPS + 1)]
    with scratch_memory(workload) as memory:
        for size in [small, *(tenth for tenth in tenths if tenth >= 2 * small)]:
            rate, held = ingest_rate(memory, islice(turns, size - held)), size
            recall = reply_ms(memory, workload.recalls(100, asked(size)))
            # Not the store's mapped files, which the kernel takes back when it needs the room.
            own = gigabytes("RssAnon")
            steps.append(Step(size, rate, recall, own, disk_bytes(memory.settings.store)))
            print(
                f"{size:>9,} memories: {rate:,.0f} turns/s, recall {recall:.1f} ms, "
                f"own memory {own:.2f} GB, disk {steps[-1].disk_bytes / 1e9:.2f} GB",
                file=sys.stderr,
            )
    return steps


def _compared(name: str, steps: list[Step]) -> list[Row]:
    small, large = steps[0], steps[-1]
    at = f"at {small.memories:,}"
    peak = max(step.own_gigabytes for step in steps)
    return [
        Row(f"{name}: ingest", large.turns_a_second, "turns/s", at, small.turns_a_second, 0.5),
        Row(f"{name}: recall, p50", large.recall_ms, "ms", at, small.recall_ms, 0.5),
        Row(f"{name}: own memory, highest", peak, "GB", at, small.own_gigabytes, 0.8),
    ]


def many_conversations(workload: Workload) -> list[Row]:
    def asked(size: int) -> list[list[str]]:
        begun = max(size // 100, 1)
        return [[f"c{number}"] for number in range(0, begun, max(begun // 100, 1))]

    large = workload.memories
    steps = _grow(workload, ordinary(), min(10_000, large // 4), large, asked)
    # The difference, since an empty store takes room too.
    each = (steps[-1].disk_bytes - steps[0].disk_bytes) / (large - steps[0].memories)
    name = f"{large:,} memories in {max(large // 100, 50):,} conversations"
    return [*_compared(name, steps), Row(DISK, each / 1000, "kB")]


def long_conversation(workload: Workload) -> list[Row]:
    large = workload.memories // 10
    steps = _grow(workload, repeat("long"), min(2_000, large // 4), large, lambda _: [["long"]])
    return _compared(f"One conversation of {large:,} turns", steps)
