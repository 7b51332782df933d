"""A frozen causal language model as the router's contextualiser."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from memrouter.models.cuda import Graphs, on_device

# Families in which positions meet only through attention, under a mask that the caller may give.
_TREE_FAMILIES = {"llama", "qwen2"}
# A row has room for this many whole sequences. Longer rows spend more on attention.
_SEQUENCES_PER_ROW = 16
_SEQUENCES_PER_CALL = 256


class Packed(NamedTuple):
    # Of shape (3, rows, width). For each slot: its input, its position in its sequence, and the
    # slot after the last one that may attend to it.
    slots: NDArray[np.int64]
    # Each sequence's last slot, counted over all rows.
    lasts: NDArray[np.int64]


def pack(sequences: Sequence[Sequence[int]], width: int, share: bool) -> Packed:
    """Lays sequences out in rows. With `share`, a row holds trees, each depth first.

    Neighbouring turns have the same finished chunks, and a long turn's passages the same
    context. A causal model computes the same for a common beginning, so it needs one copy.
    """
    rows: list[tuple[list[int], list[int], list[int]]] = []
    lasts = np.empty(len(sequences), np.int64)
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=lambda index: tuple(sequences[index])):
        sequence, common = sequences[index], 0
        if rows:
            inputs, positions, ends = rows[-1]
            for slot, wanted in zip(path, sequence, strict=False):
                if inputs[slot] != wanted:
                    break
                common += 1
        if not (rows and share and len(inputs) + len(sequence) - common <= width):
            inputs, positions, ends, common = [], [], [], 0
            rows.append((inputs, positions, ends))
        path[common:] = range(len(inputs), len(inputs) + len(sequence) - common)
        inputs += sequence[common:]
        positions += range(common, len(sequence))
        ends += [0] * (len(sequence) - common)
        for slot in path:
            ends[slot] = len(inputs)
        lasts[index] = (len(rows) - 1) * width + path[-1]
    if share and len(rows) == 1:
        width = min(width, -(-len(rows[0][0]) // 16) * 16)
    slots = np.zeros((3, len(rows), width), np.int64)
    # Padding attends to itself alone.
    slots[2] = np.arange(1, width + 1)
    for number, row in enumerate(rows):
        slots[:, number, : len(row[0])] = row
    return Packed(slots, lasts)


def _read_rows(model: Any, embedded: Tensor, *_: Tensor) -> Tensor:
    """One sequence a row. The padding follows it, so it needs no mask."""
    states: Tensor = model(inputs_embeds=embedded, use_cache=False).last_hidden_state
    return states


def _read_trees(model: Any, embedded: Tensor, positions: Tensor, ends: Tensor) -> Tensor:
    slot = torch.arange(ends.shape[1], device=ends.device)
    unseen = (slot[:, None] < slot) | (slot[:, None] >= ends[:, None, None])
    mask = embedded.new_zeros(unseen.shape).masked_fill_(unseen, -torch.inf)
    states: Tensor = model(
        inputs_embeds=embedded, attention_mask=mask, position_ids=positions, use_cache=False
    ).last_hidden_state
    return states


class Backbone:
    def __init__(self, model: Any, positions: int) -> None:
        self._dtype, family = model.dtype, model.config.model_type
        self._share = family in _TREE_FAMILIES
        per_row = _SEQUENCES_PER_ROW if self._share else 1
        self._width, self._rows = per_row * positions, _SEQUENCES_PER_CALL // per_row
        self._graphs = Graphs(partial(_read_trees if self._share else _read_rows, model), family)
        if self._share:
            _fuse_norms(model)

    def last_states(self, table: Tensor, sequences: Sequence[Sequence[int]]) -> Tensor:
        """The state at the end of each sequence of `table`'s rows."""
        packed = pack(sequences, self._width, self._share)
        slots, lasts = (on_device(each, table.device.type) for each in packed)
        inputs = table.to(self._dtype)
        states = [
            self._graphs(inputs[rows], positions, ends)
            for rows, positions, ends in slots.split(self._rows, 1)
        ]
        return torch.cat(states).flatten(0, 1)[lasts].to(table.dtype)


def _fuse_norms(model: nn.Module) -> None:
    """torch's RMSNorm is one kernel, where transformers' own is eight."""
    for name, module in list(model.named_modules()):
        if isinstance(epsilon := getattr(module, "variance_epsilon", None), float):
            weight = module.get_parameter("weight")
            fused = nn.RMSNorm(len(weight), epsilon)
            fused.weight = weight
            model.set_submodule(name, fused)
