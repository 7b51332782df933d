"""Who is calling, and which tenants are theirs."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from memrouter.errors import BadRecord
from memrouter.messages import JsonObject
from memrouter_consumer.http.settings import EVERY_TENANT
from memrouter_consumer.settings import Settings

_BEARER = HTTPBearer(
    scheme_name="key", description="One of `api_keys`, if any are set.", auto_error=False
)


@dataclass(frozen=True)
class Caller:
    # None stands for all of them.
    tenants: frozenset[str] | None
    require_tenant: bool

    def tenant(self, named: str | None) -> str:
        """The tenant that a request may act for. A key with only one need not name it."""
        if named is None:
            if self.tenants and len(self.tenants) == 1:
                return min(self.tenants)
            if self.tenants or self.require_tenant:
                why = "this key has several" if self.tenants else "require_tenant is on"
                raise BadRecord(f"tenant: Field required, since {why}")
            return "default"
        if self.tenants is not None and named not in self.tenants:
            raise HTTPException(403, "this key is not for that tenant")
        return named

    def completed(self, fields: JsonObject) -> JsonObject:
        """With the tenant filled in. One that is named must be checked once it has been read."""
        return fields if "tenant" in fields else fields | {"tenant": self.tenant(None)}


class Keys:
    """A dependency that gives the request's `Caller`."""

    def __init__(self, settings: Settings) -> None:
        def caller(tenants: list[str]) -> Caller:
            own = None if EVERY_TENANT in tenants else frozenset(tenants)
            return Caller(own, settings.require_tenant)

        self._anyone = caller([EVERY_TENANT])
        # By digest, so that the time of a lookup says nothing about a key.
        self._callers = {
            _digest(key.get_secret_value()): caller(tenants)
            for key, tenants in settings.api_keys.items()
        }

    async def __call__(
        self, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Caller:
        if not self._callers:
            return self._anyone
        if given and (caller := self._callers.get(_digest(given.credentials))):
            return caller
        why = "this key is unknown" if given else "send an API key, as Authorization: Bearer KEY"
        raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
