"""A second writer acts between another's read and its write, as on a shared server."""

from itertools import product

import pytest

from memrouter.generation import Generation
from memrouter.store.inspection import held_text
from tests.support.chat import at, change, forget, turn

EARLIER = [turn(1, "I own a ferret"), turn(2, "I sail", "Ben")]
DELETE, FORGET = change("delete", 1), forget("speaker", speaker="Ana")
REPLY = turn(3, "Cute", "Cy", reply_to="1")


@pytest.fixture
def race(open_memory, monkeypatch):
    """Yields what is held after `fast` ran just before each write of `slow` in turn."""

    def run(slow, fast, crash=False):
        with open_memory(keep_open=False, threshold=0) as memory:
            memory.store.catalog.shared = True
            other = Generation(memory.settings, memory.store)
            other.models = memory.models
            backend = memory.store.backend
            upsert, countdown = backend.upsert, [-1]

            def interrupted(*arguments):
                countdown[0] -= 1
                struck = countdown[0] == 0
                if struck:
                    other.apply(here(fast))
                upsert(*arguments)
                if struck and crash:
                    raise KeyboardInterrupt

            def here(events):
                return [event.model_copy(update={"tenant": f"t{write}"}) for event in events]

            monkeypatch.setattr(backend, "upsert", interrupted)
            for write in range(1, 20):
                memory.apply(here(EARLIER))
                countdown[0] = write
                try:
                    memory.apply(here(slow))
                except KeyboardInterrupt:
                    memory.apply(here(slow))
                if countdown[0] > 0:
                    assert write > 1
                    return
                yield {(copy.held_in, copy.text) for copy in held_text(memory.store, f"t{write}")}

    return run


@pytest.mark.parametrize(("erasure", "crash"), list(product([DELETE, FORGET], [False, True])))
def test_a_reply_does_not_bring_back_what_was_erased_meanwhile(race, erasure, crash):
    for held in race([REPLY], [erasure], crash):
        assert ("memory", "Cute") in held
        assert "ferret" not in str(held)


def test_a_turn_does_not_escape_a_forget_that_swept_past(race):
    for held in race([turn(3, "I own a lizard")], [FORGET]):
        assert held == {("memory", "I sail"), ("window", "I sail")}


@pytest.mark.parametrize("order", [1, -1])
def test_an_edit_and_a_scrub_of_one_memory_both_hold(race, order):
    for held in race(*[[change("edit", 2, text="I row")], [FORGET]][::order]):
        assert held == {("memory", "I row"), ("window", "I row")}


@pytest.mark.parametrize("order", [1, -1])
def test_a_turn_and_its_edit_on_two_partitions_both_hold(race, order):
    for held in race(*[[turn(3, "I ski")], [change("edit", 3, text="I skate")]][::order]):
        assert {text for place, text in held if place in ("memory", "early_edit")} == {
            "I own a ferret",
            "I sail",
            "I skate",
        }
        assert ("memory", "I skate") in held


def test_a_stalled_former_owner_undoes_nothing(race):
    batch = [turn(3, "I ski"), turn(4, "I knit")]
    later = [change("edit", 3, text="I skate", timestamp=at(9)), change("delete", 4), DELETE]
    for held in race(batch, [*batch, *later]):
        assert {text for _, text in held} == {"I sail", "I skate"}
