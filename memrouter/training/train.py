"""Labelled files in, a router bundle out."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import numpy as stored_arrays
from safetensors.torch import save

from memrouter.errors import SetupError
from memrouter.messages import CONTENT_TYPES
from memrouter.models.runtime import Runtime
from memrouter.progress import Track, in_batches, quietly
from memrouter.routing.bundle import CARD, CONFIG, WEIGHTS, WORDS, Bundle, Measured
from memrouter.routing.cases import Verdict
from memrouter.routing.inputs import CachedEncoder, Inputs
from memrouter.routing.languages import common_words
from memrouter.routing.router import Router, build, predict, threads_for
from memrouter.training.card import model_card
from memrouter.training.fitting import fit
from memrouter.training.labels import Example, label_files, read_examples
from memrouter.training.recipe import Recipe
from memrouter.training.split import conversations, split, transcript


def train(
    paths: Sequence[Path],
    recipe: Recipe,
    out: Path,
    runtime: Runtime,
    embedding_cache: Path | None = None,
    track: Track = quietly,
) -> Bundle:
    if out.exists() and not (out / CONFIG).exists() and any(out.iterdir()):
        raise SetupError(f"{out} holds something other than a router; name a new folder")
    files = label_files(paths)
    data = split(read_examples(files, recipe.architecture.window_size), recipe.languages)
    out.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(recipe.seed)
    inputs, model = build(recipe.architecture, runtime)
    _embed_once(inputs, [*data.train, *data.validation], recipe, embedding_cache, track)
    with threads_for(model):
        fit(inputs, model, data, recipe, track)

    scores = [score for score, _ in predict(inputs, model, [e.case for e in data.validation])]
    weights = save(model.state_dict())
    bundle = Bundle(
        version=f"{recipe.name}-{hashlib.sha256(weights).hexdigest()[:8]}",
        architecture=recipe.architecture,
        threshold=calibrate(scores, data.validation, recipe),
        languages=recipe.languages,
        training_data={file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files},
        held_out_conversations=sorted({example.conversation[1] for example in data.test}),
    )
    words = common_words(map(transcript, conversations(data.train)))
    (out / WEIGHTS).write_bytes(weights)
    (out / WORDS).write_text("\n".join(words) + "\n", encoding="utf-8")
    (out / CONFIG).write_text(bundle.model_dump_json(indent=2), encoding="utf-8")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    del inputs, model

    # Measured on the bundle as it is served, the rule for unknown languages included.
    verdicts = Router(str(out.resolve()), runtime).judge([example.case for example in data.test])
    bundle.held_out = {
        name: measure(pairs, bundle.threshold)
        for name, pairs in _groups(list(zip(data.test, verdicts, strict=True))).items()
        if any(example.label.op == "ADD" for example, _ in pairs)
    }
    (out / CONFIG).write_text(bundle.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (out / CARD).write_text(model_card(bundle, recipe, len(data.train), parameters), "utf-8")
    return bundle


def _embed_once(
    inputs: Inputs, examples: Sequence[Example], recipe: Recipe, folder: Path | None, track: Track
) -> None:
    """Fills the sentence encoder's cache for all epochs; `folder` keeps it for later runs."""
    encoder = inputs.encoder
    if not isinstance(encoder, CachedEncoder):
        return
    encoder.capacity = math.inf
    name = hashlib.sha256((recipe.architecture.encoder + recipe.architecture.prefix).encode())
    path = folder and folder / f"{name.hexdigest()[:16]}.safetensors"
    if path and path.exists():
        saved = stored_arrays.load_file(path)
        encoder.cache.update(zip(map(bytes, saved["keys"]), saved["vectors"], strict=True))
    for batch in track(in_batches(examples, 512), "Embedding"):
        inputs.batch([inputs.view(example.case) for example in batch])
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        keys = np.stack([np.frombuffer(key, np.uint8) for key in encoder.cache])
        stored_arrays.save_file(
            {"keys": keys, "vectors": np.stack([*encoder.cache.values()])}, path
        )


def calibrate(scores: Sequence[float], examples: Sequence[Example], recipe: Recipe) -> float:
    if recipe.keep_evidence:
        evidence = [s for s, e in zip(scores, examples, strict=True) if e.label.op == "ADD"]
        return round(float(np.quantile(evidence, 1 - recipe.keep_evidence, method="lower")), 4)
    assert recipe.store_share
    return round(float(np.quantile(scores, 1 - recipe.store_share, method="higher")), 4)


Judged = list[tuple[Example, Verdict]]


def _groups(judged: Judged) -> dict[str, Judged]:
    crowded = {
        conversation[0].conversation
        for conversation in conversations([example for example, _ in judged])
        if len({example.case.speaker for example in conversation}) > 2
    }
    return {
        "all": judged,
        "three or more speakers": [pair for pair in judged if pair[0].conversation in crowded],
    }


def measure(judged: Judged, threshold: float) -> Measured:
    kept = np.array([v.admits(threshold) for _, v in judged])
    adds = np.array([example.label.op == "ADD" for example, _ in judged])
    actual = np.array([example.label.content_type or "" for example, _ in judged])[adds]
    guessed = np.array([verdict.content_type for _, verdict in judged])[adds]
    f1 = [
        2 * np.sum((guessed == t) & (actual == t)) / (np.sum(guessed == t) + np.sum(actual == t))
        for t in CONTENT_TYPES
        if t in actual
    ]
    return Measured(
        turns=len(judged),
        stored=round(kept.mean(), 3),
        evidence_kept=round(kept[adds].mean(), 3),
        content_type_macro_f1=round(np.mean(f1), 3),
    )
