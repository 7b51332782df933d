"""Qdrant Edge: one generation of the embedded store."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import qdrant_edge as edge

from memrouter.errors import SetupError, Unavailable, first_line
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
    payload_selector,
)
from memrouter.store.filters import Condition, In, translate
from memrouter.store.packing import holding, pack, unpack

# How many tombstones there were when the files last held no erased text.
_PURGED = "purged"


def _filter(condition: Condition | None) -> Any:
    return translate(condition, edge, edge.RangeFloat, lambda ids: edge.HasIdCondition(set(ids)))


def _to_edge(vector: Dense | Sparse) -> Any:
    return edge.SparseVector(*vector) if isinstance(vector, Sparse) else vector


def _selector(fields: Sequence[str] | None) -> bool | list[str]:
    return payload_selector(holding(fields))


def create_shard(path: Path, size: int) -> edge.EdgeShard:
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


def _copy(source: edge.EdgeShard, target: edge.EdgeShard) -> None:
    start = None
    while True:
        records, start = source.scroll(edge.ScrollRequest(start, 512, None, True, True))
        points = [edge.Point(each.id, each.vector or {}, each.payload) for each in records]
        target.update(edge.UpdateOperation.upsert_points(points))
        if start is None:
            target.flush()
            return


class EdgeBackend:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._size, self._lock = folder, manifest.size, threading.RLock()
        self._packs = manifest.format_version > 1
        self._copy, self._replaced = folder.with_suffix(".copy"), folder.with_suffix(".replaced")
        self._unflushed = True
        try:
            self._load()
        except Exception as error:
            raise SetupError(
                f"cannot open the store {folder.parent} ({first_line(error)}); restore it, "
                "or name a new folder and let serve replay the log"
            ) from error

    def _load(self) -> None:
        """Also finishes a purge, or undoes one whose copy was not complete."""
        if self._replaced.exists() and not self._folder.exists():
            self._copy.rename(self._folder)
        for leftover in filter(Path.exists, (self._copy, self._replaced)):
            shutil.rmtree(leftover)
        self._shard = edge.EdgeShard.load(str(self._folder))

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
            edge.Point(
                point.id,
                {name: _to_edge(vector) for name, vector in point.vectors.items()},
                pack(point.payload) if self._packs else point.payload,
            )
            for point in points
        ]
        with self._engine() as shard:
            self._unflushed = True
            shard.update(edge.UpdateOperation.upsert_points(rows, _filter(only_if)))

    def retrieve(
        self, ids: Sequence[str], vectors: bool = False, fields: Sequence[str] | None = None
    ) -> list[Point]:
        with self._engine() as shard:
            records = shard.retrieve(list(ids), _selector(fields), vectors and [DENSE])
        return [Point.of(record, unpack(record.payload)) for record in records]

    def scroll(
        self, where: Condition, limit: int, start: str | None, fields: Sequence[str] | None = None
    ) -> tuple[list[Point], str | None]:
        request = edge.ScrollRequest(start, limit, _filter(where), _selector(fields))
        with self._engine() as shard:
            records, following = shard.scroll(request)
        points = [Point.of(record, unpack(record.payload)) for record in records]
        return points, str(following) if following else None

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
            with_payload=_selector(fields),
            params=edge.SearchParams(idf=edge.IdfParams(_filter(corpus))) if corpus else None,
        )
        with self._engine() as shard:
            hits = shard.query(request)
        return [Hit(str(hit.id), hit.score, unpack(hit.payload)) for hit in hits]

    def flush(self) -> None:
        # Tested first, so that a commit does not wait for another generation's purge.
        if self._unflushed:
            with self._engine() as shard:
                shard.flush()
                self._unflushed = False

    def _tombstones(self) -> str:
        return str(self.count(In("kind", ["erased"])))

    def mark_purged(self) -> None:
        write_atomically(self._folder / _PURGED, self._tombstones())

    def purge(self) -> None:
        """Overwritten bytes stay in a shard's log and pages, so only a copy is free of them."""
        with self._engine() as shard:
            note = self._folder / _PURGED
            if self._tombstones() == (note.read_text() if note.exists() else "0"):
                return
            self.flush()
            shutil.rmtree(self._copy, ignore_errors=True)
            with closing(create_shard(self._copy, self._size)) as copy:
                _copy(shard, copy)
            shard.close()
            self._folder.rename(self._replaced)
            self._load()
            self.mark_purged()

    def close(self) -> None:
        with self._engine() as shard:
            shard.flush()
            shard.close()
