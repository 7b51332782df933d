"""Writes turn records, giving each memory its vectors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from memrouter.models.embedder import Embedder
from memrouter.passages import split_passages
from memrouter.progress import in_batches
from memrouter.stages import timed
from memrouter.store.backend import Dense
from memrouter.store.records import TurnRecord
from memrouter.store.store import Store, as_points, with_dense

_CHUNK = 512


def index(
    store: Store,
    embedder: Embedder,
    records: Sequence[TurnRecord],
    known: Mapping[str, Dense] | None = None,
) -> None:
    """`known` holds, by id, vectors that need not be made again."""

    def encode(chunk: Sequence[TurnRecord]) -> dict[str, Dense]:
        dense = dict(known or {})
        passages = [
            (record.id, f"{record.speaker}: {passage}")
            for record in chunk
            if record.kind == "memory" and record.id not in dense
            for passage in split_passages(record.full_text)
        ]
        vectors = embedder.passages([text for _, text in passages]) if passages else []
        for (owner, _), vector in zip(passages, vectors, strict=True):
            dense.setdefault(owner, []).append(vector)
        return dense

    # The encoder runs ahead while this thread builds points and upserts them.
    with timed("index"), ThreadPoolExecutor(1, "index") as ahead:
        chunks = in_batches(records, _CHUNK)
        for chunk, encoded in [(chunk, ahead.submit(encode, chunk)) for chunk in chunks]:
            store.put(with_dense(as_points(chunk), encoded.result()))
