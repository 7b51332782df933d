"""Speed through each interface, beside its baseline, in one run: `make bench`.

The chat is this project's corpus unless `--turns` and `--questions` name other files.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import psutil
import typer

from infra.kafka.broker import real_kafka
from memrouter.formats.jsonl import read_all
from memrouter.messages import Question, Turn
from memrouter.models.encoders import SentenceEncoder
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES
from memrouter.routing.router import Router
from memrouter.training.labels import as_cases
from memrouter.wire import Wire
from memrouter_consumer.client import Client
from memrouter_consumer.kafka.tail import Tail
from memrouter_consumer.logs import configure_logs
from memrouter_consumer.settings import Settings

CORPUS = Path("training/corpus")
PROGRAM = Path(sys.executable).with_name("memrouter")


def report(name: str, value: str) -> None:
    print(f"| {name} | {value} |", flush=True)


def encoded_alone(turns: Sequence[Turn]) -> float:
    """Turns a second when each is encoded by itself in float32, and nothing is stored."""
    spec = PROFILES["default"].encoder
    encoder = SentenceEncoder(spec.model, Runtime.choose(precision="float32"))
    sample = turns[:: max(1, len(turns) // 300)]
    encoder.encode(["warm up"])
    started = time.perf_counter()
    for turn in sample:
        encoder.encode([f"{spec.passage_prefix}{turn.speaker}: {turn.text}"])
    return len(sample) / (time.perf_counter() - started)


def routing(turns: Sequence[Turn]) -> None:
    router = Router("default", Runtime.choose())
    cases = list(as_cases(turns, router.window_size))

    def seconds(start: int, end: int | None) -> float:
        started = time.perf_counter()
        router.judge(cases[start:end])
        return time.perf_counter() - started

    report(
        "Router, in batches", f"{len(cases) / median(seconds(0, None) for _ in range(5)):,.0f}/s"
    )
    single = median(seconds(n, n + 1) for n in range(min(200, len(cases))))
    report("Router, one turn, p50", f"{1000 * single:.1f} ms")


@contextmanager
def serving(settings: Settings, *options: str) -> Iterator[psutil.Process]:
    place = ["--bootstrap-servers", settings.brokers, "--store", settings.store]
    quiet = os.environ | {"MEMROUTER_LOG_LEVEL": "warning"}
    with subprocess.Popen([PROGRAM, "serve", *place, *options], env=quiet) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def peak_memory(process: psutil.Process) -> str:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return f"{int(status.split('VmHWM:')[1].split()[0]) / 1e6:.2f} GB"


def until_decided(client: Client, decisions: Tail, turns: Sequence[Turn]) -> float:
    """Seconds from publishing to the last decision, which is sent once its turn is searchable."""
    started = time.perf_counter()
    awaited = client.send(turns)
    while awaited:
        arrived = len(list(decisions.read(300)))
        if not arrived:
            raise TimeoutError("the worker has stopped")
        awaited -= arrived
    return time.perf_counter() - started


def ingest(settings: Settings, turns: Sequence[Turn], baseline: float) -> None:
    client = Client(settings)
    with (
        closing(Tail(settings, settings.topics.decisions)) as decisions,
        serving(settings, "--only", "ingest") as worker,
    ):
        spare = [turn.model_copy(update={"tenant": "spare"}) for turn in turns[:51]]
        until_decided(client, decisions, spare[:1])
        rate = len(turns) / until_decided(client, decisions, turns)
        report("Ingest through Kafka", f"{rate:,.0f}/s, {rate / baseline:.1f} × the baseline")
        single = median(until_decided(client, decisions, [turn]) for turn in spare[1:])
        report("One turn, publish to searchable, p50", f"{1000 * single:.0f} ms")
        report("Ingest worker, peak memory", peak_memory(worker))


def asking(settings: Settings, questions: Sequence[Question]) -> None:
    from memrouter.memory import Memory

    with Memory(settings) as memory:
        for name, changes in {
            "Recall without the reranker": {"mode": "recall", "rerank": False},
            "Recall": {"mode": "recall"},
            "Answer": {},
        }.items():
            times = []
            for question in [questions[0], *questions]:
                started = time.perf_counter()
                memory.answer([question.model_copy(update=changes)])
                times.append(time.perf_counter() - started)
            report(f"{name}, p50", f"{1000 * median(times[1:]):.0f} ms")

    client = Client(settings)
    with serving(settings) as workers:
        list(client.ask(questions[:1], 600))
        started = time.perf_counter()
        list(client.ask(questions))
        report("Answers through Kafka", f"{len(questions) / (time.perf_counter() - started):.1f}/s")
        report("Both workers, peak memory", peak_memory(workers))


def commands(files: Sequence[Path], folder: str, baseline: float) -> None:
    command = [str(PROGRAM), "ingest", *map(str, files), "--store", folder]
    started = time.perf_counter()
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rate, spent = summary["turns"] / summary["seconds"], time.perf_counter() - started
    start = f"after {spent - summary['seconds']:.1f} s to start"
    report("`ingest`", f"{rate:,.0f}/s, {rate / baseline:.1f} × the baseline, {start}")
    for name, *options in (
        ["--help"],
        ["status", "--store", folder],
        ["export", "--store", folder],
    ):
        started = time.perf_counter()
        subprocess.run([PROGRAM, name, *options], capture_output=True, check=True)
        report(f"`{name}`", f"{time.perf_counter() - started:.2f} s")


def main(
    turns: Annotated[list[Path] | None, typer.Option()] = None,
    questions: Path = Path("training/questions.jsonl"),
) -> None:
    configure_logs("warning")
    files = turns or [CORPUS / f"{name}.jsonl" for name in ("work", "texting", "friends")]
    chat = [turn for file in files for turn in read_all(file, lambda f: Wire().validate(Turn, f))]
    asked = read_all(questions, Wire().question)
    print(f"| {len(chat):,} turns on {Runtime.choose().device} | |\n|---|---|")
    routing(chat)
    baseline = encoded_alone(chat)
    report("Baseline: each turn encoded alone, float32", f"{baseline:,.0f}/s")
    with real_kafka() as (address, _), TemporaryDirectory() as folder:
        settings = Settings(bootstrap_servers=address, store=f"{folder}/served")
        ingest(settings, chat, baseline)
        asking(settings, asked[:: max(1, len(asked) // 50)])
        commands(files, f"{folder}/direct", baseline)


if __name__ == "__main__":
    typer.run(main)
