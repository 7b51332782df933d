"""Long-term memory for chat, as a library. Names load on first use, so commands start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Answer",
    "Attachment",
    "BadRecord",
    "Decision",
    "Delete",
    "Edit",
    "Event",
    "Forget",
    "MemRouterError",
    "Memory",
    "MemorySettings",
    "Period",
    "Question",
    "Receipt",
    "Remembered",
    "SetupError",
    "Turn",
    "TurnRef",
    "Unavailable",
]

if TYPE_CHECKING:
    from memrouter.errors import BadRecord, MemRouterError, SetupError, Unavailable
    from memrouter.memory import Memory
    from memrouter.messages import (
        Answer,
        Attachment,
        Decision,
        Delete,
        Edit,
        Event,
        Forget,
        Period,
        Question,
        Receipt,
        Remembered,
        Turn,
        TurnRef,
    )
    from memrouter.settings import MemorySettings
else:

    def __getattr__(name: str) -> object:
        # Lightest first, so that only `Memory` itself brings in the model libraries.
        for home in ("errors", "messages", "settings", "memory") if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
