"""A BERT-style model on torch: every GPU, and float32 on a CPU."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer

from memrouter.models.batching import bucketed, padded_shape
from memrouter.models.cuda import Graphs, halving, on_device
from memrouter.models.encoders import Floats, Head
from memrouter.progress import batched

# A CPU is fastest while a batch's activations stay in cache. Past this, a GPU only gains padding.
_BATCH_TOKENS = {"cpu": 256, "cuda": 4_096}
_TOKENISED_AT_ONCE = 1_024


def _forward(model: Any, head: Head, padded: torch.Tensor) -> torch.Tensor:
    ids, types, mask = padded
    rows: torch.Tensor = head(model(ids, attention_mask=mask, token_type_ids=types), mask)
    # A view would keep every token's state in memory until the results are read back.
    return rows.clone()


class TorchBert:
    def __init__(self, model: Any, tokenizer: Tokenizer, head: Head) -> None:
        self._tokenizer = tokenizer
        self._device: str = model.device.type
        self._graphs = Graphs(partial(_forward, model, head), model.config.model_type)
        self.rounds_shapes = self._device == "cuda"

    def _start(self, pairs: bool, batch: Sequence[Encoding]) -> torch.Tensor:
        lengths = [len(each) for each in batch]
        rows, width = len(batch), max(lengths)
        if self.rounds_shapes:
            rows, width = padded_shape(rows, width, _BATCH_TOKENS[self._device])
        mask = np.arange(width) < np.array(lengths)[:, None]
        padded = np.zeros((3, rows, width), dtype=np.int64)
        ids, types, attention = padded[:, : len(batch)]
        ids[mask] = np.fromiter(chain.from_iterable(each.ids for each in batch), np.int64)
        if pairs:
            types[mask] = np.concatenate([each.type_ids for each in batch])
        attention[:] = mask
        # A row of padding must attend to something too.
        padded[2, :, 0] = 1
        return self._graphs(on_device(padded, self._device))[: len(batch)]

    @torch.inference_mode()
    def run(self, inputs: Sequence[Any], results: Floats) -> None:
        """Fills `results` from texts, or from pairs of texts."""
        started = []
        by_length = sorted(range(len(inputs)), key=lambda row: len(inputs[row]))
        # Nothing is read back until the end, so the GPU works while the next texts are tokenised.
        for some in batched(by_length, _TOKENISED_AT_ONCE):
            encodings = self._tokenizer.encode_batch_fast([inputs[row] for row in some])
            start = partial(self._start, not isinstance(inputs[0], str))
            for batch in bucketed([len(each) for each in encodings], _BATCH_TOKENS[self._device]):
                parts = halving(start, [encodings[index] for index in batch])
                started.append(([some[index] for index in batch], parts))
        for rows, parts in started:
            results[rows] = np.concatenate([part.cpu().numpy() for part in parts])
