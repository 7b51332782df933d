"""Writes turn records, giving each memory its vectors."""

from collections.abc import Sequence

from memrouter.models.embedder import Embedder
from memrouter.passages import split_passages
from memrouter.store.backend import Dense
from memrouter.store.records import TurnRecord
from memrouter.store.store import Store


def index(store: Store, embedder: Embedder, records: Sequence[TurnRecord]) -> None:
    owners, passages = [], []
    for record in records:
        if record.kind == "memory":
            for passage in split_passages(record.full_text):
                owners.append(record.id)
                passages.append(f"{record.speaker}: {passage}")
    dense: dict[str, Dense] = {}
    for owner, vector in zip(owners, embedder.passages(passages), strict=True):
        dense.setdefault(owner, []).append(vector)
    store.put_turns(records, dense)
