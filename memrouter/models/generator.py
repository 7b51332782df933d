"""Greedy generation with a local encoder-decoder or chat model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from memrouter.errors import ReaderFailed, Unavailable
from memrouter.models.files import fetch, load_tokenizer, read_config
from memrouter.models.runtime import Runtime


class Generated(NamedTuple):
    text: str
    log_probability: float


class Generator:
    def __init__(self, name: str, runtime: Runtime) -> None:
        config = read_config(name)
        self._runtime = runtime
        self.is_chat = not config.get("is_encoder_decoder")
        self.window: int = config.get("n_positions") or config.get("max_position_embeddings", 512)
        self._tokenizer = load_tokenizer(name)
        added = self._tokenizer.get_added_tokens_decoder().values()
        self._control_tokens = [token.content for token in added if token.special]
        if self.is_chat:
            from transformers import AutoTokenizer

            self._template = AutoTokenizer.from_pretrained(fetch(name))
        if runtime.precision == "int8":
            self._model = runtime.load_int8("Generator" if self.is_chat else "Translator", name)
        else:
            model_class = "AutoModelForCausalLM" if self.is_chat else "AutoModelForSeq2SeqLM"
            # T5 overflows in float16.
            self._model = runtime.load_torch(model_class, name, half="bfloat16")

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def generate(self, prompts: Sequence[str], max_tokens: int) -> list[Generated]:
        # Chat text must not be able to spell a control token and end its own quotation.
        for token in self._control_tokens:
            prompts = [prompt.replace(token, " ") for prompt in prompts]
        if self.is_chat:
            prompts = [
                self._template.apply_chat_template(
                    [{"role": "user", "content": prompt}],
                    tokenize=False,
                    add_generation_prompt=True,
                )
                for prompt in prompts
            ]
        inputs = self._tokenizer.encode_batch(list(prompts), add_special_tokens=not self.is_chat)
        run = self._run_int8 if self._runtime.precision == "int8" else self._run_torch
        return [
            Generated(self._tokenizer.decode(ids).strip(), score)
            for ids, score in run(inputs, max_tokens)
        ]

    def _run_int8(self, inputs: Sequence[Any], max_tokens: int) -> list[tuple[list[int], float]]:
        tokens = [[self._tokenizer.id_to_token(id) for id in each.ids] for each in inputs]
        greedy = {"beam_size": 1, "return_scores": True, "length_penalty": 0}
        if self.is_chat:
            results = self._model.generate_batch(
                tokens, max_length=max_tokens, include_prompt_in_result=False, **greedy
            )
            return [(result.sequences_ids[0], result.scores[0]) for result in results]
        results = self._model.translate_batch(tokens, max_decoding_length=max_tokens, **greedy)
        return [
            ([self._tokenizer.token_to_id(token) or 0 for token in r.hypotheses[0]], r.scores[0])
            for r in results
        ]

    def _run_torch(self, inputs: Sequence[Any], max_tokens: int) -> list[tuple[list[int], float]]:
        from memrouter.models.cuda import halving

        try:
            parts = halving(lambda some: self._decode(some, max_tokens), inputs)
        except Unavailable as error:
            # One prompt may never fit, and must not hold up the questions behind it.
            raise ReaderFailed(str(error)) from None
        return [result for part in parts for result in part]

    def _decode(self, inputs: Sequence[Any], max_tokens: int) -> list[tuple[list[int], float]]:
        import torch

        longest = max(map(len, inputs))
        padded = torch.zeros(2, len(inputs), longest, dtype=torch.long)
        for row, each in enumerate(inputs):
            place = slice(longest - len(each), None) if self.is_chat else slice(len(each))
            padded[0, row, place], padded[1, row, place] = torch.tensor(each.ids), 1
        prompts, mask = padded.to(self._runtime.device)
        output = self._model.generate(
            prompts,
            attention_mask=mask,
            max_new_tokens=max_tokens,
            do_sample=False,
            output_scores=True,
            return_dict_in_generate=True,
        )
        ids = output.sequences[:, -len(output.scores) :]
        steps = torch.stack(output.scores, 1).log_softmax(-1).gather(2, ids[..., None])[..., 0]
        # What follows a row's end token is padding.
        ends = torch.isin(ids, ids.new_tensor(self._model.generation_config.eos_token_id)).long()
        scores = steps.masked_fill(ends.cumsum(1) - ends > 0, 0).sum(1)
        return list(zip(ids.tolist(), scores.tolist(), strict=True))
