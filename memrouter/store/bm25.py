"""Sparse BM25 vectors. They hold term frequencies; Qdrant applies IDF when it searches."""

import re
import unicodedata

import qdrant_edge as edge

from memrouter.store.backend import Sparse

K1, B, AVERAGE_TERMS = 1.2, 0.75, 16

_BM25 = edge.Bm25(edge.Bm25Config(k=K1, b=B, avg_len=AVERAGE_TERMS, ascii_folding=True))
# Thai, Lao, Myanmar, Khmer, kana and Han write no spaces; Hangul joins particles to words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"
)


def _characters_and_pairs(run: re.Match[str]) -> str:
    text = run.group()
    return f" {' '.join([*text, *(text[i : i + 2] for i in range(len(text) - 1))])} "


def _segment(text: str) -> str:
    if text.isascii():
        return text
    return _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFKC", text))


def document_vector(text: str) -> Sparse:
    vector = _BM25.embed_document(_segment(text))
    return Sparse(vector.indices, vector.values)


def query_vector(text: str) -> Sparse:
    vector = _BM25.embed_query(_segment(text))
    return Sparse(vector.indices, vector.values)


def terms(text: str) -> set[int]:
    """The distinct stemmed words of a text, less stop words."""
    return set(query_vector(text).indices)
