"""The router's network: projection, contextualiser and two heads."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, layer_norm

from memrouter.messages import CONTENT_TYPES
from memrouter.routing.architecture import Architecture
from memrouter.routing.inputs import FEATURES, Batch, Tokens

# Column 0 is the logit of ADD; the rest are the content types.
OUTPUTS = 1 + len(CONTENT_TYPES)
_DROPOUT = 0.2


def _largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    index = groups[:, None].expand_as(values)
    empty = values.new_zeros(count, values.shape[1])
    return empty.scatter_reduce(0, index, values, "amax", include_self=False)


def _total(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, values.shape[1]).index_add(0, groups, values)


def _layout(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Each token's text, and whether the next token belongs to the same text."""
    texts = torch.repeat_interleave(tokens.lengths)
    continues = torch.ones_like(texts, dtype=torch.bool)
    continues[tokens.lengths.cumsum(0) - 1] = False
    return texts, continues


class TokenPooling(nn.Module):
    """Reads each token with its two neighbours, then pools the text by mean and maximum."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(size, width)
        self.spread = nn.Linear(width, 3 * width, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        nn.init.uniform_(self.spread.weight, -((3 * width) ** -0.5), (3 * width) ** -0.5)
        self.size = 2 * width + 1

    def forward(self, tokens: Tokens) -> Tensor:
        texts, continues = _layout(tokens)
        # What a token gives to the next position, its own and the previous one, worked out
        # once for each distinct token.
        shares = self.spread(self.narrow(tokens.table.to(self.bias.dtype)))[tokens.rows]
        if self.training:
            shares = shares * dropout(shares.new_ones(len(shares), 1), 0.1)
        ahead, own, back = shares.chunk(3, 1)
        link = continues[:-1, None].to(own.dtype)
        mixed = own + self.bias
        mixed[1:].addcmul_(ahead[:-1], link)
        mixed[:-1].addcmul_(back[1:], link)
        mixed = gelu(mixed)
        lengths, count = tokens.lengths[:, None].to(own.dtype), len(tokens.lengths)
        mean = _total(mixed, texts, count) / lengths
        return torch.cat([mean, _largest(mixed, texts, count), lengths.log() - 3], 1)


class NgramVotes(nn.Module):
    """A linear model over tokens and hashed token pairs. It errs differently from the network."""

    def __init__(self, vocabulary: int, buckets: int) -> None:
        super().__init__()
        self.vocabulary, self.buckets = vocabulary, buckets
        weights = torch.zeros(vocabulary + buckets, OUTPUTS)
        self.votes = nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
        self.features = nn.Parameter(torch.zeros(FEATURES, OUTPUTS))

    def forward(self, tokens: Tokens, chosen: Tensor, features: Tensor) -> Tensor:
        texts, continues = _layout(tokens)
        pairs = (tokens.ids * 1_000_003 + tokens.ids.roll(-1) * 7_919) % self.buckets
        votes = self.votes(tokens.ids) + self.votes(self.vocabulary + pairs) * continues[:, None]
        lengths = tokens.lengths[:, None].to(votes.dtype)
        logits: Tensor = (_total(votes, texts, len(lengths)) / lengths.sqrt())[chosen]
        return logits + features @ self.features


class RouterModel(nn.Module):
    def __init__(
        self, architecture: Architecture, encoder_size: int, vocabulary: int, backbone: Any = None
    ) -> None:
        super().__init__()
        width = architecture.width
        size = backbone.config.hidden_size if backbone else width
        # In a tuple, so that torch neither trains, saves nor converts it.
        self._frozen = (backbone,)
        self._gain = architecture.backbone_gain
        self.contrasts = architecture.contrast_replies

        static = architecture.encoding == "static"
        self.pooling = TokenPooling(encoder_size, width) if static else None
        buckets = architecture.pair_buckets
        self.ngrams = NgramVotes(vocabulary, buckets) if buckets else None
        self.projection = nn.Sequential(
            nn.Dropout(_DROPOUT),
            nn.Linear(self.pooling.size if self.pooling else encoder_size, width),
            nn.LayerNorm(width),
            nn.GELU(),
            nn.Linear(width, size),
        )
        self.features = nn.Linear(FEATURES, size, bias=False)
        if backbone is None:
            self.contextualiser = nn.Sequential(
                nn.Dropout(_DROPOUT),
                nn.Linear((architecture.context_chunks + 1) * size, width),
                nn.GELU(),
                nn.Linear(width, size),
            )
        self.op_head = nn.Linear(size, 1)
        self.type_head = nn.Linear(size, len(CONTENT_TYPES))

    def forward(self, batch: Batch) -> Tensor:
        """Logits of shape (voters, cases, OUTPUTS). Each voter trains on its own loss."""
        dtype = self.op_head.weight.dtype
        units = batch.units
        embedded = units.to(dtype) if isinstance(units, Tensor) else self.pooling(units)  # type: ignore[misc]
        present = batch.positions >= 0
        sequence = self.projection(embedded)[batch.positions] * present[..., None]
        features = batch.features.to(dtype)
        current = sequence[:, -1] + self.features(features)
        state = self._contextualise(torch.cat([sequence[:, :-1], current[:, None]], 1), present)

        votes = [torch.cat([self.op_head(state), self.type_head(state)], 1)]
        if self.ngrams:
            votes.append(self.ngrams(units, batch.positions[:, -1], features))
        # A turn is worth what its best passage is worth.
        return torch.stack([_largest(vote, batch.owners, batch.cases) for vote in votes])

    def _contextualise(self, sequence: Tensor, present: Tensor) -> Tensor:
        [backbone] = self._frozen
        if backbone is None:
            change: Tensor = self.contextualiser(sequence.flatten(1))
            return sequence[:, -1] + change
        state: Tensor = backbone(
            inputs_embeds=(self._gain * sequence).to(backbone.dtype),
            attention_mask=present,
            position_ids=(present.cumsum(1) - 1).clamp(min=0),
            use_cache=False,
        ).last_hidden_state
        return layer_norm(state[:, -1].to(sequence.dtype), state.shape[-1:])
