"""Logs on standard error: readable on a terminal, JSON otherwise. They never hold chat text."""

import logging
import sys
from typing import Any

import structlog


def configure_logs(level: str = "info") -> None:
    renderer: Any = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        # Looked up for each line, since a progress bar redirects the stream while it runs.
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
