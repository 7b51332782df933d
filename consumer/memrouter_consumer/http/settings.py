"""The settings of the HTTP API."""

from pydantic import BaseModel


class HttpSettings(BaseModel):
    pass
