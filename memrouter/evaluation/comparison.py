"""The matched comparison: only admission varies, while retrieval and the reader stay fixed."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Literal, TypeVar

from memrouter.errors import SetupError
from memrouter.evaluation.datasets import Dataset
from memrouter.evaluation.policies import (
    RANKED,
    Decide,
    Predecided,
    by_generation,
    by_router,
    top_share,
)
from memrouter.evaluation.scoring import Result, evidence_kept, score_answers
from memrouter.memory import Memory
from memrouter.models.endpoint import Endpoint
from memrouter.models.generator import Generator
from memrouter.models.lineup import Lineup, new_manifest
from memrouter.progress import Track, in_batches, quietly
from memrouter.retrieval.fusion import Weights
from memrouter.routing.cases import Case
from memrouter.routing.router import Router
from memrouter.settings import MemorySettings
from memrouter.training.labels import as_cases

T = TypeVar("T")
R = TypeVar("R")

POLICIES = ("router", "store-all", *RANKED)
_TIMED_TURNS = 30


def _timed(work: Callable[[T], R], item: T) -> tuple[R, float]:
    started = time.perf_counter()
    return work(item), 1000 * (time.perf_counter() - started)


@dataclass
class Comparison:
    dataset: Dataset
    settings: MemorySettings
    mode: Literal["admission", "recall", "answer"] = "answer"
    rerank: bool = True
    # Ask only this many questions, drawn with a fixed seed.
    sample: int | None = None
    # Ranking signals to turn off, one at a time, on the router's store.
    ablate: Sequence[str] = field(default_factory=list)
    track: Track = quietly

    def __post_init__(self) -> None:
        if unknown := set(self.ablate) - vars(Weights()).keys():
            raise SetupError(f"no signal {min(unknown)}; choose from {', '.join(vars(Weights()))}")
        self._models = Lineup(self.settings, new_manifest(self.settings))
        # Long enough for any router's window.
        self._cases = list(as_cases(self.dataset.turns, 160))

    def run(self, policy: str) -> Iterator[Result]:
        """One of POLICIES, `router:BUNDLE` or `llm:MODEL`."""
        turns, decide = self.dataset.turns, None
        kind, _, name = policy.partition(":")
        if policy == "router":
            decide, keep = self._router, self._kept_by_router
        elif policy == "store-all":
            keep = [True] * len(turns)
        elif policy in RANKED:
            keep = top_share(policy, turns, self._cases, fmean(self._kept_by_router))
        elif kind == "router" and name:
            decide, keep = self._other_router(name)
        elif kind == "llm" and name:
            decide = self._llm(name)
            keep = self._for_all_cases(decide)
        else:
            known = ", ".join(POLICIES)
            raise SetupError(f"no policy {policy}; choose from {known}, router:BUNDLE, llm:MODEL")

        result = Result(
            policy=policy, stored=fmean(keep), evidence_kept=evidence_kept(self.dataset, keep)
        )
        if decide:
            # With a changed text, so that no cache has seen the turn.
            singles = [[replace(c, text=f"{c.text} ")] for c in self._cases[-_TIMED_TURNS:]]
            result.routing_p50_ms = median(_timed(decide, single)[1] for single in singles)
        yield from [result] if self.mode == "admission" else self._ask(result, keep)

    @cached_property
    def _router(self) -> Decide:
        return by_router(self._models.router, self._models.threshold)

    @cached_property
    def _kept_by_router(self) -> list[bool]:
        return self._for_all_cases(self._router)

    def _other_router(self, name: str) -> tuple[Decide, list[bool]]:
        """At the threshold that stores as much as the main router does."""
        router = Router(name, self._models.runtime)
        verdicts = self._for_all_cases(router.judge)
        scores = sorted(v.score if v.understood else 1 for v in verdicts)
        threshold = scores[-max(sum(self._kept_by_router), 1)]
        return by_router(router, threshold), [v.admits(threshold) for v in verdicts]

    def _llm(self, name: str) -> Decide:
        if self.settings.reader_url:
            return by_generation(Endpoint.of_reader(self.settings, name))
        return by_generation(Generator(name, self._models.runtime))

    def _for_all_cases(self, work: Callable[[Sequence[Case]], list[R]]) -> list[R]:
        batches = self.track(in_batches(self._cases, 256), "Routing")
        return [each for batch in batches for each in work(batch)]

    def _ask(self, admitted: Result, keep: Sequence[bool]) -> Iterator[Result]:
        pairs = [p for p in self.dataset.questions if self.mode == "answer" or p[1].answerable]
        if self.sample and self.sample < len(pairs):
            pairs = random.Random(0).sample(pairs, self.sample)
        changes = {"mode": self.mode, "rerank": self.rerank}
        questions = [question.model_copy(update=changes) for question, _ in pairs]

        with (
            TemporaryDirectory() as scratch,
            Memory(self.settings.model_copy(update={"store": scratch, "threshold": 0})) as memory,
        ):
            memory.models.router = Predecided(admitted.policy, self._models.router, keep)
            for turns in self.track(in_batches(self.dataset.turns, 256), "Ingesting"):
                memory.apply(turns)
            for signal in [None, *(self.ablate if admitted.policy == "router" else [])]:
                memory.retriever.weights = Weights(**({signal: 0} if signal else {}))
                batches = self.track(in_batches(questions, memory.concurrency), "Asking")
                timed = [_timed(memory.answer, batch) for batch in batches]
                result = admitted.model_copy()
                result.policy += f" without {signal}" if signal else ""
                result.answer_p50_ms = median(ms for _, ms in timed) if timed else None
                score_answers(result, pairs, [answer for answers, _ in timed for answer in answers])
                yield result
