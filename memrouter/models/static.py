"""Static embeddings: a text is the weighted sum of its words' rows in a fixed table."""

import re
from collections.abc import Sequence

import numpy as np
from safetensors import safe_open

from memrouter.models.encoders import Floats
from memrouter.models.files import fetch, load_tokenizer

SIZE = 128

_WORD = re.compile(r"[^\W_]+")
# A word of this rank in frequency counts half as much as a rare one.
_HALF_WEIGHT_RANK = 150


def _whitened(table: Floats) -> Floats:
    """The strongest principal components, at equal variance, as unit rows.

    Doubles and a fixed sign for each axis give every machine the same table.
    """
    centred = table - table.mean(0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    axes = axes[:, -SIZE:] / np.sqrt(variances[-SIZE:])
    rows = centred @ (axes * np.sign(axes[np.abs(axes).argmax(0), range(SIZE)]))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), dtype=np.float32)


def _weights(vocabulary: dict[str, int]) -> Floats:
    """BERT's vocabulary lists single characters, then words from the most frequent on."""
    ranks = np.arange(len(vocabulary), dtype=np.float32) - vocabulary["the"]
    ranks = np.maximum(ranks, 0) + 1
    weights = ranks / (ranks + _HALF_WEIGHT_RANK)
    # Other scripts are spelt out letter by letter, so their letters must count.
    weights[[id for token, id in vocabulary.items() if not token.isascii()]] = 1
    return weights


class WordAverager:
    """Made from the input table of an uncased BERT encoder. None of its layers run."""

    def __init__(self, name: str) -> None:
        self._tokenizer = load_tokenizer(name)
        vocabulary = self._tokenizer.get_vocab()
        self._ids = {token: [id] for token, id in vocabulary.items()}
        with safe_open(fetch(name) / "model.safetensors", "numpy") as weights:
            table = weights.get_tensor("embeddings.word_embeddings.weight")
        self._table = _whitened(table) * _weights(vocabulary)[:, None]

    def encode(self, texts: Sequence[str]) -> Floats:
        worded = [_WORD.findall(text.lower()) for text in texts]
        # Most words are one token, and looking them up is far quicker than the tokenizer.
        rare = list(set().union(*worded).difference(self._ids))
        pieces = self._tokenizer.encode_batch_fast(rare, add_special_tokens=False)
        split = {word: encoding.ids for word, encoding in zip(rare, pieces, strict=True)}
        known = self._ids.get
        vectors = np.empty((len(texts), SIZE), dtype=np.float32)
        for vector, words in zip(vectors, worded, strict=True):
            ids = [id for word in words for id in known(word) or split[word]]
            # A text with no words takes the padding token's row, so that it has a direction.
            self._table.take(ids or [0], 0).sum(0, out=vector)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors
