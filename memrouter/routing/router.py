"""Scores turns with a trained bundle. It generates nothing."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file

from memrouter.errors import SetupError
from memrouter.messages import CONTENT_TYPES
from memrouter.models.cuda import halving
from memrouter.models.runtime import Runtime
from memrouter.passages import PASSAGE_BYTES, split_passages, split_sentences
from memrouter.progress import batched
from memrouter.routing.architecture import Architecture
from memrouter.routing.bundle import WEIGHTS, WORDS, Bundle, locate, read_bundle
from memrouter.routing.cases import Case, Verdict
from memrouter.routing.inputs import Inputs, StaticEncoder, View
from memrouter.routing.languages import Languages
from memrouter.routing.model import RouterModel

_PASSAGES_PER_PASS = {"cpu": 256, "cuda": 512}


def build(architecture: Architecture, runtime: Runtime) -> tuple[Inputs, RouterModel]:
    """An untrained router around its frozen models."""
    if runtime.precision == "int8":
        # Quantisation would let the rest of a batch sway a decision.
        runtime = replace(runtime, precision="float32")
    inputs = Inputs(architecture, runtime)
    backbone = architecture.backbone and runtime.load_torch(
        "AutoModel", architecture.backbone, half="bfloat16"
    )
    model = RouterModel(architecture, inputs.encoder.size, inputs.encoder.vocabulary, backbone)
    return inputs, model.to(runtime.device)


@contextmanager
def threads_for(model: RouterModel) -> Iterator[None]:
    """One thread for a static router, which is too small to gain from more.

    On a busy machine they mostly wait for each other, and they would sum in varying order.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if model.pooling else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _request_of(case: Case) -> Case | None:
    """The turn that an assistant's long reply answers, as a case of its own."""
    asked = case.answers
    if case.role != "assistant" or len(case.text) <= PASSAGE_BYTES or case.continues_own_turn:
        return None
    return Case(asked.speaker, "user", asked.text, 0, [], None) if asked else None


@torch.inference_mode()
def _logits(inputs: Inputs, model: RouterModel, views: Iterable[View]) -> NDArray[np.float64]:
    """The voters' mean, with a row for each view."""

    def start(some: Sequence[View]) -> torch.Tensor:
        first, *others = model.forward(inputs.batch(some))
        return sum(others, first) / (1 + len(others))

    # Nothing is read back until the end, so a GPU works while the next pass is prepared.
    passes = batched(views, _PASSAGES_PER_PASS[inputs.device], lambda view: len(view.passages))
    started = [part for some in passes for part in halving(start, some)]
    return np.concatenate([part.cpu().numpy() for part in started], dtype=np.float64)


def predict(inputs: Inputs, model: RouterModel, cases: Sequence[Case]) -> list[tuple[float, int]]:
    """Each case's probability of ADD and the index of its content type."""
    if not cases:
        return []
    spans, replies = [], []

    def views() -> Iterator[View]:
        start = 0
        for case in cases:
            own = [whole := inputs.view(case)]
            if len(case.text) > PASSAGE_BYTES and not case.is_machine:
                # Small talk can drown the one fact in a person's long turn.
                sentences = dict.fromkeys(split_sentences(case.text))
                own += [whole._replace(passages=split_passages(each)) for each in sentences]
            spans.append(slice(start, start + len(own)))
            if model.contrasts and (request := _request_of(case)):
                replies.append(start)
                own.append(inputs.view(request))
            start += len(own)
            yield from own

    with threads_for(model):
        logits = _logits(inputs, model, views())
    for row in replies:
        # Long replies all look alike. After a turn worth keeping they mostly echo it, while
        # after a bare request they hold all that the exchange was about.
        logits[row, 0] -= logits[row + 1, 0]
    scores = np.exp(-np.logaddexp(0, -logits[:, 0]))
    results = list(zip(scores.tolist(), logits[:, 1:].argmax(1).tolist(), strict=True))
    return [max(results[span]) for span in spans]


class Router:
    def __init__(self, name: str, runtime: Runtime) -> None:
        folder = locate(name)
        self.bundle: Bundle = read_bundle(folder)
        self.version, self.threshold = self.bundle.version, self.bundle.threshold
        self.window_size = self.bundle.architecture.window_size
        words = (folder / WORDS).read_text(encoding="utf-8").split()
        self._languages = Languages(self.bundle.languages, frozenset(words))
        self._inputs, self._model = build(self.bundle.architecture, runtime)
        _load_weights(self._model, folder / WEIGHTS)
        self._model.eval()
        encoder, pooling = self._inputs.encoder, self._model.pooling
        if pooling and isinstance(encoder, StaticEncoder):
            # In float32 the batch's shape changes the last bits of a score, and now and then
            # its rounded value. The network is small enough to afford doubles.
            self._model.double()
            with threads_for(self._model):
                encoder.table = pooling.fold(encoder.table)

    def judge(self, cases: Sequence[Case]) -> list[Verdict]:
        results = predict(self._inputs, self._model, cases)
        understand = self._languages.understand
        return [
            Verdict(round(score, 4), CONTENT_TYPES[kind], understand(case.text))
            for case, (score, kind) in zip(cases, results, strict=True)
        ]


def _load_weights(model: RouterModel, path: Path) -> None:
    try:
        weights = load_file(path)
    except SafetensorError as error:
        raise SetupError(f"{path} is damaged ({error}); copy or train it again") from None
    wanted = model.state_dict()
    for name in sorted(wanted.keys() | weights.keys()):
        if name not in wanted or name not in weights or wanted[name].shape != weights[name].shape:
            raise SetupError(f"{path}: {name} does not fit the architecture; train it again")
        if not weights[name].isfinite().all():
            raise SetupError(f"{path}: {name} is not finite; train it again")
    model.load_state_dict(weights)
