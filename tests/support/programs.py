"""Runs the installed command, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("memrouter")


def environment(**settings):
    kept = {k: v for k, v in os.environ.items() if not k.startswith("MEMROUTER_") or "CACHE" in k}
    return kept | {f"MEMROUTER_{key.upper()}": str(value) for key, value in settings.items()}


def run(*arguments, cwd=None, stdin=None, **settings):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        input=stdin,
        cwd=cwd,
        env=environment(**settings),
        timeout=900,
    )


def rows_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def eventually(check, seconds=120):
    """The first true value of `check`. The limit only keeps a broken test from hanging."""
    limit = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.05)
    return value
