"""Qdrant Edge: the embedded store, one folder held by one process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from filelock import FileLock, Timeout
from pydantic_core import from_json

from memrouter.errors import SetupError, StoreInUse, Unavailable, first_line
from memrouter.files import write_atomically
from memrouter.store.backend import (
    ALL_VALUES,
    CONTEXT_WORDS,
    DENSE,
    KEYWORD_FIELDS,
    RANGE_FIELDS,
    WORDS,
    Dense,
    Hit,
    Manifest,
    Point,
    Sparse,
)
from memrouter.store.filters import Condition, translate

_POINTER = "current.json"


def read_manifest(folder: Path) -> Manifest | None:
    """Works while another process holds the store."""
    pointer = folder / _POINTER
    return Manifest.read(from_json(pointer.read_bytes())) if pointer.exists() else None


def _filter(condition: Condition | None) -> Any:
    return translate(condition, edge, edge.RangeFloat, lambda ids: edge.HasIdCondition(set(ids)))


def _to_edge(vector: Dense | Sparse) -> Any:
    return edge.SparseVector(*vector) if isinstance(vector, Sparse) else vector


def _create(path: Path, size: int) -> edge.EdgeShard:
    passages = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
    bm25 = edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)
    config = edge.EdgeConfig(
        vectors={
            DENSE: edge.EdgeVectorParams(size, edge.Distance.Dot, multivector_config=passages)
        },
        sparse_vectors={WORDS: bm25, CONTEXT_WORDS: bm25},
    )
    path.mkdir(parents=True)
    shard = edge.EdgeShard.create(str(path), config)
    for key in KEYWORD_FIELDS:
        keyword = edge.KeywordIndexParams(is_tenant=key == "tenant")
        shard.update(edge.UpdateOperation.create_field_index(key, keyword))
    for key in RANGE_FIELDS:
        ranges = edge.IntegerIndexParams(lookup=False, range=True)
        shard.update(edge.UpdateOperation.create_field_index(key, ranges))
    shard.flush()
    return shard


class EdgeBackend:
    shared = False

    def __init__(self, folder: Path, create: Callable[[], Manifest] | None) -> None:
        if create is None and not (folder / _POINTER).exists():
            raise SetupError(f"no store at {folder}; check --store, or ingest something first")
        # It holds chat text, so a new folder is for its owner alone.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._owner = FileLock(folder / "lock", thread_local=False)
        self._lock = threading.Lock()
        try:
            self._owner.acquire(blocking=False)
        except Timeout:
            raise StoreInUse(
                f"another process holds the embedded store {folder}; stop it, go through Kafka "
                "(publish, ask --bootstrap-servers), or use a Qdrant server"
            ) from None
        try:
            self._open(folder, create)
        except BaseException:
            self._owner.release()
            raise

    def _open(self, folder: Path, create: Callable[[], Manifest] | None) -> None:
        manifest = read_manifest(folder)
        if manifest:
            try:
                self._shard = edge.EdgeShard.load(str(folder / manifest.generation))
            except Exception as error:
                raise SetupError(
                    f"cannot open the store {folder} ({first_line(error)}); restore it, "
                    "or name a new folder and let serve replay the log"
                ) from error
        else:
            assert create
            manifest = create()
            self._shard = _create(folder / manifest.generation, manifest.size)
            # Last, so that a crash before this line leaves no half-made store in use.
            write_atomically(folder / _POINTER, manifest.model_dump_json(indent=2))
        self.manifest = manifest

    @contextmanager
    def _engine(self) -> Iterator[edge.EdgeShard]:
        with self._lock:
            try:
                yield self._shard
            except Exception as error:
                if type(error) is not Exception:  # The engine raises only plain Exceptions.
                    raise
                raise Unavailable(f"the embedded store failed: {first_line(error)}") from error

    def upsert(self, points: Sequence[Point], only_if: Condition | None = None) -> None:
        rows = [
            edge.Point(p.id, {name: _to_edge(v) for name, v in p.vectors.items()}, p.payload)
            for p in points
        ]
        with self._engine() as shard:
            shard.update(edge.UpdateOperation.upsert_points(rows, _filter(only_if)))

    def retrieve(self, ids: Sequence[str], vectors: bool = False) -> list[Point]:
        with self._engine() as shard:
            return [Point.of(record) for record in shard.retrieve(list(ids), True, vectors)]

    def scroll(
        self, where: Condition, limit: int, start: str | None
    ) -> tuple[list[Point], str | None]:
        request = edge.ScrollRequest(start, limit, _filter(where), True)
        with self._engine() as shard:
            records, following = shard.scroll(request)
        return [Point.of(record) for record in records], str(following) if following else None

    def count(self, where: Condition) -> int:
        with self._engine() as shard:
            return shard.count(edge.CountRequest(True, _filter(where)))

    def distinct(self, key: str, where: Condition) -> list[str]:
        with self._engine() as shard:
            hits = shard.facet(edge.FacetRequest(key, ALL_VALUES, filter=_filter(where))).hits
        return sorted(str(hit.value) for hit in hits if hit.count)

    def search(
        self,
        using: str,
        vector: Dense | Sparse,
        where: Condition,
        limit: int,
        fields: Sequence[str],
        corpus: Condition | None = None,
    ) -> list[Hit]:
        request = edge.QueryRequest(
            limit,
            query=edge.Query.Nearest(_to_edge(vector), using),
            filter=_filter(where),
            with_payload=list(fields),
            params=edge.SearchParams(idf=edge.IdfParams(_filter(corpus))) if corpus else None,
        )
        with self._engine() as shard:
            return [Hit(str(hit.id), hit.score, hit.payload or {}) for hit in shard.query(request)]

    def flush(self) -> None:
        with self._engine() as shard:
            shard.flush()

    def close(self) -> None:
        try:
            with self._engine() as shard:
                shard.flush()
                shard.close()
        finally:
            self._owner.release()
