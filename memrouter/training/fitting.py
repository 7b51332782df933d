"""The optimisation loop."""

import copy
import math
import random
from collections.abc import Sequence

import structlog
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from memrouter.errors import SetupError
from memrouter.messages import CONTENT_TYPES
from memrouter.progress import Track, in_batches
from memrouter.routing.inputs import Inputs
from memrouter.routing.model import RouterModel
from memrouter.training.labels import Example
from memrouter.training.recipe import Recipe
from memrouter.training.split import Split

log = structlog.get_logger()

# Labels at the margin are a matter of taste, and what matters is the ranking of unlikely turns.
_SMOOTHING = 0.015
_TYPE_WEIGHT = 0.5
_NGRAM_RATE = 0.02


def _loss(
    inputs: Inputs, model: RouterModel, batch: Sequence[Example], add_weight: float
) -> Tensor:
    votes = model(inputs.batch([inputs.view(example.case) for example in batch]))
    adds = votes[0].new_tensor([example.label.op == "ADD" for example in batch])
    kinds = [CONTENT_TYPES.index(e.label.content_type or "fact") for e in batch]
    types = torch.tensor(kinds, device=adds.device)
    losses = [
        binary_cross_entropy_with_logits(
            logits[:, 0], adds * (1 - 2 * _SMOOTHING) + _SMOOTHING, 1 + adds * (add_weight - 1)
        )
        + _TYPE_WEIGHT
        * (cross_entropy(logits[:, 1:], types, reduction="none") * adds).sum()
        / adds.sum().clamp(min=1)
        for logits in votes
    ]
    return torch.stack(losses).sum()


def fit(inputs: Inputs, model: RouterModel, data: Split, recipe: Recipe, track: Track) -> None:
    """Leaves the model at the epoch with the lowest validation loss."""
    examples, order = list(data.train), random.Random(recipe.seed)
    adds = sum(example.label.op == "ADD" for example in examples)
    add_weight = (len(examples) - adds) / adds

    dense = [p for name, p in model.named_parameters() if not name.startswith("ngrams.")]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(dense, weight_decay=0.05)]
    if model.ngrams:
        optimisers.append(torch.optim.SparseAdam(model.ngrams.votes.parameters(), _NGRAM_RATE))
        optimisers.append(torch.optim.Adam([model.ngrams.features], _NGRAM_RATE))
    steps = recipe.epochs * math.ceil(len(examples) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimisers[0], recipe.learning_rate, steps + 1)

    best_loss, best_epoch, best_weights = math.inf, 0, None
    for epoch in range(1, recipe.epochs + 1):
        order.shuffle(examples)
        model.train()
        for batch in track(in_batches(examples, recipe.batch_size), f"Epoch {epoch}"):
            model.zero_grad()
            _loss(inputs, model, batch, add_weight).backward()
            torch.nn.utils.clip_grad_norm_(dense, 1.0)
            for optimiser in optimisers:
                optimiser.step()
            schedule.step()

        model.eval()
        with torch.no_grad():
            loss = sum(
                float(_loss(inputs, model, batch, add_weight)) * len(batch)
                for batch in in_batches(data.validation, recipe.batch_size)
            ) / len(data.validation)
        log.info("epoch done", epoch=epoch, validation_loss=round(loss, 4))
        if loss < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= recipe.patience:
            break
    if best_weights is None:
        raise SetupError("training diverged; lower learning_rate in the recipe")
    model.load_state_dict(best_weights)
