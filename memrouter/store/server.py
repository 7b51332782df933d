"""The Qdrant server: the store that several workers share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from memrouter.errors import SetupError, Unavailable, first_line
from memrouter.progress import batched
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

# The first version that can take IDF from one tenant's points alone.
_OLDEST_SERVER = (1, 19)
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
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except UnexpectedResponse as error:
        # The body is left out: it can quote the request, and so chat text.
        if error.status_code in (401, 403):
            raise SetupError("Qdrant refused the credentials; check qdrant_api_key") from None
        raise Unavailable(f"Qdrant answered {error.status_code} {error.reason_phrase}") from None
    except (ResponseHandlingException, ResourceExhaustedResponse) as error:
        raise Unavailable(
            f"cannot reach Qdrant ({first_line(error)}); check --store and that it runs"
        ) from error


class ServerBackend:
    shared = True

    def __init__(
        self, client: QdrantClient, alias: str, create: Callable[[], Manifest] | None
    ) -> None:
        self._client = client
        with _translated_errors():
            version = client.info().version
            if tuple(map(int, version.split(".")[:2])) < _OLDEST_SERVER:
                raise SetupError(f"Qdrant {version} is too old; upgrade it to 1.19 or later")
            # Bound to the collection itself, so that moving the alias cannot split a batch.
            self._collection = self._resolve(alias) or self._create(alias, create)
            metadata = client.get_collection(self._collection).config.metadata
        self.manifest = Manifest.read(metadata or {})

    def _resolve(self, alias: str) -> str | None:
        aliases = self._client.get_aliases().aliases
        return next((each.collection_name for each in aliases if each.alias_name == alias), None)

    def _create(self, alias: str, create: Callable[[], Manifest] | None) -> str:
        if create is None:
            raise SetupError(f"Qdrant has no store {alias!r}; check it, or ingest something first")
        manifest = create()
        # A fixed name, so that workers that start together end up in one collection.
        name = f"{alias}-1"
        bm25 = models.SparseVectorParams(modifier=models.Modifier.IDF)
        passages = models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM)
        dense = models.VectorParams(
            size=manifest.size, distance=models.Distance.DOT, multivector_config=passages
        )
        try:
            self._client.create_collection(
                name,
                vectors_config={DENSE: dense},
                sparse_vectors_config={WORDS: bm25, CONTEXT_WORDS: bm25},
                # Every search names its conversations, so a graph over all points is never used.
                hnsw_config=models.HnswConfigDiff(m=0, payload_m=16),
                metadata=manifest.model_dump(mode="json"),
            )
        except UnexpectedResponse:
            if not self._client.collection_exists(name):
                raise
        for key in KEYWORD_FIELDS:
            keyword = models.KeywordIndexParams(
                type=models.KeywordIndexType.KEYWORD,
                is_tenant=key == "tenant",
                enable_hnsw=key == "conversation_id",
            )
            self._client.create_payload_index(name, key, keyword)
        for key in RANGE_FIELDS:
            ranges = models.IntegerIndexParams(
                type=models.IntegerIndexType.INTEGER, lookup=False, range=True, enable_hnsw=False
            )
            self._client.create_payload_index(name, key, ranges)
        pointer = models.CreateAlias(collection_name=name, alias_name=alias)
        self._client.update_collection_aliases([models.CreateAliasOperation(create_alias=pointer)])
        return name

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
            with _translated_errors():
                result = self._client.upsert(
                    self._collection,
                    rows,
                    wait=True,
                    ordering=models.WriteOrdering.MEDIUM,
                    update_filter=_filter(only_if),
                )
            if result.status != models.UpdateStatus.COMPLETED:
                raise Unavailable(f"Qdrant did not complete a write: {result.status.value}")

    def retrieve(self, ids: Sequence[str], vectors: bool = False) -> list[Point]:
        with _translated_errors():
            records = self._client.retrieve(self._collection, ids, with_vectors=vectors)
        return [Point.of(record) for record in records]

    def scroll(
        self, where: Condition, limit: int, start: str | None
    ) -> tuple[list[Point], str | None]:
        with _translated_errors():
            records, following = self._client.scroll(
                self._collection, _filter(where), limit, offset=start
            )
        return [Point.of(record) for record in records], str(following) if following else None

    def count(self, where: Condition) -> int:
        with _translated_errors():
            return self._client.count(self._collection, _filter(where), exact=True).count

    def distinct(self, key: str, where: Condition) -> list[str]:
        with _translated_errors():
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
        with _translated_errors():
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

    def close(self) -> None:
        self._client.close()
