"""Scores turns with a trained bundle. It generates nothing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from memrouter.errors import SetupError
from memrouter.messages import CONTENT_TYPES
from memrouter.models.runtime import Runtime
from memrouter.passages import PASSAGE_BYTES, split_sentences
from memrouter.progress import batched
from memrouter.routing.architecture import Architecture
from memrouter.routing.bundle import WEIGHTS, WORDS, Bundle, locate, read_bundle
from memrouter.routing.cases import Case, Verdict
from memrouter.routing.inputs import Inputs
from memrouter.routing.languages import Languages
from memrouter.routing.model import RouterModel

_PASSAGES_PER_PASS = {"cpu": 512, "cuda": 2_048}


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


def _request_of(case: Case) -> Case | None:
    """The turn that an assistant's long reply answers, as a case of its own."""
    asked = case.answers
    if case.role != "assistant" or len(case.text) <= PASSAGE_BYTES or case.continues_own_turn:
        return None
    return Case(asked.speaker, "user", asked.text, 0, [], None) if asked else None


@torch.inference_mode()
def predict(inputs: Inputs, model: RouterModel, cases: Sequence[Case]) -> list[tuple[float, int]]:
    """Each case's probability of ADD and the index of its content type."""
    results: list[tuple[float, int]] = []
    limit = _PASSAGES_PER_PASS[model.op_head.weight.device.type]
    for some in batched(cases, limit, lambda case: 1 + len(case.text) // PASSAGE_BYTES):
        requests = {
            row: r for row, c in enumerate(some) if model.contrasts and (r := _request_of(c))
        }
        logits = model(inputs.batch([*some, *requests.values()])).mean(0)
        # Long replies all look alike. After a turn worth keeping they mostly echo it, while
        # after a bare request they hold all that the exchange was about.
        logits[list(requests), 0] -= logits[len(some) :, 0].clone()
        own = logits[: len(some)]
        results += zip(own[:, 0].sigmoid().tolist(), own[:, 1:].argmax(1).tolist(), strict=True)
    return results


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
        if self.bundle.architecture.encoding == "static":
            # In float32 the batch's shape changes the last bits of a score, and now and then
            # its rounded value. The network is small enough to afford doubles.
            self._model.double()

    def judge(self, cases: Sequence[Case]) -> list[Verdict]:
        views = [_views(case) for case in cases]
        results = iter(predict(self._inputs, self._model, [v for each in views for v in each]))
        verdicts = []
        for case, each in zip(cases, views, strict=True):
            score, kind = max(islice(results, len(each)))
            understood = self._languages.understand(case.text)
            verdicts.append(Verdict(round(score, 4), CONTENT_TYPES[kind], understood))
        return verdicts


def _views(case: Case) -> list[Case]:
    """A person's long turn is also judged by sentence, since small talk can drown one fact."""
    if case.is_machine or len(case.text) <= PASSAGE_BYTES:
        return [case]
    return [case, *(replace(case, text=s) for s in dict.fromkeys(split_sentences(case.text)))]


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
