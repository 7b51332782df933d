"""The Qdrant server: one generation of the store that several workers share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from memrouter.errors import BadRecord, SetupError, Unavailable, first_line
from memrouter.progress import batched
from memrouter.settings import MemorySettings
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
from memrouter.store.filters import Condition, translate

# Well below the 32 MB at which the server drops a request.
_REQUEST_BYTES = 4_000_000


def _filter(condition: Condition | None) -> Any:
    return translate(
        condition, models, models.Range, lambda ids: models.HasIdCondition(has_id=list(ids))
    )


def _to_client(vector: Dense | Sparse) -> Any:
    return models.SparseVector(**vector._asdict()) if isinstance(vector, Sparse) else vector


def _request_bytes(point: Point) -> int:
    rows: Any = point.vectors.get(DENSE, [])
    return 4 * len(repr(point.payload)) + 24 * sum(map(len, rows))


@contextmanager
def translated_errors(writing: bool = False) -> Iterator[None]:
    try:
        yield
    except UnexpectedResponse as error:
        # The body is left out: it can quote the request, and so chat text.
        if error.status_code in (401, 403):
            raise SetupError("Qdrant refused the credentials; check qdrant_api_key") from None
        if writing and error.status_code == 422:
            # The points themselves are at fault, so a retry would hold up the log for ever.
            raise BadRecord("Qdrant refuses a turn's vectors as invalid or too many") from None
        raise Unavailable(f"Qdrant answered {error.status_code} {error.reason_phrase}") from None
    except (ResponseHandlingException, ResourceExhaustedResponse) as error:
        raise Unavailable(
            f"cannot reach Qdrant ({first_line(error)}); check --store and that it runs"
        ) from error


def create_collection(
    client: QdrantClient, name: str, manifest: Manifest, settings: MemorySettings
) -> None:
    bm25 = models.SparseVectorParams(modifier=models.Modifier.IDF)
    passages = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
    dense = models.VectorParams(
        size=manifest.size, distance=models.Distance.DOT, multivector_config=passages
    )
    try:
        client.create_collection(
            name,
            vectors_config={DENSE: dense},
            sparse_vectors_config={WORDS: bm25, CONTEXT_WORDS: bm25},
            shard_number=settings.shards,
            replication_factor=settings.replicas,
            # A majority, so that a write survives the loss of the node that confirmed it.
            write_consistency_factor=settings.replicas and settings.replicas // 2 + 1,
            # Every search names its conversations, so a graph over all points is never used.
            hnsw_config=models.HnswConfigDiff(m=0, payload_m=16),
            metadata=manifest.model_dump(mode="json", exclude_none=True),
        )
    except UnexpectedResponse:
        if not client.collection_exists(name):
            raise
    for key in KEYWORD_FIELDS:
        keyword = models.KeywordIndexParams(
            type=models.KeywordIndexType.KEYWORD,
            is_tenant=key == settings.tenant_index,
            enable_hnsw=key == "chat",
        )
        client.create_payload_index(name, key, keyword)
    for key in RANGE_FIELDS:
        ranges = models.IntegerIndexParams(
            type=models.IntegerIndexType.INTEGER, lookup=False, range=True, enable_hnsw=False
        )
        client.create_payload_index(name, key, ranges)


class ServerBackend:
    def __init__(self, client: QdrantClient, collection: str) -> None:
        self._client, self._collection = client, collection

    def upsert(self, points: Sequence[Point], only_if: Condition | None = None) -> None:
        for request in batched(points, _REQUEST_BYTES, _request_bytes):
            rows = [
                models.PointStruct(
                    id=point.id,
                    vector={name: _to_client(vector) for name, vector in point.vectors.items()},
                    payload=point.payload,
                )
                for point in request
            ]
            with translated_errors(writing=True):
                result = self._client.upsert(
                    self._collection,
                    rows,
                    wait=True,
                    ordering=models.WriteOrdering.MEDIUM,
                    update_filter=_filter(only_if),
                )
            if result.status != models.UpdateStatus.COMPLETED:
                raise Unavailable(f"Qdrant did not complete a write: {result.status.value}")

    def retrieve(
        self, ids: Sequence[str], vectors: bool = False, fields: Sequence[str] | None = None
    ) -> list[Point]:
        with translated_errors():
            records = self._client.retrieve(
                self._collection, ids, payload_selector(fields), vectors and [DENSE]
            )
        return [Point.of(record, record.payload) for record in records]

    def scroll(
        self, where: Condition, limit: int, start: str | None, fields: Sequence[str] | None = None
    ) -> tuple[list[Point], str | None]:
        with translated_errors():
            records, following = self._client.scroll(
                self._collection,
                _filter(where),
                limit,
                offset=start,
                with_payload=payload_selector(fields),
            )
        points = [Point.of(record, record.payload) for record in records]
        return points, str(following) if following else None

    def count(self, where: Condition) -> int:
        with translated_errors():
            return self._client.count(self._collection, _filter(where), exact=True).count

    def distinct(self, key: str, where: Condition) -> list[str]:
        with translated_errors():
            hits = self._client.facet(self._collection, key, _filter(where), ALL_VALUES).hits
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
        idf = models.IdfCorpusParams(corpus=_filter(corpus)) if corpus else None
        with translated_errors():
            response = self._client.query_points(
                self._collection,
                _to_client(vector),
                using=using,
                query_filter=_filter(where),
                search_params=models.SearchParams(idf=idf),
                limit=limit,
                with_payload=list(fields),
            )
        return [Hit(str(hit.id), hit.score, hit.payload or {}) for hit in response.points]

    def flush(self) -> None:
        """Nothing to do: the server logs a write before it reports it complete."""

    def purge(self) -> None:
        """The server's optimiser decides when its files are rewritten."""

    def mark_purged(self) -> None:
        """Nothing to keep track of, since `purge` does nothing."""
