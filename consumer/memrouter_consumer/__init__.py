"""The Kafka service and its clients. Names load on first use, so commands start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Client", "NoReceipt", "Settings"]

if TYPE_CHECKING:
    from memrouter_consumer.client import AsyncClient, Client, NoReceipt
    from memrouter_consumer.settings import Settings
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"no {name!r} in module {__name__!r}")
        home = "settings" if name == "Settings" else "client"
        return getattr(import_module(f"{__name__}.{home}"), name)
