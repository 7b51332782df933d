"""Question in, memories out, best first."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import tzinfo
from statistics import median

import numpy as np

from memrouter.messages import Question, is_machine
from memrouter.models.embedder import Embedder
from memrouter.models.encoders import CrossEncoder
from memrouter.passages import split_passages
from memrouter.profiles import STATIC_E5
from memrouter.retrieval.access import may_see
from memrouter.retrieval.candidates import Query, Searches
from memrouter.retrieval.found import Found
from memrouter.retrieval.fusion import NEAR, Weights, fuse
from memrouter.retrieval.people import speaks_of, without_address
from memrouter.store import bm25
from memrouter.store.store import Store

RERANKED = 24
# An assistant's turn that repeats this share of a person's words is an echo.
_ECHO_SHARE = 0.5
_HEAD_START_SECONDS = 0.001

_encoders = ThreadPoolExecutor(thread_name_prefix="question")


@dataclass
class Retriever:
    store: Store
    zone: tzinfo
    weights: Weights

    def retrieve(
        self, question: Question, embedder: Embedder, reranker: CrossEncoder | None
    ) -> tuple[Query, list[Found]]:
        """At least as many memories as a reader or the reranker wants, whatever the `limit`."""
        searches = Searches(self.store, question, self.zone)
        vector = self._encode(question, embedder, searches)
        query, candidates = searches.gather(vector)
        if not candidates:
            return query, []
        weights = self.weights.for_static_vectors() if self._static else self.weights
        scores = {
            each.id: (match + weights.speaker * query.names(each.payload), match)
            for each, match in zip(candidates, fuse(query, candidates, weights), strict=True)
        }
        best = sorted(scores, key=lambda id: (-scores[id][0], id))[: max(question.limit, 60)]
        found = self._load(question, {id: scores[id] for id in best})
        if reranker or question.mode == "answer":
            self._choose_passages(query, vector, found)
        if reranker and found:
            self._rerank(query, found, reranker)
        return query, _sources_before_echoes(found)

    @property
    def _static(self) -> bool:
        return self.store.manifest.encoder == STATIC_E5

    def _encode(self, question: Question, embedder: Embedder, searches: Searches) -> list[float]:
        """A transformer takes half of a recall's time, so the store is searched meanwhile."""
        if self._static:
            return embedder.questions([question.question])[0]
        encoding = _encoders.submit(embedder.questions, [question.question])
        # The encoder needs the interpreter until its forward pass has begun.
        if wait([encoding], _HEAD_START_SECONDS).not_done:
            searches.anticipate()
        return encoding.result()[0]

    def _load(self, question: Question, scores: dict[str, tuple[float, float]]) -> list[Found]:
        records = self.store.turns(scores)
        # Tested again, since a turn can be edited or erased between the search and this read.
        current = [
            record
            for id in scores
            if (record := records.get(id))
            and record.kind == "memory"
            and may_see(question, record.conversation_id, record)
        ]
        found = []
        for record in self.store.unforgotten(current):
            if record.context and not may_see(question, record.conversation_id, record.context):
                record.context = None
            found.append(Found(record, *scores[record.id], record.full_text))
        return found

    def _choose_passages(self, query: Query, vector: list[float], found: Sequence[Found]) -> None:
        split = {each: split_passages(each.passage) for each in found}
        long = {each.record.id: each for each, passages in split.items() if len(passages) > 1}
        for id, rows in self.store.dense_vectors(list(long)).items():
            passages = split[long[id]]
            shared = np.array([len(query.terms & bm25.terms(passage)) for passage in passages])
            if len(rows) == len(passages):  # Unless it was edited just now.
                shared = 0.02 * shared + np.array(rows) @ vector
            long[id].passage = passages[int(shared.argmax())]

    def _rerank(self, query: Query, found: list[Found], reranker: CrossEncoder) -> None:
        head = found[:RERANKED]
        # Every turn is put in the mouth of the person asked about. The logit then says how
        # well the words fit, and who said them stays a separate signal.
        subject = query.people[0].name if len(query.people) == 1 else None
        passages = [
            f"{without_address(each.prompted_by, query.speakers)} "
            f"{subject or each.speaker}: {without_address(each.passage, query.speakers)}"
            for each in head
        ]
        logits = reranker.score(query.undated, passages).tolist()
        for each, logit in zip(head, logits, strict=True):
            each.relevance = logit
        for each in found:
            logit = min(logits) if each.relevance is None else each.relevance
            each.score += self.weights.reranker * logit
            # Counted lightly before, so that other speakers' turns reached the reranker.
            each.score += 2 * self.weights.speaker * _concerns(query, each)
        _lift_neighbours(found, self.weights.neighbours)
        found.sort(key=lambda each: -each.score)


def _concerns(query: Query, memory: Found) -> bool:
    """Whether the turn is by someone whom the question names, or speaks of them."""
    return query.names(vars(memory.record)) or any(
        speaks_of(memory.passage, person.name) for person in query.people
    )


def _lift_neighbours(found: list[Found], weight: float) -> None:
    """What a strong match refers to is often said a turn or two away, in other words."""
    typical = median(each.score for each in found[:RERANKED])
    lead = {(e.record.conversation_id, e.record.seq): max(e.score - typical, 0) for e in found}
    for each in found:
        chat, seq = each.record.conversation_id, each.record.seq or 0
        each.score += weight * max(lead.get((chat, seq + step), 0) for step in NEAR)


def _sources_before_echoes(found: list[Found]) -> list[Found]:
    """Lifts a person's turn above an assistant's later repetition of it."""
    machine = {each for each in found if is_machine(each.record.role)}
    if not machine:
        return found
    terms = {each: bm25.terms(each.passage) for each in found}
    for source in (each for each in found if each not in machine and terms[each]):
        echoes = [
            echo.score
            for echo in machine
            if echo.timestamp >= source.timestamp
            and len(terms[source] & terms[echo]) >= _ECHO_SHARE * len(terms[source])
        ]
        source.score = max([source.score, *(score + 0.01 for score in echoes)])
    return sorted(found, key=lambda each: -each.score)
