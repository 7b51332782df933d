"""Any OpenAI-compatible chat endpoint, for the reader and for the teacher."""

from typing import Any

import openai
from pydantic import SecretStr

from memrouter.errors import ReaderFailed
from memrouter.settings import MemorySettings


class Endpoint:
    def __init__(
        self, url: str, model: str, key: SecretStr | None, timeout: float, retries: int
    ) -> None:
        self._model = model
        # Always given, so that OPENAI_API_KEY is never sent to some other service.
        secret = key.get_secret_value() if key else "none"
        self._client = openai.OpenAI(
            base_url=url, api_key=secret, timeout=timeout, max_retries=retries
        )

    @classmethod
    def of_reader(cls, settings: MemorySettings, model: str) -> "Endpoint":
        assert settings.reader_url
        key, timeout = settings.reader_api_key, settings.reader_timeout
        return cls(settings.reader_url, model, key, timeout, settings.reader_retries)

    def complete(self, instructions: str, prompt: str, schema: dict[str, Any]) -> str:
        """A reply in the shape of `schema`, if the server honours it. Callers validate."""
        try:
            reply = self._client.chat.completions.create(
                model=self._model,
                messages=[
                    {"role": "system", "content": instructions},
                    {"role": "user", "content": prompt},
                ],
                temperature=0,
                max_completion_tokens=512,
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "reply", "schema": schema, "strict": True},
                },
            )
        except openai.APIStatusError as error:
            # The body is left out: servers quote the prompt in it.
            raise ReaderFailed(
                f"the endpoint answered {error.status_code}; check its address, model name and "
                "key, that it takes JSON schemas, and that the prompt fits its window"
            ) from None
        except openai.APIError as error:
            raise ReaderFailed(f"no reply from the endpoint: {type(error).__name__}") from None
        if not getattr(reply, "choices", None):
            raise ReaderFailed("the endpoint's reply is not a chat completion; check its address")
        return reply.choices[0].message.content or ""
