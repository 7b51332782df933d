"""The frozen half of the router: cases to tensors."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from safetensors import safe_open

from memrouter.errors import SetupError
from memrouter.models.encoders import Floats, SentenceEncoder
from memrouter.models.files import fetch, load_tokenizer
from memrouter.models.runtime import Runtime
from memrouter.passages import split_passages
from memrouter.routing.architecture import Architecture
from memrouter.routing.cases import Case

FEATURES = 3


@dataclass
class Tokens:
    """Texts end to end, so that nothing is padded."""

    ids: torch.Tensor
    lengths: torch.Tensor
    # The distinct tokens' embeddings, and each token's row among them.
    table: torch.Tensor
    rows: torch.Tensor


@dataclass
class Batch:
    """One row for each passage of each case. Every distinct text is one unit."""

    units: Tokens | torch.Tensor
    # Indices into `units`: context first, padded on the left with -1, then the passage.
    positions: torch.Tensor
    features: torch.Tensor
    owners: torch.Tensor
    cases: int


class StaticEncoder:
    """Looks tokens up in a sentence encoder's input table, and runs none of its layers."""

    def __init__(self, name: str, device: str) -> None:
        self._tokenizer = load_tokenizer(name)
        with safe_open(fetch(name) / "model.safetensors", "pt") as weights:
            keys = [key for key in weights.keys() if key.endswith("word_embeddings.weight")]  # noqa: SIM118
            if not keys:
                raise SetupError(f"{name} has no BERT-style token table; use sentence encoding")
            table = weights.get_tensor(keys[0]).double()
        table -= table.mean(0)
        self._table = (table / table.std()).float().to(device)
        self.vocabulary, self.size = self._table.shape

    def encode(self, texts: Sequence[str]) -> Tokens:
        encodings = self._tokenizer.encode_batch_fast(list(texts))
        ids = np.concatenate([each.ids for each in encodings])
        lengths = np.array([len(each) for each in encodings])
        distinct, rows = np.unique(ids, return_inverse=True)
        on_device = [
            torch.from_numpy(a).to(self._table.device) for a in (ids, lengths, distinct, rows)
        ]
        return Tokens(on_device[0], on_device[1], self._table[on_device[2]], on_device[3])


class CachedEncoder:
    """A sentence encoder that remembers its latest texts, by digest and never as text."""

    vocabulary = 0

    def __init__(self, name: str, prefix: str, runtime: Runtime) -> None:
        self._encoder = SentenceEncoder(name, runtime)
        self._prefix, self._device = prefix, runtime.device
        self.size = self._encoder.size
        self.cache: OrderedDict[bytes, Floats] = OrderedDict()
        self.capacity: float = 50_000

    def encode(self, texts: Sequence[str]) -> torch.Tensor:
        keys = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
        missing = {
            k: self._prefix + t for k, t in zip(keys, texts, strict=True) if k not in self.cache
        }
        encoded = self._encoder.encode(list(missing.values()))
        self.cache.update(zip(missing, map(np.copy, encoded), strict=True))
        vectors = np.stack([self.cache[key] for key in keys])
        for key in keys:
            self.cache.move_to_end(key)
        while len(self.cache) > self.capacity:
            self.cache.popitem(last=False)
        # Unit vectors, scaled so that each component is near 1, as the projection expects.
        return torch.from_numpy(vectors * math.sqrt(self.size)).to(self._device)


class Inputs:
    def __init__(self, architecture: Architecture, runtime: Runtime) -> None:
        self._architecture, self._device = architecture, runtime.device
        self.encoder = (
            StaticEncoder(architecture.encoder, runtime.device)
            if architecture.encoding == "static"
            else CachedEncoder(architecture.encoder, architecture.prefix, runtime)
        )

    def batch(self, cases: Sequence[Case]) -> Batch:
        chunk_turns, count = self._architecture.chunk_turns, self._architecture.context_chunks
        units: dict[str, int] = {}
        positions, features, owners = [], [], []
        for owner, case in enumerate(cases):
            context = [units.setdefault(t, len(units)) for t in case.context(chunk_turns, count)]
            passages = split_passages(case.text)
            for passage in passages:
                current = units.setdefault(passage, len(units))
                positions.append([-1] * (count - len(context)) + context + [current])
                # Capped, so that a turn longer than any in training is judged like the longest.
                length = math.log(min(len(passages), 4))
                features.append([case.is_machine, bool(count) and case.continues_own_turn, length])
                owners.append(owner)
        return Batch(
            self.encoder.encode(list(units)),
            torch.tensor(positions, device=self._device),
            torch.tensor(features, device=self._device),
            torch.tensor(owners, device=self._device),
            len(cases),
        )
