"""One score from the signals of a candidate. docs/quality.md shows what each one adds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from memrouter.retrieval.calendar import Span
from memrouter.retrieval.candidates import Candidate, Query
from memrouter.store.backend import Payload

Doubles = NDArray[np.float64]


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

    def for_static_vectors(self) -> "Weights":
        """They know less than a transformer's, above all of who speaks, and repeat the words."""
        return replace(
            self,
            dense=0.45 * self.dense,
            neighbours=1.6 * self.neighbours,
            speaker=1.7 * self.speaker,
            dates=0.7 * self.dates,
        )


# A BM25 score below this is a match on common words, and is not stretched to the full weight.
_STRONG_WORDS = 6
# With few candidates the spread is noise, and dividing by it would drown the other signals.
_LEAST_SPREAD = 0.005
NEAR, _FAR = (-2, -1, 1, 2), (-6, -5, -4, -3, 3, 4, 5, 6)


def _closeness(day: date, spans: Sequence[Span]) -> float:
    """1 within a span; it fades quickly before one, and slowly after."""
    return max(math.exp(-span.days_from(day) / (1 if day < span.first else 5)) for span in spans)


def _best_around(turns: Sequence[Payload], matches: Doubles, steps: Sequence[int]) -> Doubles:
    """For each turn, the best match that lies one of `steps` away in its conversation."""
    numbers: dict[str, int] = {}
    places = np.array(
        [(numbers.setdefault(t["conversation_id"], len(numbers)) << 40) + t["seq"] for t in turns]
    )
    order, wanted = places.argsort(), places[:, None] + steps
    nearest = order[np.searchsorted(places[order], wanted).clip(max=len(turns) - 1)]
    return np.asarray(np.where(places[nearest] == wanted, matches[nearest], 0).max(1))


def fuse(query: Query, candidates: Sequence[Candidate], weights: Weights) -> list[float]:
    """How well each candidate matches, whoever said it."""
    turns = [each.payload for each in candidates]
    dense = np.array([each.dense for each in candidates])
    words = np.array([each.words for each in candidates])
    context_words = np.array([each.context_words for each in candidates])
    strongest = np.sort(dense[dense > -math.inf])[-128:]
    floor, spread = strongest[0], max(dense[dense >= strongest[0]].std(), _LEAST_SPREAD)

    matches = weights.dense * np.maximum(dense - floor, 0) / spread
    matches += weights.words * words / max(words.max(), _STRONG_WORDS)
    near, far = (_best_around(turns, matches, steps) for steps in (NEAR, _FAR))
    scores = matches + weights.neighbours * (near + far / 2)
    scores += weights.context_words * context_words / max(context_words.max(), _STRONG_WORDS)
    scores += weights.router * np.array([turn["score"] for turn in turns])
    if query.dates:
        days = [turn["timestamp"][:10] for turn in turns]
        closeness = {day: _closeness(date.fromisoformat(day), query.dates) for day in set(days)}
        scores += weights.dates * np.array([closeness[day] for day in days])
    return list(scores.tolist())
