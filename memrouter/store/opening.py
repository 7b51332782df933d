"""Opens the store that the settings name."""

from collections.abc import Callable

from memrouter.errors import SetupError
from memrouter.settings import MemorySettings
from memrouter.store.backend import Manifest
from memrouter.store.edge_catalog import EdgeCatalog
from memrouter.store.store import Store


def open_store(settings: MemorySettings, create: Callable[[], Manifest] | None = None) -> Store:
    """`create` describes the store to make if there is none; without it, that is an error."""
    if settings.folder:
        return Store(EdgeCatalog(settings.folder, create))
    if not settings.store.startswith(("http://", "https://")):
        raise SetupError("store must be a folder, or an http:// or https:// address of Qdrant")

    # Imported here, since it takes a second.
    from qdrant_client import QdrantClient

    from memrouter.store.server_catalog import ServerCatalog

    key = settings.qdrant_api_key
    client = QdrantClient(
        settings.store,
        api_key=key.get_secret_value() if key else None,
        timeout=30,
        # We send only vectors. This skips a search for text to embed, half of a write's time.
        cloud_inference=True,
        check_compatibility=False,  # The catalog checks for the version that it needs.
    )
    return Store(ServerCatalog(client, settings, create))
