"""The `memrouter` command. Commands import what they need when they run, so it starts quickly."""

import os
import sys

import typer

from memrouter.errors import MemRouterError
from memrouter_consumer.cli import (
    asking,
    demo,
    dry_run,
    forgetting,
    inspecting,
    operating,
    rebuilding,
    routers,
    serving,
    writing,
)
from memrouter_consumer.cli.terminal import complain
from memrouter_consumer.logs import configure_logs

app = typer.Typer(
    help="Long-term memory for chat, as a Kafka service.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks print local variables, and so chat text.
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    serving.serve,
    writing.publish,
    writing.ingest,
    dry_run.dry_run,
    asking.ask,
    inspecting.export,
    inspecting.status,
    forgetting.forget,
    rebuilding.rebuild,
    operating.dead_letters,
    operating.download,
    routers.label,
    routers.train,
    routers.evaluate,
):
    app.command("eval" if command is routers.evaluate else None)(command)


def main() -> None:
    # JSON is UTF-8, whatever the locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    # Idle OpenMP threads otherwise spin, and take the cores from the model that runs next.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    configure_logs()
    try:
        app()
    except (MemRouterError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
