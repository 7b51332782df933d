"""One generation of the store with its models. A switch does not move it."""

import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby

import structlog

from memrouter.answering.answerer import answer_from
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
    Turn,
)
from memrouter.models.lineup import Lineup
from memrouter.retrieval.found import Found
from memrouter.retrieval.fusion import Weights
from memrouter.retrieval.retriever import Retriever
from memrouter.settings import MemorySettings
from memrouter.stages import timed
from memrouter.store.records import turn_point_id
from memrouter.store.store import Store
from memrouter.writing.admission import Admission
from memrouter.writing.editing import edit
from memrouter.writing.erasure import erase, erase_everywhere
from memrouter.writing.precedent import Precedent

log = structlog.get_logger()


class Generation:
    def __init__(
        self, settings: MemorySettings, store: Store, replaces: Store | None = None
    ) -> None:
        """With `replaces`, it is being rebuilt from that generation and the log."""
        self.settings, self.store = settings, store
        self.models = Lineup(settings, store.manifest)
        self.retriever = Retriever(store, settings.timezone, Weights())
        self._replaces = replaces
        self._writing = threading.Lock()

    @property
    def precedent(self) -> Precedent | None:
        if self._replaces is None:
            return None
        as_before = self.models.chosen_threshold is self._replaces.manifest.threshold is None
        threshold = None if as_before else self.models.threshold
        return Precedent(self._replaces, self.store.manifest, threshold)

    def apply(self, events: Sequence[Event]) -> list[Decision | Receipt]:
        outcomes: list[Decision | Receipt] = []
        with self._writing:
            for are_turns, run in groupby(events, lambda event: isinstance(event, Turn)):
                if are_turns:
                    outcomes += self._admission().admit([e for e in run if isinstance(e, Turn)])
                else:
                    outcomes += [e.receipt(self._change(e)) for e in run if not isinstance(e, Turn)]
        return outcomes

    def _admission(self) -> Admission:
        models = self.models
        return Admission(
            self.store, models.router, models.embedder, models.threshold, self.precedent
        )

    def _change(self, event: Edit | Delete | Forget) -> int:
        if isinstance(event, Edit):
            return edit(self._admission(), event)
        # The generation in use meets a replayed erasure in its own time.
        return (erase if self._replaces else erase_everywhere)(self.store, event)

    def routed(self, questions: Sequence[Question]) -> list[bool]:
        """For each question, whether its `after` turn has come."""
        ids = [
            q.after and turn_point_id(q.tenant, q.after.conversation_id, q.after.turn_id)
            for q in questions
        ]
        known = self.store.turns(id for id in ids if id)
        return [id is None or (id in known and known[id].kind != "early_edit") for id in ids]

    def answer(self, question: Question) -> Answer:
        answer = Answer(request_id=question.request_id, tenant=question.tenant, status="expired")
        [routed] = self.routed([question])
        if not routed or (question.deadline and question.deadline < datetime.now(UTC)):
            return answer
        try:
            reranker = self.models.reranker if question.rerank else None
            with timed("retrieve"):
                query, found = self.retriever.retrieve(question, self.models.embedder, reranker)
            cited: list[Found] = []
            answer.memories = [each.as_memory() for each in found[: question.limit]]
            if question.mode == "recall":
                answer.status = "recalled"
            else:
                with timed("read"):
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

    def flush(self) -> None:
        # An erasure is written to every generation.
        for store in (self.store, *([] if self._replaces else self.store.others())):
            store.backend.flush()
