"""The BERT-style models: a sentence encoder and a cross-encoder."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Encoding

from memrouter.models.batching import length_sorted
from memrouter.models.files import fetch, load_tokenizer, read_config
from memrouter.models.runtime import Runtime

Floats = NDArray[np.float32]

# A CPU is fastest while a batch's activations stay in cache; a GPU wants large batches.
_BATCH_TOKENS = {"cpu": 256, "cuda": 65_536}


class _Bert:
    def __init__(self, name: str, runtime: Runtime, torch_class: str) -> None:
        self.runtime = runtime
        self.tokenizer = load_tokenizer(name, 512)
        self.int8 = runtime.precision == "int8"
        if self.int8:
            # One batch on each core: no thread waits for another, so a busy machine costs little.
            self.model = runtime.load_int8("Encoder", name, replicas=runtime.threads)
            self._pool = ThreadPoolExecutor(runtime.threads, "encoder")
        else:
            self.model = runtime.load_torch(torch_class, name)

    def forward(self, inputs: Sequence[Any]) -> Iterator[tuple[list[int], Any, Any]]:
        """For each batch: the indices of its inputs, its padding mask and the model's output."""
        encodings = self.tokenizer.encode_batch_fast(list(inputs))
        lengths = [len(encoding) for encoding in encodings]

        def run(rows: list[int]) -> tuple[list[int], Any, Any]:
            batch = [encodings[row] for row in rows]
            mask = np.arange(lengths[rows[-1]]) < np.array([[lengths[row]] for row in rows])
            if not self.int8:
                return rows, *self._forward_torch(batch, mask)
            ids, types = [each.ids for each in batch], [each.type_ids for each in batch]
            return rows, mask, self.model.forward_batch(ids, token_type_ids=types)

        batches = length_sorted(lengths, _BATCH_TOKENS[self.runtime.device])
        return self._pool.map(run, batches) if self.int8 else map(run, batches)

    def _forward_torch(self, batch: list[Encoding], mask: NDArray[np.bool_]) -> tuple[Any, Any]:
        import torch

        padded = np.zeros((3, *mask.shape), dtype=np.int64)
        padded[0][mask] = np.concatenate([each.ids for each in batch])
        padded[1][mask] = np.concatenate([each.type_ids for each in batch])
        padded[2] = mask
        ids, types, attention = torch.from_numpy(padded).to(self.runtime.device)
        with torch.inference_mode():
            return attention, self.model(ids, attention_mask=attention, token_type_ids=types)


class SentenceEncoder:
    """Texts to unit vectors, pooled as the model's sentence-transformers files say."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        pooling = read_config(name, "1_Pooling/config.json")
        self.size: int = read_config(name)["hidden_size"]
        self._first_token = bool(pooling.get("pooling_mode_cls_token"))
        self._bert = _Bert(name, runtime, "AutoModel")

    def encode(self, texts: Sequence[str]) -> Floats:
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = np.empty((len(distinct), self.size), dtype=np.float32)
        for rows, mask, output in self._bert.forward(list(distinct)):
            states = output.last_hidden_state
            states = np.asarray(states) if self._bert.int8 else states.float()
            pooled: Any = states[:, 0] if self._first_token else (states * mask[..., None]).sum(1)
            vectors[rows] = pooled if self._bert.int8 else pooled.cpu().numpy()
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors[[distinct[text] for text in texts]]


class CrossEncoder:
    """Scores how well each passage answers a question, as a logit."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._bert = _Bert(name, runtime, "AutoModelForSequenceClassification")
        if self._bert.int8:
            # CTranslate2 converts the body only.
            with safe_open(fetch(name) / "model.safetensors", "numpy") as weights:
                self._weight = weights.get_tensor("classifier.weight")[0]
                self._bias = weights.get_tensor("classifier.bias")[0]

    def score(self, question: str, passages: Sequence[str]) -> Floats:
        scores = np.empty(len(passages), dtype=np.float32)
        for rows, _, output in self._bert.forward([(question, text) for text in passages]):
            if self._bert.int8:
                scores[rows] = np.asarray(output.pooler_output) @ self._weight + self._bias
            else:
                scores[rows] = output.logits[:, 0].float().cpu().numpy()
        return scores
