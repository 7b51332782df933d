"""The BERT-style models: a sentence encoder and a cross-encoder."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from memrouter.models.batching import length_sorted
from memrouter.models.files import fetch, load_tokenizer, read_config
from memrouter.models.runtime import Runtime

Floats = NDArray[np.float32]
# From a model's output and the padding mask, one row for each input.
Head = Callable[[Any, Any], Any]

_MAX_TOKENS = 512
# A CPU is fastest while a batch's activations stay in cache.
_BATCH_TOKENS = 256


class _Bert(Protocol):
    def run(self, inputs: Sequence[Any], results: Floats) -> None: ...


class _Int8Bert:
    def __init__(self, name: str, runtime: Runtime, head: Head) -> None:
        self._tokenizer, self._head = load_tokenizer(name, _MAX_TOKENS), head
        # One batch on each core: no thread waits for another, so a busy machine costs little.
        self._model = runtime.load_int8("Encoder", name, replicas=runtime.threads)
        self._pool = ThreadPoolExecutor(runtime.threads, "encoder")

    def run(self, inputs: Sequence[Any], results: Floats) -> None:
        encodings = self._tokenizer.encode_batch_fast(list(inputs))
        lengths = [len(encoding) for encoding in encodings]

        def fill(rows: list[int]) -> None:
            batch = [encodings[row] for row in rows]
            mask = np.arange(lengths[rows[-1]]) < np.array([[lengths[row]] for row in rows])
            ids, types = [each.ids for each in batch], [each.type_ids for each in batch]
            results[rows] = self._head(self._model.forward_batch(ids, token_type_ids=types), mask)

        list(self._pool.map(fill, length_sorted(lengths, _BATCH_TOKENS)))


def _load(name: str, runtime: Runtime, torch_class: str, head: Head) -> _Bert:
    if runtime.precision == "int8":
        return _Int8Bert(name, runtime, head)
    from memrouter.models.torch_bert import TorchBert

    return TorchBert(runtime.load_torch(torch_class, name), load_tokenizer(name, _MAX_TOKENS), head)


class SentenceEncoder:
    """Texts to unit vectors, pooled as the model's sentence-transformers files say."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        first_token = read_config(name, "1_Pooling/config.json").get("pooling_mode_cls_token")
        self.size: int = read_config(name)["hidden_size"]

        def pool(output: Any, mask: Any) -> Any:
            states = output.last_hidden_state
            states = np.asarray(states) if runtime.precision == "int8" else states.float()
            return states[:, 0] if first_token else (states * mask[..., None]).sum(1)

        self._bert = _load(name, runtime, "AutoModel", pool)

    def encode(self, texts: Sequence[str]) -> Floats:
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = np.empty((len(distinct), self.size), dtype=np.float32)
        self._bert.run(list(distinct), vectors)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors[[distinct[text] for text in texts]]


class CrossEncoder:
    """Scores how well each passage answers a question, as a logit."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        def classify(output: Any, _: Any) -> Any:
            if runtime.precision == "int8":
                return np.asarray(output.pooler_output) @ weight + bias
            return output.logits[:, 0].float()

        self._bert = _load(name, runtime, "AutoModelForSequenceClassification", classify)
        if runtime.precision == "int8":
            # CTranslate2 converts the body only.
            with safe_open(fetch(name) / "model.safetensors", "numpy") as weights:
                weight = weights.get_tensor("classifier.weight")[0]
                bias = weights.get_tensor("classifier.bias")[0]

    def score(self, question: str, passages: Sequence[str]) -> Floats:
        scores = np.empty(len(passages), dtype=np.float32)
        self._bert.run([(question, text) for text in passages], scores)
        return scores
