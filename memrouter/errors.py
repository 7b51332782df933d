"""Three kinds of failure, each with its own response."""

import traceback
from pathlib import Path

from pydantic import ValidationError


class MemRouterError(Exception):
    """The message is one line that names the cause. It never holds chat text."""


class SetupError(MemRouterError):
    """Bad settings, files or models: exit, naming the fix."""


class StoreInUse(SetupError):
    """Another process holds the embedded store."""


class BadRecord(MemRouterError):
    """One unusable record: refuse it and carry on."""


class Unavailable(MemRouterError):
    """A dependency is down: retry, and commit nothing meanwhile."""


class ReaderFailed(MemRouterError):
    """The reader, or the teacher, gave no usable reply to one request."""


def describe(error: ValidationError) -> str:
    """Name each wrong field without quoting its value, which may be chat text or a secret."""
    problems = []
    for detail in error.errors(include_input=False)[:5]:
        field = ".".join(str(part)[:40] for part in detail["loc"])
        message = detail["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def locate_crash(error: BaseException) -> str:
    """An unexpected error's type and place. Its message is left out: it may quote chat text."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
