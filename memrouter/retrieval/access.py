"""What a question may see. Every search and every context passes through here."""

from collections import defaultdict

from memrouter.messages import Context, Question
from memrouter.store.filters import AllOf, AnyOf, Between, Condition, In
from memrouter.store.records import TurnRecord, written
from memrouter.store.store import Store
from memrouter.timestamps import micros


def _bounds(question: Question, conversation_id: str) -> tuple[int | None, int | None]:
    period = (question.visible or {}).get(conversation_id)
    since = period.since if period else None
    ends = [micros(end) for end in (question.timestamp, period and period.until) if end]
    return micros(since) if since else None, min(ends, default=None)


def _visible(question: Question, prefix: str) -> list[Condition]:
    """`prefix` selects whose times are tested: the memory's own or its context's."""

    def during(since: int | None, until: int | None) -> list[Condition]:
        conditions: list[Condition] = []
        if since is not None:
            conditions.append(Between(f"{prefix}time", low=since))
        if until is not None:
            # By the time of the last edit, whose words did not exist before it.
            conditions.append(Between(f"{prefix}written", high=until))
        return conditions

    # Conversations with the same bounds share one condition, which is far quicker to search.
    groups = defaultdict(list)
    for id in question.conversation_ids:
        groups[_bounds(question, id)].append(id)
    if len(groups) == 1:
        return during(*next(iter(groups)))
    parts = [AllOf([In("conversation_id", ids), *during(*span)]) for span, ids in groups.items()]
    return [AnyOf(parts)]


def corpus(store: Store, question: Question) -> AllOf:
    """Where BM25 takes its statistics from. The whole tenant would cost more the larger it grew."""
    return AllOf(store.memories_of(question.tenant, question.conversation_ids))


def searchable_memories(corpus: AllOf, question: Question) -> AllOf:
    conditions = [*corpus.conditions, *_visible(question, "")]
    for key, values in (
        ("speaker", question.speakers),
        ("speaker_id", question.speaker_ids),
        ("content_type", question.content_types),
    ):
        if values:
            conditions.append(In(key, values))
    if question.since or question.until:
        since, until = (micros(t) if t else None for t in (question.since, question.until))
        conditions.append(Between("time", since, until))
    return AllOf(conditions)


def searchable_contexts(memories: AllOf, question: Question) -> AllOf:
    """A hidden turn's words must not even move a score."""
    return AllOf([*memories.conditions, *_visible(question, "context_")])


def may_see(question: Question, conversation_id: str, said: Context | TurnRecord) -> bool:
    assert said.timestamp
    since, until = _bounds(question, conversation_id)
    return (since is None or micros(said.timestamp) >= since) and (
        until is None or written(said) <= until
    )
