"""Finds a pretrained model's files, and keeps its int8 conversion."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import structlog
from filelock import FileLock
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path
from tokenizers import Tokenizer

from memrouter.errors import SetupError, first_line

log = structlog.get_logger()

# No pickled weights and no code.
_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_SKIPPED = ["onnx/*", "openvino/*"]


def cache_folder() -> Path:
    return Path(os.environ.get("MEMROUTER_CACHE") or user_cache_path("memrouter"))


def _cached(kind: str, key: str) -> Path:
    path = cache_folder() / kind / hashlib.sha256(key.encode()).hexdigest()[:24]
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@cache
def fetch(name: str) -> Path:
    """The folder of a model named by path or hub id.

    A finished download is remembered, so later starts need no network and a
    model that changes on the hub does not change under a store.
    """
    if Path(name).is_dir():
        return Path(name).resolve()
    receipt = _cached("downloads", name)
    if receipt.exists() and (folder := Path(receipt.read_text())).is_absolute() and folder.is_dir():
        return folder
    log.info("downloading model", model=name)
    try:
        folder = Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=_SKIPPED))
    except Exception as error:  # The hub's errors share no base class.
        raise SetupError(
            f"cannot get {name} ({first_line(error)}); name a folder or a reachable hub id"
        ) from error
    receipt.write_text(str(folder))
    return folder


def read_config(name: str, file: str = "config.json") -> dict[str, Any]:
    path = fetch(name) / file
    if not path.exists():
        raise SetupError(f"{name} has no {file}; name a model in the Hugging Face layout")
    config: dict[str, Any] = json.loads(path.read_bytes())
    return config


def load_tokenizer(name: str, max_tokens: int | None = None) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(fetch(name) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_tokens:
        tokenizer.enable_truncation(max_tokens)
    return tokenizer


def converted(name: str) -> Path:
    """The model in CTranslate2's int8 format, converted on first use."""
    source = fetch(name)
    stamps = sorted((file.name, file.stat().st_mtime) for file in source.glob("*.safetensors"))
    target = _cached("int8", f"{source}{stamps}")
    if target.exists():  # Without the lock, so that a filled cache may be read-only.
        return target
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            log.info("converting model to int8, once", model=name)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                output = Path(scratch, "model")
                # In a process of its own, so that the float weights leave memory afterwards.
                converter = [sys.executable, "-P", "-m", "ctranslate2.converters.transformers"]
                options = ["--model", source, "--output_dir", output, "--quantization", "int8"]
                result = subprocess.run([*converter, *map(str, options)], capture_output=True)
                if result.returncode:
                    reason = result.stderr.decode().strip().rpartition("\n")[2][:200]
                    raise SetupError(
                        f"cannot convert {name} to int8 ({reason}); set precision to float32"
                    )
                output.rename(target)
    return target
