"""A store on a Qdrant server: a collection for each generation, and an alias for each role."""

from collections.abc import Callable

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import UnexpectedResponse

from memrouter.errors import SetupError, Unavailable
from memrouter.settings import MemorySettings
from memrouter.store.backend import Manifest
from memrouter.store.catalog import Pointer, Standby
from memrouter.store.server import ServerBackend, create_collection, translated_errors

# The first version that can take IDF from chosen points alone.
_OLDEST_SERVER = (1, 19)


def _link(alias: str, collection: str) -> models.CreateAliasOperation:
    """Moves the alias if it exists."""
    link = models.CreateAlias(collection_name=collection, alias_name=alias)
    return models.CreateAliasOperation(create_alias=link)


class ServerCatalog:
    shared = True

    def __init__(
        self, client: QdrantClient, settings: MemorySettings, create: Callable[[], Manifest] | None
    ) -> None:
        self._client, self._settings = client, settings
        # No `collection` setting holds a dot, so these names belong to no other store.
        self._alias, self._standby_alias = settings.collection, f"{settings.collection}.standby"
        self._collections: dict[str, str] = {}
        with translated_errors():
            version = client.info().version
            if tuple(map(int, version.split(".")[:2])) < _OLDEST_SERVER:
                raise SetupError(f"Qdrant {version} is too old; upgrade it to 1.19 or later")
            if self._alias not in self._aliases():
                if create is None:
                    raise SetupError(
                        f"Qdrant has no store {self._alias!r}; check it, or ingest something first"
                    )
                self._create(self._alias, f"{self._alias}-1", create())

    def _aliases(self) -> dict[str, str]:
        return {a.alias_name: a.collection_name for a in self._client.get_aliases().aliases}

    def _create(self, alias: str, name: str, manifest: Manifest) -> None:
        # Names are predictable, so that processes that start together end up in one collection.
        create_collection(self._client, name, manifest, self._settings)
        self._client.update_collection_aliases([_link(alias, name)])
        self._describe(name)

    def _describe(self, name: str) -> Standby:
        metadata = self._client.get_collection(name).config.metadata or {}
        manifest = Manifest.read(metadata)
        self._collections[manifest.generation] = name
        return Standby(manifest=manifest, **metadata.get("standby", {}))

    def pointer(self) -> Pointer:
        with translated_errors():
            aliases = self._aliases()
            if self._alias not in aliases:
                raise Unavailable(f"Qdrant no longer has the store {self._alias!r}")
            current, standby = self._describe(aliases[self._alias]).manifest, None
            try:
                if name := aliases.get(self._standby_alias):
                    standby = self._describe(name)
            except UnexpectedResponse as error:
                if error.status_code != 404:  # Dropped just now.
                    raise
        return Pointer(current, standby)

    def open(self, manifest: Manifest) -> ServerBackend:
        return ServerBackend(self._client, self._collections[manifest.generation])

    def _next_name(self) -> str:
        return f"{self._alias}.after-{self.pointer().current.generation}"

    def add_standby(self, manifest: Manifest) -> None:
        with translated_errors():
            self._create(self._standby_alias, self._next_name(), manifest)

    def update_standby(self, standby: Standby) -> None:
        with translated_errors():
            self._client.update_collection(
                self._collections[standby.manifest.generation],
                metadata={"standby": standby.model_dump(exclude={"manifest"})},
            )

    def switch(self, manifest: Manifest) -> None:
        old = self.pointer().current
        if old == manifest:
            return
        self.update_standby(Standby(manifest=old, state="previous"))
        with translated_errors():
            self._client.update_collection_aliases(
                [
                    _link(self._alias, self._collections[manifest.generation]),
                    _link(self._standby_alias, self._collections[old.generation]),
                ]
            )

    def drop_standby(self) -> None:
        with translated_errors():
            # Its alias goes with it. A rebuild that died at its start may have left none.
            self._client.delete_collection(
                self._aliases().get(self._standby_alias) or self._next_name()
            )

    def close(self) -> None:
        self._client.close()
