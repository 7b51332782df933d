"""A small encoder-decoder (flan-t5) as the reader.

It finds a phrase in a few short passages well, and does little else. So dates,
lists and newer statements are worked out around it, and its words are checked.
"""

import re
from collections.abc import Sequence

from memrouter.answering.attribution import could_concern, is_about_another, subject_of
from memrouter.answering.kinds import Kind, asks_about_present, wants_yes_or_no
from memrouter.answering.reading import NOT_FOUND, Reading, best_support
from memrouter.answering.timing import answer_when
from memrouter.models.generator import Generated, Generator
from memrouter.passages import split_sentences
from memrouter.retrieval.candidates import Query
from memrouter.retrieval.found import Found
from memrouter.retrieval.people import without_address
from memrouter.store import bm25

# The wordings that flan-t5 was tuned on. The second lets it decline, and it does so too readily.
_PLAIN = "Read this and answer the question\n\n{memories}\n\n{question}"
_WARY = '{memories}\n\n{question} (If the question is unanswerable, say "unanswerable")'
_YES_OR_NO = "{memories}\n\nAnswer yes or no: {question}"

# It reads three memories at once, or a few more if they are short. Beyond that it is distracted.
_READ_TOGETHER, _MOST_TOGETHER, _EASY_TOKENS = 3, 6, 150
_READ_APART = 10
# A list draws on memories whose scores are this close to the best.
_LIST_GAP = 7
_ANSWER_TOKENS = 32
# Reranker logits: below the first the wary prompt is used, and below the second nothing fits.
_DOUBTFUL, _UNRELATED = -5.0, -9.0
# The log-probability from which one memory's reading joins a list, or overturns an answer.
_LIKELY, _SURE = -1.2, -0.7

_OWN = re.compile(r"^(?:my|our) ", re.I)
_NUMBER = re.compile(
    r"\d|\b(no|none|once|twice|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|\w+(teen|ty)|dozen|hundred|thousand|few|couple|several)\b",
    re.I,
)
_CHANGE = re.compile(
    r"\b(moved|relocated|switched|changed|now|no longer|instead|quit|correction)\b", re.I
)


def _quote(memory: Found, query: Query) -> str:
    """The memory without its greetings and its questions back, which only distract."""
    prompt = without_address(memory.prompted_by, query.speakers)
    sentences = split_sentences(without_address(memory.passage, query.speakers))

    def is_filler(sentence: str) -> bool:
        exclaims = sentence.endswith("!") and len(sentence.split()) <= 4 and not prompt
        return (exclaims or sentence.endswith("?")) and not bm25.terms(sentence) & query.terms

    text = " ".join([each for each in sentences if not is_filler(each)] or sentences)
    said = f'{memory.speaker} said: "{text}"'
    if prompt and memory.record.context:
        verb = "asked" if prompt.endswith("?") else "said"
        return f'{memory.record.context.speaker} {verb}: "{prompt}" {said}'
    return said


def _is_supported(answer: str, quotes: str) -> bool:
    """False for a name or thing that the model made up."""
    words = bm25.terms(answer)
    return not words or answer.lower() in ("yes", "no") or bool(words & bm25.terms(quotes))


class ExtractiveReader:
    def __init__(self, model: Generator) -> None:
        self._model = model

    def read(self, query: Query, kind: Kind, found: Sequence[Found]) -> Reading:
        logits = [each.relevance for each in found if each.relevance is not None]
        if max(logits, default=0) < _UNRELATED and kind != "inference":
            return NOT_FOUND
        doubtful = max(logits, default=_UNRELATED) < _DOUBTFUL and kind != "inference"
        subject = subject_of(query, found)
        own = [
            each for each in found if not (subject and is_about_another(query, each, subject))
        ] or found

        if kind == "time":
            if doubtful and not any(bm25.terms(m.passage) & query.terms for m in own[:3]):
                return NOT_FOUND
            return answer_when(query, own)
        if kind == "list" and (gathered := self._gather(query, own)).answer:
            return gathered
        template = _YES_OR_NO if wants_yes_or_no(query.text) else _WARY if doubtful else _PLAIN
        reading = self._read_together(query, kind, own, template)
        personal = subject if query.people and kind != "inference" else None
        if personal and not all(could_concern(each, personal) for each in reading.sources):
            return NOT_FOUND
        if kind == "count" and not _NUMBER.search(reading.answer or ""):
            return NOT_FOUND
        if reading.answer and kind in ("fact", "count") and asks_about_present(query.text):
            return self._superseding(query, reading.sources[0], own) or reading
        return reading

    def _ask(self, template: str, query: Query, contexts: Sequence[str]) -> list[Generated | None]:
        prompts = [template.format(memories=each, question=query.undated) for each in contexts]
        return [
            None
            if reply.text.lower() in ("", "unanswerable")
            else reply._replace(text=_OWN.sub("", reply.text))
            for reply in self._model.generate(prompts, _ANSWER_TOKENS)
        ]

    def _read_together(
        self, query: Query, kind: Kind, found: Sequence[Found], template: str
    ) -> Reading:
        shown = list(found[:_MOST_TOGETHER])
        quotes = [_quote(each, query) for each in shown]
        room = self._model.window - self._model.count_tokens(template + query.text)
        while len(shown) > 1 and self._model.count_tokens("\n".join(quotes)) > (
            room if len(shown) <= _READ_TOGETHER else _EASY_TOKENS
        ):
            del shown[-1], quotes[-1]
        [reply] = self._ask(template, query, ["\n".join(quotes)])
        derived = kind in ("count", "inference")
        if reply is None or not (derived or _is_supported(reply.text, " ".join(quotes))):
            return NOT_FOUND
        return Reading(reply.text, [best_support(reply.text, shown)])

    def _read_apart(
        self, query: Query, memories: Sequence[Found], floor: float
    ) -> list[tuple[str, Found]]:
        """What each memory says on its own, where the model is sure of it."""
        quotes = [_quote(each, query) for each in memories]
        asked = bm25.terms(query.text)
        replies = self._ask(_WARY, query, quotes) if quotes else []
        return [
            (reply.text, memory)
            for reply, memory, quote in zip(replies, memories, quotes, strict=True)
            if reply
            and reply.log_probability >= floor
            and bm25.terms(reply.text) - asked
            and _is_supported(reply.text, quote)
        ]

    def _gather(self, query: Query, found: Sequence[Found]) -> Reading:
        close = [e for e in found[:_READ_APART] if e.score >= found[0].score - _LIST_GAP]
        items, sources = [], []
        covered = bm25.terms(query.text)
        for text, memory in self._read_apart(query, close, _LIKELY):
            words = bm25.terms(text)
            if 2 * len(words - covered) >= len(words - bm25.terms(query.text)):
                items.append(text)
                sources.append(memory)
                covered |= words
        return Reading(", ".join(items) or None, sources)

    def _superseding(self, query: Query, source: Found, found: Sequence[Found]) -> Reading | None:
        """The latest statement that announces a change, or that says the very thing asked anew."""

        def updates(sentence: str) -> bool:
            return bool(_CHANGE.search(sentence)) or bool(
                query.terms and query.terms <= bm25.terms(sentence)
            )

        news = {
            each: " ".join(filter(updates, split_sentences(each.passage)))
            for each in found[:5]
            if each.timestamp > source.timestamp and each.record.role == source.record.role
        }
        readings = [
            Reading(text, [memory])
            for text, memory in self._read_apart(query, [e for e in news if news[e]], _SURE)
            if bm25.terms(text) <= bm25.terms(news[memory])
        ]
        return max(readings, key=lambda reading: reading.sources[0].timestamp, default=None)
