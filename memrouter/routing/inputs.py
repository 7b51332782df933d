"""The frozen half of the router: cases to tensors."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open

from memrouter.errors import SetupError
from memrouter.models.cuda import on_device
from memrouter.models.encoders import Floats, SentenceEncoder
from memrouter.models.files import fetch, load_tokenizer
from memrouter.models.runtime import Runtime
from memrouter.passages import split_passages
from memrouter.routing.architecture import Architecture
from memrouter.routing.cases import Case

FEATURES = 3


class View(NamedTuple):
    """The texts and facts that one score is made from."""

    context: list[str]
    passages: list[str]
    is_machine: bool
    continues_own_turn: bool


@dataclass
class Tokens:
    """Texts end to end, so that nothing is padded."""

    ids: torch.Tensor
    # Each token with the next, hashed.
    pairs: torch.Tensor
    # Each token's text, and a column that says whether the next token belongs to it too.
    texts: torch.Tensor
    continues: torch.Tensor
    # A column with a row for each text.
    lengths: torch.Tensor
    # The whole vocabulary's embeddings.
    table: torch.Tensor


@dataclass
class Batch:
    """One row for each passage of each view. Every distinct text is one unit."""

    units: Tokens | torch.Tensor
    # Indices into `units`. The context is padded on the left with -1.
    context: NDArray[np.int64]
    passages: torch.Tensor
    features: torch.Tensor
    owners: torch.Tensor
    views: int


class StaticEncoder:
    """Looks tokens up in a sentence encoder's input table, and runs none of its layers."""

    def __init__(self, name: str, device: str) -> None:
        self._tokenizer, self._device = load_tokenizer(name), device
        with safe_open(fetch(name) / "model.safetensors", "pt") as weights:
            keys = [key for key in weights.keys() if key.endswith("word_embeddings.weight")]  # noqa: SIM118
            if not keys:
                raise SetupError(f"{name} has no BERT-style token table; use sentence encoding")
            table = weights.get_tensor(keys[0]).double()
        table -= table.mean(0)
        table /= table.std()
        self.table = table.float().to(device)
        self.vocabulary, self.size = table.shape

    def encode(self, texts: Sequence[str]) -> Tokens:
        # Waking the tokenizer's threads takes longer than a few texts do.
        few = len(texts) <= 4
        tokenizer = self._tokenizer
        encodings = map(tokenizer.encode, texts) if few else tokenizer.encode_batch_fast(texts)
        tokenised = [each.ids for each in encodings]
        # In numpy, whose calls cost a fraction of torch's.
        lengths = np.array([len(each) for each in tokenised])
        ids = np.fromiter(chain.from_iterable(tokenised), np.int64)
        pairs = ids * 1_000_003
        pairs[:-1] += ids[1:] * 7_919
        continues = np.ones((len(ids), 1))
        continues[lengths.cumsum() - 1] = 0
        owners = np.arange(len(texts)).repeat(lengths)
        arrays = ids, pairs, owners, continues, lengths[:, None].astype(float)
        return Tokens(*(on_device(each, self._device) for each in arrays), table=self.table)  # type: ignore[misc]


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
        return on_device(vectors, self._device) * math.sqrt(self.size)


class Inputs:
    def __init__(self, architecture: Architecture, runtime: Runtime) -> None:
        self._architecture, self.device = architecture, runtime.device
        self.encoder = (
            StaticEncoder(architecture.encoder, runtime.device)
            if architecture.encoding == "static"
            else CachedEncoder(architecture.encoder, architecture.prefix, runtime)
        )

    def view(self, case: Case) -> View:
        chunk_turns, count = self._architecture.chunk_turns, self._architecture.context_chunks
        continues = bool(count) and case.continues_own_turn
        context = case.context(chunk_turns, count)
        return View(context, split_passages(case.text), case.is_machine, continues)

    def batch(self, views: Sequence[View]) -> Batch:
        count = self._architecture.context_chunks
        units: dict[str, int] = {}
        contexts, passages, features, owners = [], [], [], []
        for owner, view in enumerate(views):
            context = [-1] * (count - len(view.context))
            context += [units.setdefault(text, len(units)) for text in view.context]
            # Capped, so that a turn longer than any in training is judged like the longest.
            length = math.log(min(len(view.passages), 4))
            for passage in view.passages:
                contexts.append(context)
                passages.append(units.setdefault(passage, len(units)))
                features.append((view.is_machine, view.continues_own_turn, length))
                owners.append(owner)
        return Batch(
            self.encoder.encode(list(units)),
            np.array(contexts, np.int64),
            on_device(np.array(passages), self.device),
            on_device(np.array(features, np.float32), self.device),
            on_device(np.array(owners), self.device),
            len(views),
        )
