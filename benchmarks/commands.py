"""The commands that need no broker."""

import time
from collections.abc import Iterator
from itertools import islice
from statistics import median

from benchmarks.bench import Bench, started, summary_of
from benchmarks.rows import Row
from benchmarks.workload import ordinary
from memrouter_consumer.settings import Settings


def _first_output(settings: Settings, command: str) -> float:
    start = time.perf_counter()
    with started(settings, command) as process:
        assert process.stdout
        process.stdout.peek()
        spent = time.perf_counter() - start
        process.communicate()
    if process.returncode:
        raise RuntimeError(f"memrouter {command} failed")
    return spent


def commands(bench: Bench) -> Iterator[Row]:
    workload = bench.workload
    traffic = bench.write(islice(workload.traffic(ordinary()), workload.sized(15_000)))
    fast = summary_of(Settings(store=bench.new_store(), profile="fast"), "ingest", traffic)
    for profile, summary in (("default", bench.ingested[1]), ("fast", fast)):
        name = f"`ingest`, `{profile}`, once its models are loaded"
        yield bench.against_peer(name, summary["turns"] / summary["seconds"])
    settings = Settings(store=bench.filled_store())
    for command in ("--help", "status", "export"):
        spent = median(_first_output(settings, command) for _ in range(3))
        yield Row(f"`{command}`, to first output", spent, "s", bound=1)
