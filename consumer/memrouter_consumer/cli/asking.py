"""`ask`: questions in, answers out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from typer import Argument, Exit, Option

from memrouter.errors import BadRecord, SetupError
from memrouter.messages import Answer, JsonObject, Question
from memrouter.progress import batched
from memrouter.wire import refusal
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import Reading, show_answer
from memrouter_consumer.settings import Settings

Answerer = Callable[[Iterable[Question]], Iterator[Answer]]


def ask(
    question: Annotated[str | None, Argument(help="One question.")] = None,
    conversation: Annotated[
        list[str] | None,
        Option("--conversation", "-c", help="A conversation to search; repeatable."),
    ] = None,
    file: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, allow_dash=True, help="Questions as JSON Lines."),
    ] = None,
    tenant: Annotated[str | None, Option(help="Whose conversations these are.")] = None,
    mode: Annotated[str | None, Option(help="answer, or recall for memories only.")] = None,
    limit: Annotated[int | None, Option(help="Memories to return.", show_default="60")] = None,
    asker: Annotated[str | None, Option(help='Who "I" is.')] = None,
    standby: Annotated[bool, Option("--standby", help="Ask the generation not in use.")] = False,
    as_json: options.AsJson = False,
    store: options.Store = None,
    bootstrap_servers: options.Brokers = None,
    timeout: Annotated[float, Option(help="Seconds to wait for an answer over Kafka.")] = 120,
    profile: options.Profile = None,
    reader: options.Reader = None,
    reader_url: options.ReaderUrl = None,
    config: options.Config = None,
) -> None:
    """Answer from the store; or through Kafka, if brokers are set and --store is not given."""
    if (question is None) == (file is None):
        raise SetupError("give either one question or --file")
    if question is not None and not conversation:
        raise SetupError("name the conversation to search with -c ID")
    settings = options.settings_from(
        config,
        store=store,
        bootstrap_servers=bootstrap_servers,
        profile=profile,
        reader=reader,
        reader_url=reader_url,
    )
    flags = {"conversation_ids": conversation, "tenant": tenant, "mode": mode}
    flags |= {"limit": limit, "asker": asker, "standby": standby or None}  # type: ignore[dict-item]
    given = {key: value for key, value in flags.items() if value is not None}

    def parse(fields: JsonObject) -> Question:
        return settings.wire.question(given | fields)

    through_kafka = bool(bootstrap_servers or (settings.bootstrap_servers and not store))
    if file:
        with _answerer(settings, through_kafka, timeout) as answer_all:
            raise Exit(_answer_file(file, parse, answer_all))
    asked = parse({"request_id": uuid4().hex, "question": question})
    with _answerer(settings, through_kafka, timeout) as answer_all:
        [answer] = answer_all([asked])
    if as_json:
        print(answer.to_json())
    else:
        show_answer(answer)
    raise Exit(int(answer.status == "error"))


@contextmanager
def _answerer(settings: Settings, through_kafka: bool, timeout: float) -> Iterator[Answerer]:
    if through_kafka:
        from memrouter_consumer.client import Client

        with Client(settings, timeout=timeout) as client:
            yield client.answer_all
        return
    from memrouter.memory import Memory

    with Memory(settings, create=False) as memory:
        yield lambda questions: (
            answer
            for some in batched(questions, memory.concurrency)
            for answer in memory.answer(some)
        )


def _answer_file(file: Path, parse: Callable[[JsonObject], Question], answer_all: Answerer) -> bool:
    """Prints the answers in the file's order. True if any row failed."""
    reading = Reading([file], "Answering")
    # Refusals keep their place in line; None holds that of an answer still to come.
    line: deque[Answer | None] = deque()

    def questions() -> Iterator[Question]:
        for row in reading.rows(parse):
            if not isinstance(row.value, BadRecord):
                line.append(None)
                yield row.value
            elif refused := refusal(row.fields, row.value):
                line.append(refused)

    def print_refusals() -> None:
        while line and (refused := line.popleft()):
            print(refused.to_json())

    failed = False
    for answer in answer_all(questions()):
        print_refusals()
        print(answer.to_json(), flush=True)
        failed |= answer.status == "error"
    print_refusals()
    return failed or reading.refused > 0
