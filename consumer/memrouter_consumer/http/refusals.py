"""Every failure has one shape: a status, and a line that names the cause."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from memrouter.errors import BadRecord, MemRouterError

# Named here, since Python's own names for them differ between its versions.
_CODES = {413: "too_large", 500: "internal", 503: "unavailable"}


class Cause(BaseModel):
    code: str
    message: str


class Refusal(BaseModel):
    """Why a request failed."""

    error: Cause


def refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    cause = Cause(code=_CODES.get(status) or HTTPStatus(status).name.lower(), message=message)
    return JSONResponse(Refusal(error=cause).model_dump(), status, headers)


EXPECTED = (HTTPException, RequestValidationError, MemRouterError)


async def explain(_: object, error: Exception) -> JSONResponse:
    """The reply to one of the `EXPECTED` errors."""
    if isinstance(error, HTTPException):
        return refuse(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        wrong = error.errors()[0]
        return refuse(400, f"{str(wrong['loc'][-1])[:40]}: {wrong['msg']}")
    return refuse(400 if isinstance(error, BadRecord) else 503, str(error))
