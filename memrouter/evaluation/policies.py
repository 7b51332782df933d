"""Ways to choose turns that the router is compared with."""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence

from memrouter.messages import Turn
from memrouter.models.endpoint import Endpoint
from memrouter.models.generator import Generator
from memrouter.routing.cases import Case, Judge, Verdict
from memrouter.training.teacher import ask_teacher

# Decides a batch of cases.
Decide = Callable[[Sequence[Case]], list[bool]]

_KEYWORDS = re.compile(
    r"\b(i|my|we|our|like|love|hate|prefer|favou?rite|plan|will|going to|want|started|bought|went"
    r"|work|live|always|every|usually|feel|yesterday|tomorrow|last|next|ago|\d+)\b",
    re.I,
)

RANKED = ("random", "recent", "longest", "keywords")


def top_share(
    policy: str, turns: Sequence[Turn], cases: Sequence[Case], share: float
) -> list[bool]:
    """Keeps the given share of turns, chosen by one of RANKED."""
    chance = random.Random(0)
    lengths = Counter((turn.tenant, turn.conversation_id) for turn in turns)
    merits: dict[str, Callable[[Turn, Case], float]] = {
        "random": lambda _, __: 0,
        "recent": lambda turn, case: (case.seq + 1) / lengths[turn.tenant, turn.conversation_id],
        "longest": lambda _, case: len(case.text),
        "keywords": lambda _, case: len(_KEYWORDS.findall(case.text)),
    }
    keys = [(merits[policy](*pair), chance.random()) for pair in zip(turns, cases, strict=True)]
    kept = set(sorted(keys, reverse=True)[: round(share * len(keys))])
    return [key in kept for key in keys]


def by_router(router: Judge, threshold: float) -> Decide:
    return lambda cases: [v.admits(threshold) for v in router.judge(cases)]


def by_generation(model: Generator | Endpoint) -> Decide:
    """A language model decides each turn by writing its verdict, as LLM memory managers do."""

    def decide(case: Case) -> bool:
        if isinstance(model, Endpoint):
            label = ask_teacher(model, case)
            return label is None or label.op == "ADD"
        before = f"{case.answers.speaker}: {case.answers.text[-300:]}\n" if case.answers else ""
        prompt = (
            f"{before}{case.speaker}: {case.text[:1000]}\n\nDoes the last message tell a fact, "
            f"preference or plan of {case.speaker}'s that is worth remembering? Answer yes or no."
        )
        return not model.generate([prompt], 4)[0].text.lower().startswith("no")

    return lambda cases: [decide(case) for case in cases]


class Predecided:
    """Stands in for the router. Kept turns get its score, so that ranking is held fixed."""

    threshold = 0.0

    def __init__(self, name: str, router: Judge, keep: Sequence[bool]) -> None:
        self.version, self.window_size = name, router.window_size
        self._router, self._keep = router, iter(keep)

    def judge(self, cases: Sequence[Case]) -> list[Verdict]:
        return [
            Verdict(verdict.score if next(self._keep) else -1, verdict.content_type)
            for verdict in self._router.judge(cases)
        ]
