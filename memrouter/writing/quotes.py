"""The copies of a turn's text: in other memories' contexts, and in the window."""

from collections.abc import Mapping

from memrouter.messages import Context
from memrouter.store.filters import AllOf, In
from memrouter.store.records import TurnRecord, written
from memrouter.store.store import Store, within

# By turn id; None removes the copy.
Replacements = Mapping[str, Context | None]


def replace_quotes(
    store: Store, tenant: str, conversation_id: str, replacements: Replacements
) -> None:
    # A write that loses to another of the same version says nothing, so look again.
    while _replace(store, tenant, conversation_id, replacements) and store.contended:
        pass


def _replace(store: Store, tenant: str, conversation_id: str, replacements: Replacements) -> bool:
    def rewrite(said: Context | None) -> Context | None:
        new = said and replacements.get(said.turn_id, said)
        return said if said and new and written(new) < written(said) else new

    wrote = False
    memories = within(["memory"], tenant=tenant, conversation_id=conversation_id)
    quoting = AllOf([In("context_turn_id", list(replacements)), *memories.conditions])
    for page in store.pages(TurnRecord, quoting):
        revised = [r.revised(context=c) for r in page if (c := rewrite(r.context)) != r.context]
        # One that was erased in the meantime has no vectors, and needs no scrub.
        dense = store.dense_vectors([record.id for record in revised])
        store.put_turns([record for record in revised if record.id in dense], dense)
        wrote |= bool(dense)

    [state] = store.conversations([(tenant, conversation_id)]).values()
    if (window := [rewrite(said) for said in state.window]) != state.window:
        state.window = window
        state.revision += 1
        store.put_conversations([state])
        wrote = True
    return wrote
