"""Labelled turns: the wire format plus `label`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.jsonl import read_all
from memrouter.messages import ContentType, JsonObject, Message, Turn
from memrouter.routing.cases import Case
from memrouter.store.records import Conversation
from memrouter.wire import Wire
from memrouter.writing.admission import as_record, take_turn


class Label(Message):
    model_config = ConfigDict(extra="forbid")

    op: Literal["ADD", "NOOP"]
    content_type: ContentType | None = None

    @model_validator(mode="after")
    def _typed(self) -> Self:
        if self.op == "ADD" and not self.content_type:
            raise ValueError("ADD needs a content_type")
        return self


class LabelledTurn(Turn):
    label: Label


@dataclass(frozen=True)
class Example:
    source: str
    conversation: tuple[str, str]
    case: Case
    label: Label


def as_cases(turns: Iterable[Turn], window_size: int) -> Iterator[Case]:
    """The turns as admission would show them to the router."""
    states: dict[tuple[str, str], Conversation] = {}
    for turn in turns:
        key = turn.tenant, turn.conversation_id
        if key not in states:
            states[key] = Conversation(tenant=key[0], conversation_id=key[1])
        yield take_turn(states[key], as_record(turn), window_size)


def label_files(paths: Sequence[Path]) -> list[Path]:
    files = [
        f for path in paths for f in (sorted(path.glob("*.jsonl")) if path.is_dir() else [path])
    ]
    if not files:
        raise SetupError("found no .jsonl files; name labelled files, or a folder of them")
    return files


def read_labelled(path: Path) -> list[LabelledTurn]:
    seen = set()

    def parse(fields: JsonObject) -> LabelledTurn:
        turn = Wire().validate(LabelledTurn, fields)
        key = turn.tenant, turn.conversation_id, turn.turn_id
        if key in seen:
            raise BadRecord("turn_id: this turn is labelled twice")
        seen.add(key)
        return turn

    return read_all(path, parse)


def read_examples(files: Sequence[Path], window_size: int) -> list[Example]:
    rows = [(file.stem, turn) for file in files for turn in read_labelled(file)]
    cases = as_cases((turn for _, turn in rows), window_size)
    return [
        Example(source, (turn.tenant, turn.conversation_id), case, turn.label)
        for (source, turn), case in zip(rows, cases, strict=True)
        if turn.remember != "never"
    ]
