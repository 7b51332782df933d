"""`Memory` against a plain model of its rules, under any order of events, restarts and rebuilds."""

import threading
from dataclasses import dataclass, field
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from memrouter.store.inspection import held_text
from memrouter_consumer.rebuild.orders import Order
from memrouter_consumer.rebuild.steps import Rebuild
from memrouter_consumer.settings import Settings
from tests.support.chat import at, change, forget, recall, turn

PLACES = st.tuples(st.sampled_from(["t1", "t2"]), st.sampled_from(["c1", "c2"]))
KEYS = st.tuples(PLACES, st.integers(0, 3))
SPEAKERS = ["Ana", "Ben"]
MINUTES = st.integers(0, 3)


@dataclass
class Model:
    """Sets, with no notion of order but that a turn's first arrival is the one that counts."""

    turns: dict = field(default_factory=dict)
    edits: dict = field(default_factory=dict)
    deleted: set = field(default_factory=set)
    forgets: list = field(default_factory=list)

    def is_erased(self, key):
        said = self.turns.get(key)
        return key in self.deleted or any(
            said
            and said.timestamp <= event.timestamp
            and all(
                getattr(event, name) in (None, getattr(said, name))
                for name in ("tenant", "conversation_id", "speaker", "speaker_id")
            )
            for event in self.forgets
        )

    def memories(self):
        return {
            key: max(self.edits.get(key, []), default=(0, said.text))[1]
            for key, said in self.turns.items()
            if said.remember != "never" and not self.is_erased(key)
        }


def key_of(row):
    return (row.tenant, row.conversation_id), int(row.turn_id)


def test_memory_follows_its_rules(open_memory, tmp_path):
    numbers = count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.model, self.log = str(tmp_path / f"m{next(numbers)}"), Model(), []
            self.open()

        def open(self):
            self.memory = open_memory(keep_open=False, store=self.folder, threshold=0)

        def teardown(self):
            self.memory.close()

        def apply(self, events):
            self.log += events
            assert len(self.memory.apply(events)) == len(events)

        @rule(
            turns=st.lists(
                st.tuples(
                    KEYS, st.sampled_from(SPEAKERS), MINUTES, st.integers(0, 7), st.booleans()
                ),
                max_size=5,
            )
        )
        def say(self, turns):
            events = [
                turn(
                    number,
                    f"said {next(numbers)}",
                    speaker,
                    tenant=tenant,
                    conversation_id=chat,
                    speaker_id=f"U{speaker}",
                    timestamp=at(minute),
                    remember="never" if roll == 7 else None,
                    reply_to=roll if replies else None,
                )
                for ((tenant, chat), number), speaker, minute, roll, replies in turns
            ]
            for event in events:
                self.model.turns.setdefault(key_of(event), event)
            self.apply(events)

        @rule(key=KEYS, minute=st.integers(4, 6))
        def edit(self, key, minute):
            (tenant, chat), number = key
            text = f"edited {next(numbers)}"
            self.model.edits.setdefault(key, []).append((minute, text))
            place = {"tenant": tenant, "conversation_id": chat}
            self.apply([change("edit", number, text=text, timestamp=at(minute), **place)])

        @rule(key=KEYS)
        def delete(self, key):
            (tenant, chat), number = key
            self.model.deleted.add(key)
            self.apply([change("delete", number, tenant=tenant, conversation_id=chat)])

        @rule(
            place=PLACES,
            narrow=st.booleans(),
            who=st.sampled_from([{}, {"speaker": "Ana"}, {"speaker_id": "UBen"}]),
            minute=MINUTES,
        )
        def forget(self, place, narrow, who, minute):
            scopes = [["tenant", "conversation"], ["speaker", "speaker_in_conversation"]]
            fields = who | ({"conversation_id": place[1]} if narrow else {})
            event = forget(
                scopes[bool(who)][narrow], tenant=place[0], timestamp=at(minute), **fields
            )
            self.model.forgets.append(event)
            self.apply([event])

        @rule(start=st.integers(0, 30))
        def redeliver(self, start):
            self.memory.apply(self.log[start:])

        @rule()
        def restart(self):
            self.memory.close()
            self.open()

        @rule(undo=st.booleans())
        def rebuild(self, undo):
            catalog = self.memory.store.catalog
            order = Order(action="undo" if undo and catalog.pointer().standby else "rebuild")
            chosen = Settings(store=self.folder, threshold=0)
            Rebuild(chosen, catalog, order, lambda *_: None, threading.Event()).run()

        @rule(place=PLACES)
        def search(self, place):
            scope = {"tenant": place[0], "conversation_ids": [place[1]]}
            found = recall(self.memory, "said edited", rerank=False, **scope)
            wanted = [text for key, text in self.model.memories().items() if key[0] == place]
            assert sorted(memory.text for memory in found) == sorted(wanted)

        @invariant()
        def holds_what_it_should_and_nothing_else(self):
            wanted = self.model.memories()
            assert sorted((key_of(m), m.text) for m in self.memory.export()) == sorted(
                wanted.items()
            )
            for copy in held_text(self.memory.store):
                assert not self.model.is_erased(key_of(copy))
                in_use = copy.generation == self.memory.store.manifest.generation
                if in_use and copy.held_in != "early_edit":
                    assert copy.text == wanted[key_of(copy)]

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=30))
