"""`demo`: the whole pipeline with nothing to set up."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from memrouter_consumer.cli import options


def demo(
    file: Annotated[
        Path | None,
        Argument(exists=True, dir_okay=False, allow_dash=True, help="A chat log of your own."),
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
    config: options.Config = None,
) -> None:
    """Run the whole pipeline over an in-process broker, on a bundled chat or on a file."""
    settings = options.settings_from(config, profile=profile, threshold=threshold)
    from memrouter_consumer.demo.run import run_demo

    raise Exit(int(run_demo(settings, store, file, question or []) > 0))
