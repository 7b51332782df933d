"""What the router is shown of a turn and of the turns before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from memrouter.messages import ContentType, Context, Role, is_machine
from memrouter.passages import split_passages

# Five lines this long fit an encoder's 512 positions.
_LINE_LENGTH = 350


@dataclass(frozen=True)
class Case:
    speaker: str
    role: Role | None
    text: str
    seq: int
    # The turns just before `seq`, oldest first; None for one that may not be kept.
    history: Sequence[Context | None]
    # The replied-to turn, else the previous one.
    answers: Context | None

    def context(self, chunk_turns: int, count: int) -> list[str]:
        """The last `count` chunks of history.

        Chunks start at multiples of `chunk_turns`, so a finished one never
        changes and its embedding can be reused.
        """
        if not count:
            return []
        chunks: dict[int, list[Context]] = {}
        recent = self.history[-chunk_turns * count :]
        for seq, said in enumerate(recent, self.seq - len(recent)):
            if said:
                chunks.setdefault(seq // chunk_turns, []).append(said)
        groups = list(chunks.values())
        if self.answers and not (groups and groups[-1][-1] is self.answers):
            groups.append([self.answers])
        if chunk_turns == 1:
            # Worded as when it was the current turn, so that it is not encoded again.
            return [split_passages(said.text)[-1] for [said] in groups[-count:]]
        return [
            "\n".join([f"{said.speaker}: {said.text[-_LINE_LENGTH:]}" for said in group])
            for group in groups[-count:]
        ]

    @property
    def is_machine(self) -> bool:
        return is_machine(self.role)

    @property
    def continues_own_turn(self) -> bool:
        return self.answers is not None and self.answers.speaker == self.speaker


class Verdict(NamedTuple):
    score: float
    content_type: ContentType
    # False for a language that the router was not trained on; the score then means nothing.
    understood: bool = True

    def admits(self, threshold: float) -> bool:
        return self.score >= threshold or not self.understood


class Judge(Protocol):
    """The router, or a baseline that the evaluation puts in its place."""

    version: str
    threshold: float
    window_size: int

    def judge(self, cases: Sequence[Case]) -> list[Verdict]: ...
