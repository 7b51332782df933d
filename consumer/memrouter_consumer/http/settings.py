"""The settings of the HTTP API."""

import re
from typing import Annotated

from pydantic import BaseModel, Field, SecretStr, field_validator

# In a key's list of tenants, this stands for all of them.
EVERY_TENANT = "*"
# What a bearer token may hold, and enough of it not to be guessed.
_KEY = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


class HttpSettings(BaseModel):
    http_host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65_535)] = 8080
    http_hosts: list[str] = []
    api_keys: dict[SecretStr, list[str]] = {}

    @field_validator("api_keys", mode="before")
    @classmethod
    def _bound_keys(cls, table: object) -> object:
        """Checked here, since pydantic would name a wrong entry by its key, which is the secret."""
        for key, tenants in table.items() if isinstance(table, dict) else []:
            secret = key.get_secret_value() if isinstance(key, SecretStr) else key
            if not (isinstance(secret, str) and _KEY.fullmatch(secret)):
                raise ValueError("a key needs 16 or more of A-Z, a-z, 0-9 and ._~+/=-")
            named = isinstance(tenants, list) and all(t and isinstance(t, str) for t in tenants)
            if not (named and tenants):
                raise ValueError('each key needs a list of tenants, as in {"KEY": ["acme"]}')
        return table
