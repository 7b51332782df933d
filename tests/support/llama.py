"""llama.cpp's server on loopback, with a small real model."""

import subprocess
from contextlib import contextmanager
from urllib.error import URLError
from urllib.request import urlopen

import gguf
from safetensors.torch import load_file

from infra.kafka.broker import free_port
from memrouter.models.files import cache_folder, fetch, load_tokenizer, read_config
from tests.support.programs import eventually

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _write_gguf(path):
    config = read_config(MODEL)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = load_tokenizer(MODEL)
    numbers, control = range(config["vocab_size"]), tokenizer.get_added_tokens_decoder()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokenizer.id_to_token(number) for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in numbers]
    )
    gguf.SpecialVocab(fetch(MODEL), load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(fetch(MODEL) / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp pairs the rotary dimensions differently.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).flatten(0, 2)
        array = (tensor.half() if tensor.ndim == 2 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, (".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _healthy(url):
    try:
        return urlopen(f"{url}/health").status == 200
    except (URLError, ConnectionError):
        return False


@contextmanager
def llama_server():
    path = cache_folder() / "SmolLM2-135M-Instruct.gguf"
    if not path.exists():
        _write_gguf(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "8192", "--parallel", "2"]
    with subprocess.Popen(
        ["llama-server", "--model", path, *options], stderr=subprocess.DEVNULL
    ) as server:
        try:
            eventually(lambda: server.poll() is not None or _healthy(f"http://127.0.0.1:{port}"))
            assert server.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
