"""Generates `schemas/` from the models: `make schemas`."""

import json
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from memrouter.messages import Answer, DeadLetter, Decision, Event, Question, Receipt
from memrouter_consumer.settings import Settings

# For each topic: what travels on it, whether the service reads or writes it, and its key.
_TOPICS: dict[str, tuple[Any, Literal["receive", "send"], str]] = {
    "turns": (Event, "receive", "conversation_id"),
    "questions": (Question, "receive", "request_id"),
    "answers": (Answer, "send", "request_id"),
    "decisions": (Decision | Receipt, "send", "conversation_id"),
    "dead_letters": (DeadLetter, "send", "the original's topic:partition:offset"),
}


def generate() -> dict[str, str]:
    """Each file's name and text."""
    files: dict[str, Any] = {}
    channels, operations = {}, {}
    for name, (model, action, key) in _TOPICS.items():
        file = f"{name.replace('_', '-')}.schema.json"
        schema = TypeAdapter(model).json_schema()
        files[file] = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
        channels[name] = {
            "address": getattr(Settings().topics, name),
            "description": f"Keyed by {key}.",
            "messages": {"record": {"payload": {"$ref": f"./{file}"}}},
        }
        operations[name] = {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
    files["asyncapi.json"] = {
        "asyncapi": "3.0.0",
        "info": {"title": "MemRouter", "version": "1"},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
    }
    return {name: json.dumps(content, indent=2) + "\n" for name, content in files.items()}


if __name__ == "__main__":
    for file_name, text in generate().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
