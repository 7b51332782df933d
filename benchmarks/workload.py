"""The chat and questions that are measured, and any amount of traffic made from them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, cycle, islice
from pathlib import Path

from memrouter.errors import SetupError
from memrouter.formats.jsonl import read_all
from memrouter.messages import Question, Turn
from memrouter.wire import Wire

_TRAINING = Path(__file__).parents[1] / "training"
_CORPUS = [_TRAINING / "corpus" / f"{name}.jsonl" for name in ("work", "friends")]
_START, _PAUSE = datetime(2023, 1, 1, tzinfo=UTC), timedelta(minutes=10)
_BLANKS = 13


@dataclass
class Workload:
    chat: list[Turn]
    questions: list[Question]
    source: str
    # Every count is multiplied by it. Below 1 the figures only show that a part runs.
    scale: float = 1
    # The size of the large store in the growth parts.
    memories: int = 1_000_000

    @classmethod
    def read(
        cls, files: Sequence[Path] | None, questions: Path | None, scale: float, memories: int
    ) -> "Workload":
        wire, files = Wire(), files or _CORPUS
        chat = [turn for file in files for turn in read_all(file, lambda f: wire.validate(Turn, f))]
        chat = chat[: max(round(len(chat) * scale), 100)]
        held = {turn.conversation_id for turn in chat}
        asked = read_all(questions or _TRAINING / "questions.jsonl", wire.question)
        asked = [question for question in asked if held.issuperset(question.conversation_ids)]
        if not asked:
            raise SetupError("no question is about these turns; name both --turns and --questions")
        source = ", ".join("/".join(file.parts[-2:]) for file in files)
        return cls(chat, asked, source, scale, memories)

    def sized(self, amount: int) -> int:
        return max(round(amount * self.scale), min(amount, 5))

    def sample(self, amount: int, **changes: object) -> list[Question]:
        """Questions spread evenly over the file."""
        amount = self.sized(amount)
        spread = self.questions[:: max(1, len(self.questions) // amount)]
        return [each.model_copy(update=changes) for each in islice(cycle(spread), amount)]

    def recalls(self, amount: int, conversations: Iterable[list[str]]) -> list[Question]:
        """Questions for made-up conversations, with no reranker."""
        return [
            Question(
                request_id="r",
                conversation_ids=ids,
                question=question.question,
                mode="recall",
                rerank=False,
            )
            for question, ids in zip(self.sample(amount), cycle(conversations), strict=False)
        ]

    def traffic(self, conversation_ids: Iterable[str]) -> Iterator[Turn]:
        """One turn for each id. A conversation reads on in the chat from a place of its own.

        Texts end in varying blanks, since the models encode a repeated text only once a batch.
        A number would do that too, but the router would then keep far more of them.
        """
        said: Counter[str] = Counter()
        starts: dict[str, int] = {}
        for serial, id in enumerate(conversation_ids):
            place = said[id]
            said[id] += 1
            start = starts.setdefault(id, 7_919 * len(starts))
            turn = self.chat[(start + place) % len(self.chat)]
            yield turn.model_copy(
                update={
                    "tenant": "default",
                    "conversation_id": id,
                    "turn_id": str(place),
                    "reply_to": None,
                    "text": turn.text + " " * (serial % _BLANKS),
                    "timestamp": _START + place * _PAUSE,
                }
            )


def ordinary(prefix: str = "c") -> Iterator[str]:
    """Conversations of 100 turns, 50 of them under way at a time, without end."""
    for first in count(0, 50):
        yield from [f"{prefix}{first + number}" for number in range(50)] * 100
