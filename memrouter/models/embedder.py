"""The retrieval encoder: passages and questions into one space."""

from collections.abc import Sequence
from functools import cached_property

from memrouter.models import static
from memrouter.models.encoders import SentenceEncoder
from memrouter.models.files import read_config
from memrouter.models.runtime import Runtime
from memrouter.profiles import E5, STATIC_E5, EncoderSpec


def vector_size(spec: EncoderSpec) -> int:
    return static.SIZE if spec == STATIC_E5 else int(read_config(spec.model)["hidden_size"])


class Embedder:
    def __init__(self, spec: EncoderSpec, runtime: Runtime) -> None:
        self._spec, self._runtime = spec, runtime

    @cached_property
    def _encoder(self) -> static.WordAverager | SentenceEncoder:
        """Loaded on first use, which a rebuild that reuses every vector never comes to."""
        if self._spec == STATIC_E5:
            return static.WordAverager(E5)
        return SentenceEncoder(self._spec.model, self._runtime)

    def _encode(self, prefix: str, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = self._encoder.encode([prefix + t for t in texts]).tolist()
        return vectors

    def passages(self, texts: Sequence[str]) -> list[list[float]]:
        return self._encode(self._spec.passage_prefix, texts)

    def questions(self, texts: Sequence[str]) -> list[list[float]]:
        return self._encode(self._spec.query_prefix, texts)
