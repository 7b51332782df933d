"""The fault run: `make faults`."""

import json
from typing import Annotated

import typer

from benchmarks.faults.run import fault_run
from memrouter_consumer.logs import configure_logs


def main(
    turns: int = 100_000,
    conversations: int = 1_000,
    faults: int = 50,
    seed: int = 1,
    qdrant: Annotated[
        str | None,
        typer.Option(envvar="MEMROUTER_TEST_QDRANT_URL", help="Without it, one embedded worker."),
    ] = None,
) -> None:
    """Compare workers under faults with an undisturbed run. Exits 1 on any difference."""
    configure_logs("error")
    outcome = fault_run(turns, conversations, faults, seed, qdrant)
    print(json.dumps(vars(outcome), indent=2))
    raise typer.Exit(int(any(outcome.violations.values())))


typer.run(main)
