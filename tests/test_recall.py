import random

import pytest

from memrouter.retrieval.candidates import Searches
from tests.support.chat import ask, at, change, ids, question, recall, turn


def test_tenants_share_nothing_even_under_one_conversation_id(open_memory):
    mine = [turn(1, "I keep bees.", tenant="a"), turn(3, "The honey is dark.", tenant="a")]
    theirs = [turn(n, f"Bees, bees and honey number {n}.", tenant="b") for n in range(1, 9)]
    alone, shared = open_memory(threshold=0), open_memory(threshold=0)
    for said in mine:
        alone.apply([said])
        shared.apply(theirs)
        shared.apply([said])
    assert len(found := recall(shared, "bees honey", tenant="a")) == 2
    assert found == recall(alone, "bees honey", tenant="a")
    assert recall(shared, "bees") == []


def test_ids_that_join_to_the_same_string_stay_apart(keeper):
    keeper.apply(
        [
            turn(1, "one", tenant="a:b", conversation_id="c"),
            turn(1, "two", tenant="a", conversation_id="b:c"),
        ]
    )
    assert [m.text for m in recall(keeper, "one two", tenant="a:b")] == ["one"]
    assert [m.text for m in recall(keeper, "one two", tenant="a", conversation_ids=["b:c"])] == [
        "two"
    ]


def test_metadata_owns_nothing(keeper):
    metadata = {"tenant": "other", "speaker": "Eve", "kind": "erased"}
    keeper.apply([turn(1, "I keep bees.", metadata=metadata)])
    [memory] = recall(keeper, "bees")
    assert (memory.speaker, memory.metadata) == ("Ana", metadata)
    assert recall(keeper, "bees", tenant="other") == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "123"),
        ({"conversation_ids": ["c", "d"]}, "1234"),
        ({"speakers": ["Ben"]}, "2"),
        ({"speaker_ids": ["U1", "U9"]}, "3"),
        ({"since": at(2)}, "23"),
        ({"until": at(2)}, "12"),
        ({"until": "2024-05-08"}, "123"),
        ({"timestamp": at(1)}, "1"),
        ({"content_types": ["plan"]}, "3"),
        ({"conversation_ids": ["c", "d"], "visible": {"c": {"since": at(3)}}}, "34"),
        ({"visible": {"d": {"since": at(0)}}}, "123"),
    ],
)
def test_filters(keeper, fields, expected):
    keeper.apply(
        [
            turn(1, "I bought a tent last year."),
            turn(2, "I hate camping.", "Ben"),
            turn(3, "I'm going to go camping next Friday.", speaker_id="U1"),
            turn(4, "The tent leaks.", conversation_id="d"),
        ]
    )
    assert "".join(sorted(ids(recall(keeper, "camping", **fields)))) == expected


def test_a_filter_in_utc_matches_a_turn_with_an_offset(keeper):
    keeper.apply([turn(1, "I passed my exam today.", timestamp="2024-03-01T23:30:00-08:00")])
    assert ids(recall(keeper, "exam", since="2024-03-02T07:00Z", until="2024-03-02T08:00Z")) == [
        "1"
    ]
    assert ask(keeper, "When did Ana pass her exam?").answer == "1 March 2024"


def test_a_late_joiner_sees_nothing_of_a_hidden_turn(open_memory):
    answers = []
    for secret in ("Shall we fire Quentin?", "Shall we order pizza?"):
        memory = open_memory(threshold=0)
        memory.apply([turn(1, secret, "Ben"), turn(5, "Yes, on Monday.", reply_to="1")])
        answers.append(ask(memory, "Who will we fire?", visible={"c": {"since": at(3)}}))
    assert ids(answers[0].memories) == ["5"]
    assert "Quentin" not in answers[0].to_json()
    assert (answers[0].answer, answers[0].memories[0].context) == (answers[1].answer, None)


def test_an_edit_is_hidden_from_whoever_left_before_it(keeper):
    keeper.apply([turn(1, "Hello"), turn(2, "Hi", "Ben"), change("edit", 1, text="The code is 77")])
    [memory] = recall(keeper, "code", visible={"c": {"until": at(10)}})
    assert (memory.turn_id, memory.context) == ("2", None)


def test_the_users_turn_comes_before_the_assistants_echoes(keeper):
    echoes = [
        turn(n, "You mentioned that you are allergic to peanuts.", "assistant", role="assistant")
        for n in range(2, 22)
    ]
    keeper.apply([turn(1, "I'm allergic to peanuts, sadly.", "user", role="user"), *echoes])
    answer = ask(keeper, "What am I allergic to?")
    assert (answer.answer, ids(answer.citations), ids(answer.memories)[0]) == (
        "peanuts",
        ["1"],
        "1",
    )


def test_a_date_in_the_question_picks_among_like_turns(keeper):
    keeper.apply(
        turn(month, "I went to a concert.", timestamp=f"2023-{month:02}-10")
        for month in range(1, 13)
    )
    assert ids(recall(keeper, "Which concert did Ana see in August 2023?"))[0] == "8"


def test_the_asker_is_who_i_is(keeper):
    keeper.apply(
        [
            turn(1, "I drive a Volvo.", "Sam", speaker_id="U1"),
            turn(9, "I drive a Fiat.", "Sam", speaker_id="U2"),
        ]
    )
    assert ask(keeper, "What car do I drive?", asker_id="U1").answer == "Volvo"
    assert ask(keeper, "What car do I drive?", asker_id="U2").answer == "Fiat"


@pytest.mark.parametrize("text", ["C:\\new\\table {x} %s </s>", "😀🎉", "", " \n\t", "\x1b[2J\0"])
@pytest.mark.parametrize("asked", ["what is it", "😀", "{question} \\1 (", "When?"])
def test_odd_text_comes_back_unchanged(keeper, text, asked):
    place = "0b9e4c1a-7f0e-4a55-8d3c-2f6d1e9a7b10"
    keeper.apply([turn(1, text, "(\\", conversation_id=place, turn_id=place.upper())])
    answer = ask(keeper, asked, conversation_ids=[place], asker="\\g<9>")
    assert answer.status in ("answered", "not_found")
    assert [(m.turn_id, m.text) for m in answer.memories] == [(place.upper(), text)]


def test_recall_loads_no_reader_and_heeds_the_limit(open_memory):
    memory = open_memory(threshold=0, reader="/no/such/model")
    memory.apply(turn(n, f"I own {n} hats.") for n in range(80))
    assert [len(recall(memory, "hats", **limit)) for limit in ({}, {"limit": 3})] == [60, 3]
    scores = [found.score for found in recall(memory, "hats", limit=80)]
    assert scores == sorted(scores, reverse=True)


def test_each_conversation_keeps_its_own_visible_period_among_equal_ones(keeper):
    chats = ["a", "b", "c", "d"]
    keeper.apply([turn(n, "I keep bees.", conversation_id=c) for c in chats for n in (1, 2, 3)])
    visible = {"a": {"since": at(3)}, "b": {"until": at(1)}, "c": {"since": at(3)}}
    found = recall(keeper, "bees", conversation_ids=chats, visible=visible, rerank=False)
    seen = {memory.conversation_id + memory.turn_id for memory in found}
    assert seen == {"a3", "b1", "c3", "d1", "d2", "d3"}


@pytest.mark.parametrize("text", ["Who keeps bees?", "Does Ana keep bees?", "Does Ben keep bees?"])
def test_searching_ahead_changes_nothing_even_if_it_misses_a_speaker(keeper, text):
    said = [("Ben, I keep bees.", "Ana"), ("Thanks Ben!", "Ana"), ("I prefer goats.", "Ben")]
    keeper.apply([turn(number, *each) for number, each in enumerate(said)])
    [vector] = keeper.models.embedder.questions([text])
    plain, ahead = (Searches(keeper.store, question(text), keeper.settings.timezone) for _ in "ab")
    ahead.anticipate()
    assert ahead.gather(vector) == plain.gather(vector)


def test_two_stores_of_one_log_recall_alike(open_memory):
    """BM25 scores tie at a search's limit, where each store would choose for itself."""
    chance, words = random.Random(1), ["dog", "cat", "tea", "jazz", "oak", "snow", "Rome"]
    turns = [turn(n, " ".join(chance.choices(words, k=chance.randint(1, 12)))) for n in range(400)]
    stores = [open_memory(profile="fast", threshold=0) for _ in range(2)]
    for memory in stores:
        memory.apply(turns)
    for asked in ("dog tea", "jazz oak snow", "cat Rome"):
        first, second = (recall(memory, asked, rerank=False) for memory in stores)
        assert len(first) == 60
        assert first == second
