"""A memory as one question sees it."""

import math
import re
from dataclasses import dataclass
from datetime import datetime

from memrouter.messages import Remembered, TurnRef
from memrouter.retrieval.people import tells_own_story
from memrouter.store.records import TurnRecord

_QUESTION = re.compile(r"[^.!?\n。？]{1,200}[?？]")
_SHORT_REPLY_WORDS = 4


@dataclass(eq=False)
class Found:
    # Its context is present only if the question may see it.
    record: TurnRecord
    score: float
    # The score before the speaker and the reranker were counted.
    match: float
    # The part that the reranker and a small reader are shown: all of a short turn.
    passage: str
    # The cross-encoder's logit, for the head of the list.
    relevance: float | None = None

    @property
    def speaker(self) -> str:
        return self.record.speaker or ""

    @property
    def timestamp(self) -> datetime:
        assert self.record.timestamp
        return self.record.timestamp

    @property
    def prompted_by(self) -> str:
        """What the turn answers: the last question of its context, or its end for a short reply."""
        context = self.record.context
        if context is None:
            return ""
        if questions := _QUESTION.findall(context.text):
            return str(questions[-1]).strip()
        short = len(self.passage.split()) <= _SHORT_REPLY_WORDS and not tells_own_story(
            self.passage
        )
        return context.text[-200:] if short or self.record.reply_to else ""

    def as_memory(self) -> Remembered:
        return self.record.as_memory(
            tenant=None, score=round(1 / (1 + math.exp(-self.score / 8)), 4)
        )

    def as_citation(self) -> TurnRef:
        return TurnRef(conversation_id=self.record.conversation_id, turn_id=self.record.turn_id)
