"""One routing decision, against a language model that decides by generating."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.meters import median_ms, seconds
from benchmarks.rows import Row
from memrouter.evaluation.policies import by_generation, by_router
from memrouter.models.generator import Generator
from memrouter.models.runtime import Runtime
from memrouter.progress import in_batches
from memrouter.routing.router import Router
from memrouter.training.labels import as_cases

_MANAGER = "HuggingFaceTB/SmolLM2-360M-Instruct"


def decisions(bench: Bench) -> Iterator[Row]:
    runtime = Runtime.choose()
    router = Router("default", runtime)
    cases = list(as_cases(bench.workload.chat, router.window_size))
    singles = [[case] for case in cases[:: max(1, len(cases) // bench.workload.sized(300))]]
    ours = median_ms(by_router(router, router.threshold), singles)
    few = singles[:: max(1, len(singles) // bench.workload.sized(25))]
    theirs = median_ms(by_generation(Generator(_MANAGER, runtime)), few)
    manager = f"SmolLM2-360M in {runtime.precision}"
    yield Row("One routing decision, p50", ours, "ms", manager, theirs, 200)
    # Once untimed, since the language identifier loads with the first turn that needs it.
    router.judge(cases)
    spent = sum(seconds(router.judge, batch) for batch in in_batches(cases, 256))
    yield Row("Router alone, in batches", len(cases) / spent, "turns/s")
