"""What `GET /v1/status` says."""

import asyncio
import time
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from memrouter.errors import MemRouterError
from memrouter.memory import Memory
from memrouter.store.inspection import counts
from memrouter_consumer.settings import Settings
from memrouter_consumer.status import lags, versions

# Reading the lag opens connections, so all who ask within this time share one reading.
_FRESH_SECONDS = 2


class Status(BaseModel):
    """Versions, lag, and the counts of one tenant or of the whole store."""

    model_config = ConfigDict(extra="allow")

    version: str
    generation: str
    profile: str
    tenant: Annotated[str | None, Field(description="Whose counts these are; null for all.")]
    conversations: int
    turns: int
    memories: int
    share_stored: float
    lag: Annotated[
        dict[str, int] | None,
        Field(description="Uncommitted records of all tenants; null if Kafka cannot be reached."),
    ]


class Overview:
    def __init__(self, settings: Settings, memory: Memory) -> None:
        self._settings, self._memory = settings, memory
        self._lag: asyncio.Task[dict[str, int] | None] | None = None
        self._read_at = 0.0

    async def status(self, tenant: str | None) -> Status:
        if not self._lag or (
            self._lag.done() and time.monotonic() - self._read_at > _FRESH_SECONDS
        ):
            self._lag = asyncio.create_task(asyncio.to_thread(self._read_lag))
        return await asyncio.to_thread(self._status, tenant, await asyncio.shield(self._lag))

    def _status(self, tenant: str | None, lag: dict[str, int] | None) -> Status:
        store = self._memory.store
        known = versions(self._settings, store.manifest) | counts(store, tenant)
        return Status(**known, tenant=tenant, lag=lag)

    def _read_lag(self) -> dict[str, int] | None:
        try:
            return lags(self._settings, self._memory.store.manifest)
        except MemRouterError:
            return None
        finally:
            self._read_at = time.monotonic()
