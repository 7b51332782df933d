"""What the store needs of Qdrant, embedded or remote."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

from pydantic import BaseModel, Field

from memrouter.errors import SetupError
from memrouter.profiles import EncoderSpec
from memrouter.store.filters import AllOf, AnyOf, Between, Condition, HasId

# Format 1 has no `chat` key and no packed payloads. It stays so until a rebuild.
FORMAT_VERSION = 2

DENSE = "dense"
WORDS = "words"
CONTEXT_WORDS = "context_words"

KEYWORD_FIELDS = (
    "tenant",
    "kind",
    "conversation_id",
    "chat",
    "speaker",
    "speaker_id",
    "content_type",
    "reason",
    "context_turn_id",
)
RANGE_FIELDS = ("time", "written", "context_time", "context_written")

ALL_VALUES = 100_000_000

Payload = dict[str, Any]
# One row for each passage of a turn; the best row is the turn's score.
Dense = list[list[float]]


class Sparse(NamedTuple):
    indices: list[int]
    values: list[float]


@dataclass
class Point:
    id: str
    payload: Payload
    vectors: dict[str, Dense | Sparse] = field(default_factory=dict)

    @property
    def dense(self) -> Dense | None:
        return rows if isinstance(rows := self.vectors.get(DENSE), list) else None

    @classmethod
    def of(cls, record: Any, payload: Payload | None) -> "Point":
        """From a record of either client library."""
        return cls(str(record.id), payload or {}, record.vector or {})


class Hit(NamedTuple):
    id: str
    score: float
    payload: Payload


class Manifest(BaseModel):
    """What a generation of the store was made with."""

    format_version: int = FORMAT_VERSION
    generation: str = Field(default_factory=lambda: uuid4().hex[:12])
    profile: str
    encoder: EncoderSpec
    size: int
    # Those that a rebuild was given. Workers use them unless their settings name others.
    router: str | None = None
    threshold: float | None = None

    @classmethod
    def read(cls, fields: Payload) -> "Manifest":
        if fields.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise SetupError(
                f"the store has format {fields.get('format_version')} and this release reads "
                f"up to {FORMAT_VERSION}; upgrade memrouter"
            )
        return cls.model_validate(fields)


class Backend(Protocol):
    """One generation."""

    def upsert(self, points: Sequence[Point], only_if: Condition | None = None) -> None:
        """Searchable on return. `only_if` guards existing points; absent ones are inserted."""

    def retrieve(
        self, ids: Sequence[str], vectors: bool = False, fields: Sequence[str] | None = None
    ) -> list[Point]:
        """`vectors` asks for the dense ones. The payload may be narrowed to `fields`."""

    def scroll(
        self, where: Condition, limit: int, start: str | None, fields: Sequence[str] | None = None
    ) -> tuple[list[Point], str | None]:
        """A page in id order, and where the next one starts."""

    def count(self, where: Condition) -> int: ...

    def distinct(self, key: str, where: Condition) -> list[str]:
        """The values of a keyword field, sorted."""

    def search(
        self,
        using: str,
        vector: Dense | Sparse,
        where: Condition,
        limit: int,
        fields: Sequence[str],
        corpus: Condition | None = None,
    ) -> list[Hit]:
        """`corpus` is the set of points that a sparse search takes its IDF from."""

    def flush(self) -> None:
        """Makes every write so far durable."""

    def purge(self) -> None:
        """Rids the files of erased text, where that is in our hands."""

    def mark_purged(self) -> None:
        """Declares that the tombstones so far cover no text in the files."""


def payload_selector(fields: Sequence[str] | None) -> bool | list[str]:
    return True if fields is None else list(fields) or False


def older_than(points: Sequence[Point]) -> Condition:
    """Matches a stored point whose version is below that of its replacement."""
    by_version = defaultdict(list)
    for point in points:
        by_version[point.payload["version"]].append(point.id)
    return AnyOf(
        [AllOf([HasId(ids), Between("version", high=v - 1)]) for v, ids in by_version.items()]
    )
