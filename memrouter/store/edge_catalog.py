"""The embedded store's folder: a lock, a pointer, and a shard for each generation."""

import json
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from memrouter.errors import SetupError, StoreInUse, Unavailable
from memrouter.files import write_atomically
from memrouter.store.backend import Manifest
from memrouter.store.catalog import Pointer, Standby
from memrouter.store.edge import EdgeBackend, create_shard

_POINTER = "current.json"
_GENERATION = re.compile(r"[0-9a-f]{12}")


def read_pointer(folder: Path) -> Pointer | None:
    """Works while another process holds the store."""
    if not (folder / _POINTER).exists():
        return None
    try:
        fields = json.loads((folder / _POINTER).read_bytes())
        standby = fields.get("standby")
        return Pointer(Manifest.read(fields), standby and Standby.model_validate(standby))
    except (ValueError, AttributeError):
        raise SetupError(f"{folder / _POINTER} is damaged; restore the store") from None


class EdgeCatalog:
    shared = False

    def __init__(self, folder: Path, create: Callable[[], Manifest] | None) -> None:
        if create is None and not (folder / _POINTER).exists():
            raise SetupError(f"no store at {folder}; check --store, or ingest something first")
        # It holds chat text, so a new folder is for its owner alone.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._opening = folder, threading.Lock()
        self._backends: dict[str, EdgeBackend] = {}
        self._owner = FileLock(folder / "lock", thread_local=False)
        try:
            self._owner.acquire(blocking=False)
        except Timeout:
            raise StoreInUse(
                f"another process holds the embedded store {folder}; stop it, go through Kafka "
                "(--bootstrap-servers) or its HTTP API, or use a Qdrant server"
            ) from None
        try:
            if pointer := read_pointer(folder):
                self._pointer = pointer
                self._remove_strays()
            else:
                assert create
                self._point(self._create(create()), None)
            self.open(self._pointer.current)
        except BaseException:
            self._owner.release()
            raise

    def _create(self, manifest: Manifest) -> Manifest:
        create_shard(self._folder / manifest.generation, manifest.size).close()
        return manifest

    def _point(self, current: Manifest, standby: Standby | None) -> None:
        """After a shard is made and before one is removed, so that a crash leaves only strays."""
        fields = current.model_dump(mode="json", exclude_none=True)
        fields |= {"standby": standby.model_dump(mode="json")} if standby else {}
        write_atomically(self._folder / _POINTER, json.dumps(fields, indent=2))
        self._pointer = Pointer(current, standby)

    def _remove_strays(self) -> None:
        kept = {manifest.generation for manifest in self._pointer.manifests}
        for shard in self._folder.glob("*/segments"):
            if _GENERATION.fullmatch(name := shard.parent.name.partition(".")[0]) and (
                name not in kept
            ):
                shutil.rmtree(shard.parent)

    def pointer(self) -> Pointer:
        return self._pointer

    def open(self, manifest: Manifest) -> EdgeBackend:
        with self._opening:
            if manifest not in self._pointer.manifests:
                raise Unavailable(f"generation {manifest.generation} was dropped")
            if (name := manifest.generation) not in self._backends:
                self._backends[name] = EdgeBackend(self._folder / name, manifest)
            return self._backends[name]

    def add_standby(self, manifest: Manifest) -> None:
        self.update_standby(Standby(manifest=self._create(manifest)))

    def update_standby(self, standby: Standby) -> None:
        self._point(self._pointer.current, standby)

    def switch(self, manifest: Manifest) -> None:
        if manifest != self._pointer.current:
            self._point(manifest, Standby(manifest=self._pointer.current, state="previous"))

    def drop_standby(self) -> None:
        with self._opening:
            current, standby = self._pointer
            self._point(current, None)
            if standby and (backend := self._backends.pop(standby.manifest.generation, None)):
                backend.close()
            self._remove_strays()

    def close(self) -> None:
        try:
            while self._backends:
                self._backends.popitem()[1].close()
        finally:
            self._owner.release()
