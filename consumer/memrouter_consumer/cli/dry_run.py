"""`dry-run`: what a field mapping makes of sample records."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.mapping import Mapper
from memrouter.messages import Decision, Edit, Event, Receipt, Turn, searchable
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import complain, plain, verdict
from memrouter_consumer.settings import Settings
from memrouter_consumer.sources.settings import MappedTopic

if TYPE_CHECKING:
    from memrouter_consumer.sources.sampling import Sample


@dataclass
class _Result:
    sample: "Sample"
    events: list[Event] = field(default_factory=list)
    skipped: str | None = None
    refused: str | None = None
    # One for each event, once they are routed.
    outcomes: list[Decision | Receipt] = field(default_factory=list)


def dry_run(
    file: Annotated[
        Path | None,
        Argument(
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="Sample records as JSON Lines.",
            show_default="the topic's newest",
        ),
    ] = None,
    topic: Annotated[str | None, Option(help="Which of the sources, if there are several.")] = None,
    limit: Annotated[int, Option(min=1, max=10_000, help="Records to show.")] = 50,
    route: Annotated[bool, Option(help="Load the router and show its decisions.")] = True,
    as_json: options.AsJson = False,
    profile: options.Profile = None,
    threshold: options.Threshold = None,
    bootstrap_servers: options.Brokers = None,
    config: options.Config = None,
) -> None:
    """Show how a source's records would be read and routed. Stores and commits nothing."""
    settings = options.settings_from(
        config, profile=profile, threshold=threshold, bootstrap_servers=bootstrap_servers
    )
    from memrouter_consumer.sources import sampling
    from memrouter_consumer.sources.decoding import Decoder

    mapped = _choose(settings, topic)
    mapper = Mapper(mapped, settings.wire)
    samples: Iterable[Sample]
    if file:
        samples = islice(sampling.from_file(file), limit)
    else:
        decoder = Decoder(settings, mapped, mapper.reads)
        samples = sampling.from_topic(settings, mapped.topic, decoder, limit)
    results = [_read(mapper, sample) for sample in samples]
    if route and any(result.events for result in results):
        _route(settings, results)
    for result in results:
        (_show_json if as_json else _show)(result)

    refused = sum(result.refused is not None for result in results)
    read = sum(bool(result.events) for result in results)
    skipped = len(results) - read - refused
    complain(f"{read} read, {skipped} skipped, {refused} refused. Nothing was stored.")
    spread = sampling.spread_conversations((r.sample, e) for r in results for e in r.events)
    if spread:
        complain(
            f"warning: the keys spread conversations over partitions ({'; '.join(spread[:3])}). "
            "Their turns may arrive out of order and be judged in the wrong context; "
            "key the records by conversation."
        )
    elif read and not any(result.sample.keyed for result in results):
        complain("The samples have no keys, so their spread over partitions was not checked.")
    raise Exit(int(refused > 0))


def _choose(settings: Settings, topic: str | None) -> MappedTopic:
    if not settings.sources:
        raise SetupError("the settings have no [[sources]]; name a file that does with --config")
    matching = [source for source in settings.sources if topic in (None, source.topic)]
    if len(matching) != 1:
        raise SetupError(f"set --topic to one of {', '.join(s.topic for s in settings.sources)}")
    return matching[0]


def _read(mapper: Mapper, sample: "Sample") -> _Result:
    if isinstance(sample.record, BadRecord):
        return _Result(sample, refused=str(sample.record))
    try:
        return _Result(sample, *mapper.explain(sample.record, sample.time))
    except BadRecord as error:
        return _Result(sample, refused=str(error))


def _route(settings: Settings, results: Sequence[_Result]) -> None:
    from memrouter.memory import Memory

    with (
        TemporaryDirectory() as scratch,
        Memory(settings.model_copy(update={"store": scratch})) as memory,
    ):
        outcomes = iter(memory.apply([event for result in results for event in result.events]))
    for result in results:
        result.outcomes = list(islice(outcomes, len(result.events)))


def _show_json(result: _Result) -> None:
    fields = {
        "record": result.sample.place,
        "events": [json.loads(event.to_json()) for event in result.events],
        "outcomes": [json.loads(outcome.to_json()) for outcome in result.outcomes],
        "skipped": result.skipped,
        "refused": result.refused,
    }
    print(json.dumps(fields, ensure_ascii=False))


def _show(result: _Result) -> None:
    print(plain(result.sample.place))
    for label, reason in (("skipped", result.skipped), ("refused", result.refused)):
        if reason:
            print(plain(f"  {label:<16}{reason}"))
    for number, event in enumerate(result.events):
        outcome = result.outcomes[number] if result.outcomes else None
        label = verdict(outcome) if isinstance(outcome, Decision) else event.type
        hidden = {"type", "timestamp", "text", "attachments", "metadata"}
        ids = event.model_dump(exclude=hidden, exclude_none=True)
        time = event.timestamp.isoformat(timespec="seconds")
        print(plain(f"  {label:<16}{' '.join(f'{k}={v}' for k, v in ids.items())} {time}"))
        if isinstance(event, Turn | Edit):
            said = searchable(event.text, event.attachments if isinstance(event, Turn) else None)
            print(f"{'':18}{plain(said)[:200]}")
