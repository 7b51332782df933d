"""The router's network: projection, contextualiser and two heads."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, layer_norm

from memrouter.messages import CONTENT_TYPES
from memrouter.models.cuda import on_device
from memrouter.routing.architecture import Architecture
from memrouter.routing.backbone import Backbone
from memrouter.routing.inputs import FEATURES, Batch, Tokens

# Column 0 is the logit of ADD; the rest are the content types.
OUTPUTS = 1 + len(CONTENT_TYPES)
_DROPOUT = 0.2


def _largest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    if count == values.shape[0]:
        return values
    index = groups.unsqueeze(1).expand_as(values)
    empty = values.new_zeros(count, values.shape[1])
    return empty.scatter_reduce_(0, index, values, "amax", include_self=False)


def _total(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, values.shape[1]).index_add_(0, groups, values)


class Layers(nn.Sequential):
    """Skips torch's hooks, which cost one turn more time than its arithmetic does."""

    def forward(self, values: Tensor) -> Tensor:
        for layer in self:
            if self.training or not isinstance(layer, nn.Dropout):
                values = layer.forward(values)
        return values


class TokenPooling(nn.Module):
    """Reads each token with its two neighbours, then pools the text by mean and maximum."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(size, width)
        self.spread = nn.Linear(width, 3 * width, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        nn.init.uniform_(self.spread.weight, -((3 * width) ** -0.5), (3 * width) ** -0.5)
        self.size = 2 * width + 1
        self._folded = False

    def _shares(self, embeddings: Tensor) -> Tensor:
        """What a token gives to the next position, its own and the previous one."""
        shares: Tensor = self.spread(self.narrow(embeddings.to(self.bias.dtype)))
        return shares

    @torch.no_grad()
    def fold(self, table: Tensor) -> Tensor:
        """Every token's shares, to be given in place of `table` once training is over."""
        folded = self.bias.new_empty(len(table), self.spread.out_features)
        for rows, embeddings in zip(folded.split(1_024), table.split(1_024), strict=True):
            rows.copy_(self._shares(embeddings))
        self._folded = True
        return folded

    def forward(self, tokens: Tokens) -> Tensor:
        if self._folded:
            shares = tokens.table.index_select(0, tokens.ids)
        else:
            distinct, rows = tokens.ids.unique(return_inverse=True)
            shares = self._shares(tokens.table[distinct])[rows]
        if self.training:
            shares = shares * dropout(shares.new_ones(len(shares), 1), 0.1)
        ahead, own, back = shares.chunk(3, 1)
        link = tokens.continues[:-1].to(own.dtype)
        mixed = own + self.bias
        mixed[1:].addcmul_(ahead[:-1], link)
        mixed[:-1].addcmul_(back[1:], link)
        mixed = gelu(mixed)
        lengths, count = tokens.lengths.to(own.dtype), tokens.lengths.shape[0]
        mean = _total(mixed, tokens.texts, count) / lengths
        return torch.cat([mean, _largest(mixed, tokens.texts, count), lengths.log() - 3], 1)


class NgramVotes(nn.Module):
    """A linear model over tokens and hashed token pairs. It errs differently from the network."""

    def __init__(self, vocabulary: int, buckets: int) -> None:
        super().__init__()
        self.vocabulary, self.buckets = vocabulary, buckets
        weights = torch.zeros(vocabulary + buckets, OUTPUTS)
        self.votes = nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
        self.features = nn.Parameter(torch.zeros(FEATURES, OUTPUTS))

    def forward(self, tokens: Tokens, chosen: Tensor, features: Tensor) -> Tensor:
        vote = self.votes.forward
        pairs = vote(tokens.pairs % self.buckets + self.vocabulary)
        votes = vote(tokens.ids).addcmul(pairs, tokens.continues.to(pairs.dtype))
        lengths = tokens.lengths.to(votes.dtype)
        logits = _total(votes, tokens.texts, lengths.shape[0]) / lengths.sqrt()
        return logits.index_select(0, chosen).addmm(features, self.features)


class RouterModel(nn.Module):
    def __init__(
        self, architecture: Architecture, encoder_size: int, vocabulary: int, backbone: Any = None
    ) -> None:
        super().__init__()
        width = architecture.width
        size = backbone.config.hidden_size if backbone else width
        # Not a torch module, so that torch neither trains, saves nor converts it.
        self._backbone = Backbone(backbone, architecture.context_chunks + 1) if backbone else None
        self._gain = architecture.backbone_gain
        self.contrasts = architecture.contrast_replies

        static = architecture.encoding == "static"
        self.pooling = TokenPooling(encoder_size, width) if static else None
        buckets = architecture.pair_buckets
        self.ngrams = NgramVotes(vocabulary, buckets) if buckets else None
        self.projection = Layers(
            nn.Dropout(_DROPOUT),
            nn.Linear(self.pooling.size if self.pooling else encoder_size, width),
            nn.LayerNorm(width),
            nn.GELU(),
            nn.Linear(width, size),
        )
        self.features = nn.Linear(FEATURES, size, bias=False)
        if backbone is None:
            self.contextualiser = Layers(
                nn.Dropout(_DROPOUT),
                nn.Linear((architecture.context_chunks + 1) * size, width),
                nn.GELU(),
                nn.Linear(width, size),
            )
        self.op_head = nn.Linear(size, 1)
        self.type_head = nn.Linear(size, len(CONTENT_TYPES))

    def forward(self, batch: Batch) -> list[Tensor]:
        """Each voter's logits, of shape (views, OUTPUTS). Each voter trains on its own loss."""
        dtype, units = self.op_head.weight.dtype, batch.units
        embedded = units.to(dtype) if isinstance(units, Tensor) else self.pooling.forward(units)  # type: ignore[union-attr]
        projected, features = self.projection.forward(embedded), batch.features.to(dtype)
        current = projected.index_select(0, batch.passages) + self.features.forward(features)
        state = self._contextualise(projected, batch, current)

        votes = [torch.cat([self.op_head.forward(state), self.type_head.forward(state)], 1)]
        if self.ngrams and isinstance(units, Tokens):
            votes.append(self.ngrams.forward(units, batch.passages, features))
        # A turn is worth what its best passage is worth.
        return [_largest(vote, batch.owners, batch.views) for vote in votes]

    def _contextualise(self, projected: Tensor, batch: Batch, current: Tensor) -> Tensor:
        if self._backbone is None:
            # Index -1 finds the row of zeros.
            padded = torch.constant_pad_nd(projected, (0, 0, 0, 1))
            context = padded[on_device(batch.context, current.device.type)].flatten(1)
            return current + self.contextualiser.forward(torch.cat([context, current], 1))
        sequences = [
            [*(unit for unit in context if unit >= 0), row]
            for row, context in enumerate(batch.context.tolist(), len(projected))
        ]
        state = self._backbone.last_states(self._gain * torch.cat([projected, current]), sequences)
        return layer_norm(state, state.shape[-1:])
