"""Scores what was kept and what was answered against the gold."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from memrouter.evaluation.datasets import Dataset, Gold
from memrouter.evaluation.metrics import answer_f1, bootstrap_interval
from memrouter.messages import Answer, Question

CUTOFFS = (10, 60)


class Estimate(BaseModel):
    """A mean over `count` questions, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        low, high = bootstrap_interval(values)
        return cls(mean=fmean(values), low=low, high=high, count=len(values))


class Result(BaseModel):
    policy: str
    stored: float
    evidence_kept: float | None = None
    recall: dict[int, float] = {}
    f1: dict[str, Estimate] = {}
    unanswerable_declined: float | None = None
    answerable_declined: float | None = None
    errors: int = 0
    routing_p50_ms: float | None = None
    answer_p50_ms: float | None = None


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _share_found(gold: Gold, turn_ids: set[str]) -> float:
    return len(turn_ids & set(gold.evidence)) / len(set(gold.evidence))


def evidence_kept(dataset: Dataset, keep: Sequence[bool]) -> float | None:
    kept = defaultdict(set)
    for turn in (turn for turn, keeps in zip(dataset.turns, keep, strict=True) if keeps):
        kept[turn.tenant, turn.conversation_id].add(turn.turn_id)
    return _mean(
        [
            _share_found(gold, set().union(*(kept[q.tenant, id] for id in q.conversation_ids)))
            for q, gold in dataset.questions
            if gold.answerable and gold.evidence
        ]
    )


def score_answers(
    result: Result, questions: Sequence[tuple[Question, Gold]], answers: Sequence[Answer]
) -> None:
    pairs = [(gold, answer) for (_, gold), answer in zip(questions, answers, strict=True)]
    result.errors = sum(answer.status == "error" for answer in answers)
    if located := [pair for pair in pairs if pair[0].answerable and pair[0].evidence]:
        result.recall = {
            k: fmean(_share_found(g, {m.turn_id for m in a.memories[:k]}) for g, a in located)
            for k in CUTOFFS
        }

    f1, declined = defaultdict(list), defaultdict(list)
    for gold, answer in (pair for pair in pairs if pair[1].status != "recalled"):
        declined[gold.answerable].append(answer.status == "not_found")
        if gold.answerable:
            value = 100 * answer_f1(answer.answer, gold.answer or "", gold.category)
            f1["all"].append(value)
            f1[gold.category].append(value)
    result.f1 = {category: Estimate.of(values) for category, values in sorted(f1.items())}
    result.answerable_declined = _mean(declined[True])
    result.unanswerable_declined = _mean(declined[False])
