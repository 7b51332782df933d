"""Mem0 at its fastest: no language model, our encoder, local Qdrant, its history in memory."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from itertools import groupby
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.meters import median_ms, seconds
from memrouter.messages import Question, Turn, searchable
from memrouter.models.embedder import vector_size
from memrouter.models.files import fetch
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES

_ENCODER = PROFILES["default"].encoder


class Peer(NamedTuple):
    name: str
    turns_a_second: float
    search_ms: float | None


def _refuse_network(event: str, _: object) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("the peer must contact nothing")


def _open(folder: str) -> Any:
    encoder, size = str(fetch(_ENCODER.model)), vector_size(_ENCODER)
    # Mem0 reads these when it is imported.
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=folder)
    sys.addaudithook(_refuse_network)
    # Its optional keyword search would download models, and slow it down.
    sys.modules.update(spacy=None, fastembed=None)
    logging.getLogger("mem0").setLevel(logging.ERROR)
    import torch
    from mem0 import Memory

    # As many as we use, whatever OMP_NUM_THREADS says.
    torch.set_num_threads(Runtime.choose().threads)
    return Memory.from_config(
        {
            "embedder": {
                "provider": "huggingface",
                "config": {"model": encoder, "embedding_dims": size},
            },
            "vector_store": {
                "provider": "qdrant",
                "config": {"path": f"{folder}/qdrant", "embedding_model_dims": size},
            },
            # It insists on a client, which `infer=False` never calls.
            "llm": {"provider": "openai", "config": {"api_key": "unused"}},
            "history_db_path": ":memory:",
        }
    )


def measure(chat: Sequence[Turn], questions: Sequence[Question]) -> Peer:
    """For a process of its own, which it cuts off from the network."""
    with TemporaryDirectory() as folder:
        mem0 = _open(folder)

        def add(turns: Sequence[Turn]) -> None:
            for id, run in groupby(turns, lambda turn: turn.conversation_id):
                texts = [f"{t.speaker}: {searchable(t.text, t.attachments)}" for t in run]
                mem0.add(
                    [{"role": "user", "content": t} for t in texts], user_id=_user(id), infer=False
                )

        def search(question: Question) -> None:
            within = {"user_id": _user(question.conversation_ids[0])}
            if not mem0.search(question.question, top_k=question.limit, filters=within)["results"]:
                raise RuntimeError("Mem0 found nothing")

        add(chat[:5])
        rate = len(chat[5:]) / seconds(add, chat[5:])
        search_ms = median_ms(search, questions) if questions else None
        mem0.vector_store.client.close()
    return Peer(f"Mem0 {version('mem0ai')}", rate, search_ms)


def _user(conversation_id: str) -> str:
    """Mem0 refuses an id with a space."""
    return conversation_id.encode().hex()
