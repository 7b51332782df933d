"""One score from the signals of a candidate. docs/quality.md shows what each one adds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from memrouter.retrieval.calendar import Span
from memrouter.retrieval.candidates import Candidate, Query


@dataclass(frozen=True)
class Weights:
    """In standard deviations of the candidates' dense scores."""

    dense: float = 1
    words: float = 3
    context_words: float = 1.2
    neighbours: float = 0.25
    speaker: float = 1.5
    dates: float = 7
    router: float = 2.5
    reranker: float = 0.75


# A BM25 score below this is a match on common words, and is not stretched to the full weight.
_STRONG_WORDS = 6
# With few candidates the spread is noise, and dividing by it would drown the other signals.
_LEAST_SPREAD = 0.005
NEAR, _FAR = (-2, -1, 1, 2), (-6, -5, -4, -3, 3, 4, 5, 6)


def _closeness(day: date, spans: Sequence[Span]) -> float:
    """1 within a span; it fades quickly before one, and slowly after."""
    return max(math.exp(-span.days_from(day) / (1 if day < span.first else 5)) for span in spans)


def fuse(query: Query, candidates: Sequence[Candidate], weights: Weights) -> list[float]:
    """How well each candidate matches, whoever said it."""
    dense = np.array([each.dense for each in candidates if each.dense is not None])
    floor = float(np.sort(dense)[-128:][0])
    spread = max(float(dense[dense >= floor].std()), _LEAST_SPREAD)
    best_words = max(_STRONG_WORDS, *(each.words for each in candidates))
    best_context = max(_STRONG_WORDS, *(each.context_words for each in candidates))

    matches = [
        weights.dense * max((each.dense or floor) - floor, 0) / spread
        + weights.words * each.words / best_words
        for each in candidates
    ]
    by_place: dict[str, dict[int, float]] = {}
    for each, match in zip(candidates, matches, strict=True):
        by_place.setdefault(each.payload["conversation_id"], {})[each.payload["seq"]] = match

    scores = []
    for each, score in zip(candidates, matches, strict=True):
        turn = each.payload
        around, seq = by_place[turn["conversation_id"]], turn["seq"]
        near, far = (max([around.get(seq + step, 0) for step in steps]) for steps in (NEAR, _FAR))
        score += weights.neighbours * (near + far / 2)
        score += weights.context_words * each.context_words / best_context
        score += weights.router * turn["score"]
        if query.dates:
            day = date.fromisoformat(turn["timestamp"][:10])
            score += weights.dates * _closeness(day, query.dates)
        scores.append(score)
    return scores
