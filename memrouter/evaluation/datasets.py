"""Evaluation sets: our own format, and LoCoMo's. Gold stays here, apart from the questions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from dateutil import parser
from pydantic_core import from_json

from memrouter.errors import SetupError, first_line
from memrouter.formats.jsonl import read_all
from memrouter.messages import Attachment, JsonObject, Message, Question, Turn
from memrouter.training.labels import label_files
from memrouter.wire import Wire

_LOCOMO_CATEGORIES = ["multi-hop", "temporal", "open-domain", "single-hop", "unanswerable"]


class Gold(Message):
    answer: str | None = None
    evidence: list[str] = []
    category: str

    @property
    def answerable(self) -> bool:
        return self.category != "unanswerable"


class _WithGold(Message):
    gold: Gold


@dataclass
class Dataset:
    turns: list[Turn]
    questions: list[tuple[Question, Gold]]


def read_dataset(path: Path) -> Dataset:
    """LoCoMo's JSON file; or a folder with `questions.jsonl`, and `turns.jsonl` or `corpus/`."""
    if path.is_file():
        return _read_locomo(path)
    wire = Wire()

    def parse(fields: JsonObject) -> tuple[Question, Gold]:
        return wire.question(fields), wire.validate(_WithGold, fields).gold

    questions = read_all(path / "questions.jsonl", parse)
    asked = {(q.tenant, id) for q, _ in questions for id in q.conversation_ids}
    files = label_files([path / "corpus" if (path / "corpus").is_dir() else path / "turns.jsonl"])
    turns = {
        (turn.tenant, turn.conversation_id, turn.turn_id): turn
        for file in files
        for turn in read_all(file, lambda fields: wire.validate(Turn, fields))
        if (turn.tenant, turn.conversation_id) in asked
    }
    if not turns:
        raise SetupError(f"{path} has no turns in the conversations that its questions name")
    return Dataset(list(turns.values()), questions)


def _read_locomo(path: Path) -> Dataset:
    dataset = Dataset([], [])
    try:
        for sample in from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf")):
            turns = list(_locomo_turns(sample["sample_id"], sample["conversation"]))
            dataset.turns += turns
            dataset.questions += [
                _locomo_question(f"{sample['sample_id']}-q{number}", item, turns[-1])
                for number, item in enumerate(sample["qa"])
            ]
    except (ValueError, LookupError, TypeError) as error:
        raise SetupError(
            f"{path} is not in LoCoMo's format ({type(error).__name__}: {first_line(error)}); "
            "for our own format, name the folder"
        ) from None
    return dataset


def _locomo_turns(conversation_id: str, sessions: dict[str, Any]) -> Iterator[Turn]:
    numbers = sorted(int(key[8:]) for key in sessions if re.fullmatch(r"session_\d+", key))
    for number in numbers:
        start: datetime = parser.parse(sessions[f"session_{number}_date_time"]).replace(tzinfo=UTC)
        for place, said in enumerate(sessions[f"session_{number}"]):
            caption = said.get("blip_caption")
            yield Turn(
                conversation_id=conversation_id,
                turn_id=said["dia_id"],
                speaker=said["speaker"],
                text=said["text"],
                timestamp=start + timedelta(seconds=place),
                attachments=[Attachment(kind="image", description=caption)] if caption else None,
            )


def _locomo_question(request_id: str, item: JsonObject, last: Turn) -> tuple[Question, Gold]:
    # Some ids are run together ("D8:6; D9:17") or padded ("D30:05").
    ids = re.findall(r"D:?(\d+):(\d+)", " ".join(item.get("evidence", [])))
    gold = Gold(
        answer=item.get("answer"),
        evidence=[f"D{int(session)}:{int(turn)}" for session, turn in ids],
        category=_LOCOMO_CATEGORIES[item["category"] - 1],
    )
    question = Question(
        request_id=request_id,
        conversation_ids=[last.conversation_id],
        question=item["question"],
        timestamp=last.timestamp,
    )
    return question, gold
