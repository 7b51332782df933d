"""`Memory`: events in, answers out. Files, Kafka and evaluation all go through it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import Any, Self

import structlog

from memrouter.errors import MemRouterError
from memrouter.generation import Generation
from memrouter.messages import Answer, Decision, Event, Problem, Question, Receipt, Remembered
from memrouter.models.lineup import Lineup, following, new_manifest
from memrouter.retrieval.retriever import Retriever
from memrouter.settings import MemorySettings
from memrouter.store import inspection
from memrouter.store.catalog import Pointer
from memrouter.store.opening import open_store
from memrouter.store.store import Store

log = structlog.get_logger()

# How long a question waits for its `after` turn, unless it has a deadline.
PATIENCE = timedelta(seconds=10)
# How old a server's pointer may be. A rebuild announces its switch at least this long before.
FOLLOW_SECONDS = 0.5


class Memory:
    """Safe to share between threads. Writes take turns; questions run beside them.

    It follows a rebuild's switch by itself.
    """

    def __init__(
        self,
        settings: MemorySettings | None = None,
        *,
        create: bool = True,
        store: Store | None = None,
    ) -> None:
        self.settings = chosen = settings or MemorySettings()
        store = store or open_store(chosen, (lambda: new_manifest(chosen)) if create else None)
        try:
            self.generation = Generation(chosen, store)
        except MemRouterError:
            store.close()
            raise
        self._following, self._trusted_until = Lock(), 0.0

    @property
    def store(self) -> Store:
        return self.generation.store

    @property
    def models(self) -> Lineup:
        return self.generation.models

    @property
    def retriever(self) -> Retriever:
        return self.generation.retriever

    def follow(self) -> Pointer:
        """Moves to the generation that is in use now."""
        catalog = self.store.catalog
        with self._following:
            asked_at = time.monotonic()
            pointer = catalog.pointer()
            if (current := pointer.current) != self.store.manifest:
                settings = following(self.settings, current)
                self.generation = Generation(settings, Store(catalog, current))
                log.info("following a switch", generation=current.generation)
            if catalog.shared and not pointer.paused:
                self._trusted_until = asked_at + FOLLOW_SECONDS
        return pointer

    def _current(self) -> Generation:
        if time.monotonic() >= self._trusted_until:
            self.follow()
        return self.generation

    def apply(self, events: Iterable[Event]) -> list[Decision | Receipt]:
        """One outcome for each event, in order. Applying an event again changes nothing."""
        batch, generation = list(events), self._current()
        outcomes = generation.apply(batch)
        # These events are in no log, so a switch during the write would leave them behind.
        if self.follow().current != generation.store.manifest:
            self.apply(batch)
        return outcomes

    def recall(self, questions: Sequence[Question]) -> list[Answer]:
        """Memories only, whatever each question's `mode`. No reader is loaded."""
        return self.answer([q.model_copy(update={"mode": "recall"}) for q in questions])

    def answer(self, questions: Sequence[Question], *, wait: bool = True) -> list[Answer]:
        """One answer for each question. Without `wait`, an unmet `after` expires at once."""
        asked_at = [datetime.now(UTC)] * len(questions)
        while wait and any(self.must_wait(questions, asked_at)):
            time.sleep(0.05)
        if self.concurrency == 1:
            return list(map(self._answer, questions))
        with ThreadPoolExecutor(self.concurrency) as threads:
            return list(threads.map(self._answer, questions))

    def _answer(self, question: Question) -> Answer:
        generation = self._current()
        if question.standby:
            others = generation.store.others()
            if not others:
                problem = Problem(code="bad_request", message="standby: there is none")
                names = {"request_id": question.request_id, "tenant": question.tenant}
                return Answer.model_validate(names | {"status": "error", "error": problem})
            generation = Generation(following(self.settings, others[0].manifest), others[0])
        return generation.answer(question)

    @property
    def concurrency(self) -> int:
        """How many questions are worth answering at once: a local reader fills the machine."""
        return self.settings.reader_concurrency if self.settings.reader_url else 1

    def must_wait(self, questions: Sequence[Question], asked_at: Sequence[datetime]) -> list[bool]:
        """For each question, whether its `after` turn is missing and there is still time."""
        now = datetime.now(UTC)
        return [
            not routed and now < (question.deadline or asked + PATIENCE)
            for question, asked, routed in zip(
                questions, asked_at, self._current().routed(questions), strict=True
            )
        ]

    def export(self, **filters: str | None) -> Iterator[Remembered]:
        """All memories, or those of a `tenant`, `conversation_id`, `speaker` or `speaker_id`."""
        return inspection.export(self._current().store, **filters)

    def counts(self) -> dict[str, Any]:
        return inspection.counts(self._current().store)

    def prepare_to_write(self) -> None:
        """Loads the models now, rather than with the first turn."""
        self.models.prepare_to_write()

    def prepare_to_read(self) -> None:
        """Loads the models for searching now, rather than with the first question."""
        self.models.prepare_to_read()

    def flush(self) -> None:
        """Makes all that was applied survive a power cut."""
        self.generation.flush()

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
