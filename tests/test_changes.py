"""Edits, deletes and forgets."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chat import at, change, everything_stored, forget, ids, recall, turn


def test_the_latest_edit_wins_in_any_order(memory):
    for number, order in enumerate(permutations(range(3))):
        place = {"conversation_id": f"c{number}"}
        events = [
            turn(1, "ok", **place),
            change("edit", 1, text="I have a cat", timestamp=at(5), **place),
            change("edit", 1, text="hm", timestamp=at(9), **place),
        ]
        memory.apply([events[index] for index in order] * 2)
    assert [(m.text, m.timestamp.isoformat()) for m in memory.export()] == [("hm", at(1))] * 6


def test_an_edit_replaces_the_text_everywhere(keeper):
    keeper.apply([turn(1, "I own a ferret"), turn(2, "Nice", "Ben")])
    [receipt] = keeper.apply([change("edit", 1, text="I own a parrot", event_id="e1")])
    assert (receipt.event, receipt.changed, receipt.event_id) == ("edit", 1, "e1")
    assert "ferret" not in everything_stored(keeper)
    assert [m.context and m.context.text for m in keeper.export()] == [None, "I own a parrot"]


@pytest.mark.parametrize("order", [1, -1])
def test_an_edit_does_not_admit_what_may_never_be_remembered(keeper, order):
    keeper.apply([turn(1, "x", remember="never"), change("edit", 1, text="PIN 9911")][::order])
    assert "9911" not in everything_stored(keeper)


def test_a_deleted_turn_leaves_contexts_and_windows_and_does_not_return(keeper):
    chat = [turn(1, "I own a ferret"), turn(2, "Nice", "Ben"), turn(3, "Cute", "Cy", reply_to="1")]
    keeper.apply(chat)
    receipts = keeper.apply([change("delete", 1), change("delete", 1)])
    assert [receipt.changed for receipt in receipts] == [1, 0]
    decisions = keeper.apply([*chat, change("edit", 1, text="a ferret")])
    assert decisions[0].reason == "erased"
    assert "ferret" not in everything_stored(keeper)
    assert sorted(ids(recall(keeper, "ferret"))) == ["2", "3"]


def test_a_forget_reaches_every_page_of_memories(keeper):
    keeper.apply(turn(n, "tulip", timestamp=at(0)) for n in range(2_500))
    [receipt] = keeper.apply([forget("conversation", conversation_id="c")])
    assert receipt.changed == 2_500
    assert "tulip" not in everything_stored(keeper)


_PLACES = [(t, c, s) for t in ("t1", "t2") for c in ("c1", "c2") for s in ("Ana", "Ben")]
_TURNS = [
    turn(n, f"word{n}x", speaker, tenant=tenant, conversation_id=chat, speaker_id=f"U{speaker}")
    for n, (tenant, chat, speaker) in enumerate(_PLACES * 2)
]
_DELETES = [
    change("delete", t.turn_id, tenant=t.tenant, conversation_id=t.conversation_id) for t in _TURNS
]
_FORGETS = [
    forget(scope, tenant="t1", timestamp=at(minute), **fields)
    for minute in (1, 9, 99)
    for scope, fields in [
        ("tenant", {}),
        ("conversation", {"conversation_id": "c1"}),
        ("speaker", {"speaker": "Ana"}),
        ("speaker", {"speaker_id": "UBen"}),
        ("speaker_in_conversation", {"conversation_id": "c2", "speaker": "Ben"}),
    ]
]


def erases(event, said):
    if event.type == "delete":
        return event.turn_id == said.turn_id
    named = ("tenant", "conversation_id", "speaker", "speaker_id")
    return said.timestamp <= event.timestamp and all(
        getattr(event, field) in (None, getattr(said, field)) for field in named
    )


def test_exactly_the_covered_turns_are_gone_in_any_order(open_memory):
    @settings(max_examples=15)
    @given(st.lists(st.sampled_from(_FORGETS + _DELETES[:8]), min_size=1, max_size=3), st.randoms())
    def check(erasures, chance):
        events = [*_TURNS, *_TURNS, *erasures]
        chance.shuffle(events)
        with open_memory(keep_open=False, threshold=0) as memory:
            memory.apply(events)
            stored, exported = everything_stored(memory), set(ids(memory.export()))
        left = {said.turn_id for said in _TURNS if not any(erases(e, said) for e in erasures)}
        assert exported == left
        assert {said.turn_id for said in _TURNS if said.text in stored} == left

    check()
