"""The settings that read a platform's own topics."""

from pydantic import BaseModel


class SourceSettings(BaseModel):
    pass
