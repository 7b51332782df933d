"""Randomly initialised models of the real shapes, and chat to feed them, with no download.

A model's speed does not depend on its weights, nor does whether two devices agree on it.
"""

import json
import random
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, processors

from memrouter.messages import Turn
from memrouter.models.runtime import Runtime
from memrouter.routing.bundle import CONFIG, SHIPPED, WEIGHTS, WORDS, Bundle
from memrouter.routing.router import build
from memrouter.training.recipe import read_recipe
from memrouter.wire import Wire

CORPUS = Path(__file__).parents[1] / "training" / "corpus"
# Cuts the corpus into as many tokens as BERT's own vocabulary does, 22 a turn.
VOCABULARY = 8_000


def _layers(count: int, width: int, inner: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": width, "intermediate_size": inner}
    return sizes | {"num_hidden_layers": count, "num_attention_heads": heads}


# The language models get the small vocabulary too, so that all they generate can be decoded.
REAL = {
    "e5-small": _layers(12, 384, 1_536, 12),
    "bge-large": _layers(24, 1_024, 4_096, 16),
    "minilm": _layers(6, 384, 1_536, 12),
    "qwen": _layers(28, 3_584, 18_944, 28) | {"num_key_value_heads": 4},
    "flan-t5": {"num_layers": 12, "d_model": 768, "d_ff": 2_048, "num_heads": 12},
}
TINY = {
    **dict.fromkeys(["e5-small", "bge-large", "minilm"], _layers(2, 32, 64, 4)),
    "qwen": _layers(2, 32, 64, 4) | {"num_key_value_heads": 2, "initializer_range": 0.2},
    "flan-t5": {"num_layers": 2, "d_model": 32, "d_ff": 64, "num_heads": 2},
}


@cache
def _corpus() -> list[dict[str, Any]]:
    files = sorted(CORPUS.glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def chat(conversations: int, name: str = "chat") -> Iterator[Turn]:
    """Endless conversations that take turns. Each text is new, so that no cache has seen it."""
    choose, wire = random.Random(name).choice, Wire()
    for number in count():
        row = choose(_corpus())
        fields = {"speaker": row["speaker"], "role": row.get("role"), "turn_id": number}
        fields["conversation_id"] = f"{name}-{number % conversations}"
        fields["timestamp"] = 1_700_000_000 + number
        yield wire.validate(Turn, fields | {"text": f"{row['text']} {choose(range(1_000))}"})


@cache
def _tokenizer() -> Tokenizer:
    trained = BertWordPieceTokenizer()
    texts = (row["text"] for row in _corpus())
    trained.train_from_iterator(texts, VOCABULARY, min_frequency=1, show_progress=False)
    tokenizer = Tokenizer.from_str(trained.to_str())
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[SEP]", "[CLS]")]
    tokenizer.post_processor = processors.BertProcessing(*ends)
    return tokenizer


class RandomModels:
    """Writes each model under `folder` on first use, in the layout that the product loads."""

    def __init__(self, folder: Path, shapes: dict[str, Any], device: str) -> None:
        self.folder, self._shapes, self._device = folder, shapes, device

    def _once(self, name: str, write: Callable[[Path], None]) -> str:
        target = self.folder / name
        if not target.exists():
            (draft := target.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            write(draft)
            draft.rename(target)
        return str(target)

    def _model(self, name: str, model_class: Any, config_class: Any, **fields: Any) -> str:
        def write(folder: Path) -> None:
            config = config_class(**self._shapes[name], **fields)
            transformers.logging.disable_progress_bar()
            with torch.device(self._device):
                model_class.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
            transformers.PreTrainedTokenizerFast(
                tokenizer_object=_tokenizer(), chat_template="{{ messages[0].content }}"
            ).save_pretrained(folder)
            (folder / "1_Pooling").mkdir(exist_ok=True)
            pooling = {"pooling_mode_cls_token": name == "bge-large"}
            (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))

        return self._once(name, write)

    def encoder(self, profile: str) -> str:
        name = "bge-large" if profile == "paper" else "e5-small"
        return self._model(name, transformers.AutoModel, transformers.BertConfig)

    def reranker(self) -> str:
        model_class = transformers.AutoModelForSequenceClassification
        return self._model("minilm", model_class, transformers.BertConfig, num_labels=1)

    def reader(self, profile: str) -> str:
        tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "eos_token_id": 3}
        if profile == "paper":
            model_class = transformers.AutoModelForCausalLM
            return self._model("qwen", model_class, transformers.Qwen2Config, **tokens)
        fields = tokens | {"decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"}
        model_class = transformers.AutoModelForSeq2SeqLM
        return self._model("flan-t5", model_class, transformers.T5Config, **fields)

    def router(self, profile: str) -> str:
        """An untrained bundle of the profile's recipe."""

        def write(folder: Path) -> None:
            recipe = read_recipe(profile)
            backbone = recipe.architecture.backbone and self.reader(profile)
            frozen = {"encoder": self.encoder(profile), "backbone": backbone}
            architecture = recipe.architecture.model_copy(update=frozen)
            _, model = build(architecture, Runtime.choose(self._device))
            if model.ngrams:
                torch.nn.init.normal_(model.ngrams.votes.weight)
            save_file(model.state_dict(), folder / WEIGHTS)
            bundle = Bundle(
                version="random", architecture=architecture, threshold=0.5, languages=["en"]
            )
            (folder / CONFIG).write_text(bundle.model_dump_json())
            shutil.copy(SHIPPED / "default" / WORDS, folder)

        return self._once(f"{profile}-router", write)
