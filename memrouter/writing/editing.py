"""Edits: the latest wins, in any order of arrival."""

from memrouter.messages import Edit
from memrouter.store.markers import extents_of
from memrouter.store.records import TurnRecord
from memrouter.writing.admission import Admission, as_case
from memrouter.writing.erasure import mend
from memrouter.writing.indexer import index
from memrouter.writing.quotes import replace_quotes


def edit(admission: Admission, event: Edit) -> int:
    changed = _try_edit(admission, event)
    # A write that loses to another of the same version says nothing, so look again.
    while changed and admission.store.contended and _try_edit(admission, event):
        pass
    return int(changed)


def _try_edit(admission: Admission, event: Edit) -> bool:
    store, key = admission.store, (event.tenant, event.conversation_id)
    # Until its turn arrives, nobody knows who may read it, so it is held unsearchable.
    early = TurnRecord(
        kind="early_edit",
        reason="edited",
        version=0,
        tenant=event.tenant,
        conversation_id=event.conversation_id,
        turn_id=event.turn_id,
    )
    record = store.turns([early.id]).get(early.id, early)
    if record.kind == "erased" or record.remember == "never":
        return False
    said = record if record.timestamp else early.revised(timestamp=event.timestamp)
    if store.markers(extents_of(*key, [said])).cover(*key, said):
        return False

    # The text breaks a tie, so that arrival order never does.
    newer = not record.edited_at or (event.timestamp, event.text) > (record.edited_at, record.text)
    if newer:
        record = record.revised(text=event.text, edited_at=event.timestamp)
        if record.kind != "early_edit":
            [verdict] = admission.router.judge([as_case(record, [record.context])])
            admission.settle(record, verdict)
        index(store, admission.embedder, [record])
    if record.kind == "memory":
        replace_quotes(store, *key, {record.turn_id: record.as_context()})
    if store.contended:
        mend(store, [record], [])
    return newer
