"""The write path on a GPU, with randomly initialised models of the real shapes and no download.

python -m benchmarks.gpu --out FOLDER
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
import typer

from benchmarks.random_models import REAL, TINY, RandomModels, chat
from memrouter.memory import Memory
from memrouter.messages import Turn
from memrouter.models.cuda import Graphs
from memrouter.passages import split_passages
from memrouter.progress import in_batches
from memrouter.routing.cases import Case
from memrouter.training.labels import as_cases
from memrouter_consumer.client import Client
from memrouter_consumer.demo.broker import in_process_broker
from memrouter_consumer.heap import freeze_heap
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.logs import configure_logs
from memrouter_consumer.service import running
from memrouter_consumer.settings import Settings

# What the shipped router keeps. A random one gets the threshold that keeps as much.
KEPT = 0.6
CONVERSATIONS = 32
BATCHES = (256, 2_048)

Run = Callable[[Sequence[Any]], object]


def seconds(run: Run, items: Sequence[Any]) -> float:
    """Every `run` returns values read back from the GPU, so it has finished there too."""
    started = time.perf_counter()
    run(items)
    return time.perf_counter() - started


class Workload:
    """Conversations whose histories are full and were seen, and then ever new turns of them."""

    def __init__(
        self, run: Run, conversations: int, window: int, name: str, routed: bool = True
    ) -> None:
        turns = chat(conversations, name)
        self._run = run
        self._items: Iterator[Any] = as_cases(turns, window) if routed else turns
        history = self._take(conversations * (window + 1))
        # A case brings its history with it; a store must be given all of it.
        for batch in in_batches(history[-conversations:] if routed else history, 1_024):
            run(batch)

    def _take(self, count: int) -> list[Any]:
        items = list(islice(self._items, count))
        # The collector should not be timed walking through the benchmark's own input.
        freeze_heap()
        return items

    def _times(self, batch: int, count: int) -> list[float]:
        """Of `count` batches, after half as many to warm up."""
        batches = in_batches(self._take(batch * (count + count // 2)), batch)
        return [seconds(self._run, each) for each in batches][-count:]

    def latency(self, count: int) -> dict[str, float]:
        p50, p99 = np.percentile(self._times(1, count), [50, 99]) * 1_000
        return {"p50_ms": round(float(p50), 2), "p99_ms": round(float(p99), 2)}

    def rate(self, batch: int, turns: int) -> int:
        times = self._times(batch, max(2, turns // batch))
        return round(batch * len(times) / sum(times))


def through_kafka(settings: Settings, conversations: int, warm_up: int, turns: int) -> int:
    """Turns a second, from the first one published to the last decision."""
    source = chat(conversations, f"kafka-{settings.batch_size}")
    with (
        in_process_broker(settings) as settings,
        running(settings, ["ingest"]),
        closing(Tail(settings, settings.topics.decisions)) as decisions,
    ):
        client = Client(settings)

        def run(sent: Sequence[Turn]) -> None:
            awaited = client.send(sent)
            while awaited:
                if not (arrived := len(list(decisions.read(60)))):
                    raise TimeoutError("the worker has stopped")
                awaited -= arrived

        run(list(islice(source, warm_up)))
        return round(turns / seconds(run, list(islice(source, turns))))


def measure(
    models: RandomModels, profile: str, device: str, folder: Path, scale: float
) -> Iterator[tuple[str, dict[str, float]]]:
    singles, turns = round(200 * scale), round((4_096 if profile == "paper" else 8_192) * scale)
    batches = {size: round(size * scale) for size in BATCHES}
    fields: dict[str, Any] = {"profile": profile, "device": device}
    fields["precision"] = "float32" if device == "cpu" else "auto"
    fields |= {"router": models.router(profile), "encoder": models.encoder(profile)}
    with Memory(Settings(store=str(folder / "direct"), **fields)) as memory:
        router, embedder = memory.models.router, memory.models.embedder
        window, conversations = router.window_size, max(1, round(CONVERSATIONS * scale))
        sample = list(islice(as_cases(chat(4, "sample"), window), 4 * window, 4 * window + turns))
        router.threshold = float(np.quantile([v.score for v in router.judge(sample)], 1 - KEPT))

        def route_and_encode(cases: Sequence[Case]) -> None:
            # A lone turn is always encoded, so that its time is that of a kept one.
            embedder.passages(
                [
                    f"{case.speaker}: {passage}"
                    for case, verdict in zip(cases, router.judge(cases), strict=True)
                    if len(cases) == 1 or verdict.admits(router.threshold)
                    for passage in split_passages(case.text)
                ]
            )

        for name, run, graphs in (
            ("Router", router.judge, True),
            ("Router and retrieval encoder", route_and_encode, True),
            ("The same without CUDA graphs", route_and_encode, False),
            ("`Memory.apply` to Qdrant Edge", memory.apply, True),
        ):
            eager = patch.object(Graphs, "__call__", lambda self, *inputs: self.function(*inputs))
            with nullcontext() if graphs else eager:
                load = Workload(run, conversations, window, name, routed=run != memory.apply)
                rates = {f"batch_{k}": load.rate(size, turns) for k, size in batches.items()}
                yield name, load.latency(singles) | rates

        name = "Router, every turn of a batch from another conversation"
        loads = {k: Workload(router.judge, n, window, f"apart-{k}") for k, n in batches.items()}
        # Five in a row, since a turn's unfinished chunk has from none to four turns.
        yield name, {f"batch_{k}": loads[k].rate(n, 5 * n) for k, n in batches.items()}
        fields["threshold"] = router.threshold

    rates = {}
    for key, size in batches.items():
        settings = Settings(store=str(folder / f"served-{key}"), batch_size=size, **fields)
        rates[f"batch_{key}"] = through_kafka(
            settings, conversations, conversations * window + turns // 2, turns
        )
    yield "Ingest worker, over the in-process broker", rates


def as_markdown(results: dict[str, Any]) -> str:
    columns = {"p50_ms": "One turn, p50 (ms)", "p99_ms": "p99 (ms)"}
    columns |= {f"batch_{size}": f"Turns/s, {size:,} a batch" for size in BATCHES}
    lines = [f"Random weights. {results['machine']}."]
    for profile, rows in results["profiles"].items():
        lines += ["", f"| `{profile}` | {' | '.join(columns.values())} |"]
        lines.append("|---|" + "--:|" * len(columns))
        for name, figures in rows.items():
            cells = [f"{figures[key]:,}" if key in figures else "" for key in columns]
            lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main(
    out: Annotated[Path, typer.Option(help="Where gpu.json and gpu.md go.")] = Path(),
    models: Annotated[Path | None, typer.Option(help="Keep the 14 GB of models here.")] = None,
    tiny: Annotated[bool, typer.Option(help="Only try the code: tiny shapes, on the CPU.")] = False,
) -> None:
    if not tiny and not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU; --tiny tries the benchmark's code on the CPU")
    configure_logs("warning")
    device, card = ("cpu", "Tiny shapes") if tiny else ("cuda", torch.cuda.get_device_name())
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    results: dict[str, Any] = {"machine": f"{card}, {os.cpu_count()} CPU cores, {versions}"}
    results["profiles"] = {"default": {}, "paper": {}}
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        made = RandomModels(models or Path(scratch), TINY if tiny else REAL, device)
        for profile, rows in results["profiles"].items():
            folder = Path(scratch, profile)
            for name, figures in measure(made, profile, device, folder, 1 / 64 if tiny else 1):
                print(profile, name, figures, flush=True)
                rows[name] = figures
                (out / "gpu.json").write_text(json.dumps(results, indent=2) + "\n")
                (out / "gpu.md").write_text(as_markdown(results))


if __name__ == "__main__":
    typer.run(main)
