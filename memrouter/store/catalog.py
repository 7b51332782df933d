"""A store holds the generation in use and, during and after a rebuild, one more."""

import time
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel

from memrouter.store.backend import Backend, Manifest


class Standby(BaseModel):
    """The generation that is not in use: the next one, or the last one, kept for an undo."""

    manifest: Manifest
    state: Literal["building", "held", "previous"] = "building"
    # Unix time. A lease, so that a rebuild that dies cannot keep ingest paused.
    paused_until: float = 0


class Pointer(NamedTuple):
    current: Manifest
    standby: Standby | None

    @property
    def manifests(self) -> list[Manifest]:
        return [self.current, self.standby.manifest] if self.standby else [self.current]

    @property
    def paused(self) -> bool:
        return self.standby is not None and self.standby.paused_until > time.time()


class Catalog(Protocol):
    # Whether other processes may use the store at the same time.
    shared: bool

    def pointer(self) -> Pointer: ...

    def open(self, manifest: Manifest) -> Backend:
        """Bound to that generation, so that a switch cannot split a batch."""

    def add_standby(self, manifest: Manifest) -> None:
        """If another process is doing the same, the pointer says whose manifest holds."""

    def update_standby(self, standby: Standby) -> None: ...

    def switch(self, manifest: Manifest) -> None:
        """Atomically puts this generation in use, unless it is. The other becomes `previous`."""

    def drop_standby(self) -> None: ...

    def close(self) -> None: ...
