"""`demo`: the whole pipeline with nothing to set up."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from memrouter.formats.entries import ReadOptions
from memrouter_consumer.cli import importing, options


def demo(
    file: Annotated[
        Path | None, Argument(exists=True, allow_dash=True, help=importing.FORMATS)
    ] = None,
    question: Annotated[
        list[str] | None, Option("--question", "-q", help="Ask this of the chat; repeatable.")
    ] = None,
    store: Annotated[
        str | None,
        Option(metavar="DIR|URL", help="Keep the memories here.", show_default="discard"),
    ] = None,
    profile: options.Profile = None,
    threshold: options.Threshold = None,
    conversation: importing.Conversation = None,
    tenant: importing.Tenant = None,
    date_order: importing.Order = None,
    encoding: importing.Encoding = None,
    timezone: options.Timezone = None,
    config: options.Config = None,
) -> None:
    """Run the whole pipeline over an in-process broker, on a bundled chat or on a file."""
    settings = options.settings_from(
        config, profile=profile, threshold=threshold, timezone=timezone
    )
    how = ReadOptions(encoding, date_order, tenant, conversation)
    from memrouter_consumer.demo.run import run_demo

    raise Exit(int(run_demo(settings, store, file, how, question or []) > 0))
