"""`rebuild`: a new generation from the log."""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import Progress
from typer import Option

from memrouter.errors import SetupError, StoreInUse
from memrouter.store.opening import open_store
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import complain
from memrouter_consumer.heap import freeze_heap
from memrouter_consumer.rebuild.orders import Order, Report, hand_over

_MODELS = {"profile", "router", "threshold", "encoder"}


def rebuild(
    hold: Annotated[bool, Option("--hold", help="Build it, but do not switch yet.")] = False,
    switch: Annotated[bool, Option("--switch", help="Switch to the held generation.")] = False,
    undo: Annotated[bool, Option("--undo", help="Go back to the previous generation.")] = False,
    drop: Annotated[bool, Option("--drop", help="Delete the generation not in use.")] = False,
    join: Annotated[bool, Option("--join", help="Help a rebuild that is under way.")] = False,
    no_log: options.NoLog = False,
    store: options.Store = None,
    bootstrap_servers: options.Brokers = None,
    profile: options.Profile = None,
    router: options.Router = None,
    threshold: options.Threshold = None,
    encoder: Annotated[str | None, Option(help="A retrieval encoder: folder or hub id.")] = None,
    config: options.Config = None,
) -> None:
    """Replay the log into a new generation and switch to it, while the workers run."""
    flags = {"hold": hold, "switch": switch, "undo": undo, "drop": drop, "join": join}
    actions = [name for name, given in flags.items() if given] or ["rebuild"]
    if len(actions) > 1:
        raise SetupError(f"--{actions[0]} and --{actions[1]} do not go together")
    settings = options.settings_from(
        config,
        store=store,
        bootstrap_servers=bootstrap_servers,
        profile=profile,
        router=router,
        threshold=threshold,
        encoder=encoder,
    )
    models = settings.model_dump(include=_MODELS, exclude_none=True)
    for name in models.keys() & {"router", "encoder"}:
        # Workers run in other folders.
        if (folder := Path(models[name])).is_dir():
            models[name] = str(folder.resolve())
    order = Order.model_validate({"action": actions[0], "models": models, "log": not no_log})

    with _progress() as report:
        try:
            opened = open_store(settings)
        except StoreInUse:
            assert settings.folder
            complain("The process that holds the store rebuilds it, even if this command stops.")
            result = hand_over(settings.folder, order, report)
        else:
            from memrouter_consumer.rebuild.steps import Rebuild

            freeze_heap()
            with closing(opened):
                result = Rebuild(settings, opened.catalog, order, report, threading.Event()).run()
    print(json.dumps(result))


@contextmanager
def _progress() -> Iterator[Report]:
    """A bar on a terminal; otherwise a line whenever there is news."""
    console = Console(stderr=True)
    shown = ""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def report(step: str, done: int, total: int | None) -> None:
            nonlocal shown
            bar.update(task, description=step, completed=done, total=total)
            line = f"{step}: {done:,} of {total:,}" if total else step
            if line != shown and not console.is_terminal:
                complain(shown := line)

        yield report
