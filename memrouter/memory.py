"""`Memory`: events in, answers out. Files, Kafka and evaluation all go through it."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, Self

import structlog

from memrouter.answering.answerer import answer_from
from memrouter.answering.readers import fetch_reader
from memrouter.errors import MemRouterError, ReaderFailed, locate_crash
from memrouter.messages import (
    Answer,
    Decision,
    Delete,
    Edit,
    Event,
    Forget,
    Problem,
    Question,
    Receipt,
    Remembered,
    Turn,
)
from memrouter.models.lineup import Lineup, new_manifest
from memrouter.retrieval.found import Found
from memrouter.retrieval.fusion import Weights
from memrouter.retrieval.retriever import Retriever
from memrouter.routing.cases import Case
from memrouter.settings import MemorySettings
from memrouter.store import inspection
from memrouter.store.markers import Extent
from memrouter.store.opening import open_store
from memrouter.store.records import turn_point_id
from memrouter.store.store import Store
from memrouter.timestamps import micros
from memrouter.writing import editing, erasure
from memrouter.writing.admission import Admission

log = structlog.get_logger()

# How long a question waits for its `after` turn, unless it has a deadline.
PATIENCE = timedelta(seconds=10)
_HARMLESS = "This sentence checks that the models work."


class Memory:
    """Safe to share between threads. Writes take turns; questions run beside them."""

    def __init__(
        self,
        settings: MemorySettings | None = None,
        *,
        create: bool = True,
        store: Store | None = None,
    ) -> None:
        self.settings = chosen = settings or MemorySettings()
        self.store = store or open_store(chosen, (lambda: new_manifest(chosen)) if create else None)
        try:
            self.models = Lineup(chosen, self.store.manifest)
        except MemRouterError:
            self.close()
            raise
        self.retriever = Retriever(self.store, chosen.timezone, Weights())
        self._writing = threading.Lock()

    def apply(self, events: Iterable[Event]) -> list[Decision | Receipt]:
        """One outcome for each event, in order. Applying an event again changes nothing."""
        outcomes: list[Decision | Receipt] = []
        with self._writing:
            for are_turns, run in groupby(events, lambda event: isinstance(event, Turn)):
                if are_turns:
                    outcomes += self._admission().admit([e for e in run if isinstance(e, Turn)])
                else:
                    outcomes += [self._change(e) for e in run if not isinstance(e, Turn)]
        return outcomes

    def _admission(self) -> Admission:
        models = self.models
        return Admission(self.store, models.router, models.embedder, models.threshold)

    def _change(self, event: Edit | Delete | Forget) -> Receipt:
        if isinstance(event, Edit):
            changed = editing.edit(self._admission(), event)
        elif isinstance(event, Delete):
            changed = erasure.delete(self.store, event)
        else:
            extent = Extent(event.tenant, event.conversation_id, event.speaker, event.speaker_id)
            changed = erasure.forget(self.store, extent, micros(event.timestamp))
        fields = event.model_dump(exclude={"type"})
        return Receipt.model_validate(fields | {"event": event.type, "changed": changed})

    def recall(self, questions: Sequence[Question]) -> list[Answer]:
        """Memories only, whatever each question's `mode`. No reader is loaded."""
        return self.answer([q.model_copy(update={"mode": "recall"}) for q in questions])

    def answer(self, questions: Sequence[Question], *, wait: bool = True) -> list[Answer]:
        """One answer for each question. Without `wait`, an unmet `after` expires at once."""
        asked_at = [datetime.now(UTC)] * len(questions)
        while wait and any(self.must_wait(questions, asked_at)):
            time.sleep(0.05)
        vectors = self.models.embedder.questions([each.question for each in questions])
        if self.concurrency == 1:
            return list(map(self._answer, questions, vectors, self._routed(questions)))
        with ThreadPoolExecutor(self.concurrency) as threads:
            return list(threads.map(self._answer, questions, vectors, self._routed(questions)))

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
                questions, asked_at, self._routed(questions), strict=True
            )
        ]

    def _routed(self, questions: Sequence[Question]) -> list[bool]:
        ids = [
            q.after and turn_point_id(q.tenant, q.after.conversation_id, q.after.turn_id)
            for q in questions
        ]
        known = self.store.turns(id for id in ids if id)
        return [id is None or (id in known and known[id].kind != "early_edit") for id in ids]

    def _answer(self, question: Question, vector: list[float], routed: bool) -> Answer:
        answer = Answer(request_id=question.request_id, tenant=question.tenant, status="expired")
        if not routed or (question.deadline and question.deadline < datetime.now(UTC)):
            return answer
        try:
            reranker = self.models.reranker if question.rerank else None
            query, found = self.retriever.retrieve(question, vector, reranker)
            cited: list[Found] = []
            answer.memories = [each.as_memory() for each in found[: question.limit]]
            if question.mode == "recall":
                answer.status = "recalled"
            else:
                answer.answer, cited = answer_from(query, found, self.models.reader)
                answer.status = "not_found" if answer.answer is None else "answered"
            answer.citations = [each.as_citation() for each in cited]
            # A citation is of no use without its turn, so it is added even past `limit`.
            answer.memories += [e.as_memory() for e in found[question.limit :] if e in cited]
        except ReaderFailed as error:
            answer.status, answer.error = "error", Problem(code="reader_failed", message=str(error))
        except MemRouterError:
            raise
        except Exception as error:
            log.error("question failed", cause=(crash := locate_crash(error)))
            answer.status, answer.error = "error", Problem(code="internal", message=crash)
        return answer

    def export(self, **filters: str | None) -> Iterator[Remembered]:
        """All memories, or those of a `tenant`, `conversation_id`, `speaker` or `speaker_id`."""
        return inspection.export(self.store, **filters)

    def counts(self) -> dict[str, Any]:
        return inspection.counts(self.store)

    def prepare_to_write(self) -> None:
        """Loads and tries the models now, so that a bad setting fails before any turn is taken."""
        self.models.router.judge([Case("Ana", None, _HARMLESS, 0, [], None)])
        self.models.embedder.passages([_HARMLESS])

    def prepare_to_read(self) -> None:
        """The same for searching. The reader loads with the first question that needs it."""
        fetch_reader(self.settings, self.models.profile_name, self.models.runtime)
        self.models.embedder.questions([_HARMLESS])
        if self.models.reranker:
            self.models.reranker.score(_HARMLESS, [_HARMLESS])

    def flush(self) -> None:
        """Makes all that was applied survive a power cut."""
        self.store.backend.flush()

    def close(self) -> None:
        self.store.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
