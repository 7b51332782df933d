"""Chooses the reader that the settings call for."""

from functools import cache

from memrouter.answering.chat_reader import ChatReader
from memrouter.answering.extractive_reader import ExtractiveReader
from memrouter.answering.reading import Reader
from memrouter.errors import ReaderFailed
from memrouter.models.files import converted, fetch
from memrouter.models.generator import Generator
from memrouter.models.runtime import Runtime
from memrouter.profiles import PROFILES
from memrouter.settings import MemorySettings

_generator = cache(Generator)
# Room for the instructions, the question and the reply.
_RESERVED_TOKENS = 1_000


def fetch_reader(settings: MemorySettings, profile: str, runtime: Runtime) -> None:
    """Gets a local reader's files ready without loading it."""
    name = settings.reader or PROFILES[profile].reader
    if name and not settings.reader_url:
        (converted if runtime.precision == "int8" else fetch)(name)


def load_reader(settings: MemorySettings, profile: str, runtime: Runtime) -> Reader:
    name = settings.reader or PROFILES[profile].reader
    if name is None:
        raise ReaderFailed(f"the {profile} profile has no reader; set --reader-url and --reader")
    if settings.reader_url:
        from memrouter.models.endpoint import Endpoint

        endpoint = Endpoint.of_reader(settings, name)
        # Its tokenizer is unknown; three bytes a token errs on the safe side for most.
        return ChatReader(endpoint.complete, lambda t: len(t.encode()) // 3, settings.reader_tokens)

    model = _generator(name, runtime)
    if not model.is_chat:
        return ExtractiveReader(model)
    return ChatReader(
        lambda instructions, prompt, _: model.generate([f"{instructions}\n\n{prompt}"], 96)[0].text,
        model.count_tokens,
        min(settings.reader_tokens, model.window - _RESERVED_TOKENS),
    )
