import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.chat import ask, ids, question, recall, turn


def test_a_fact_is_answered_with_its_source(memory):
    memory.apply(
        [
            turn(1, "I play the cello in a quartet."),
            turn(2, "I work as a radiographer at St Mary's.", "Ben"),
            turn(3, "My sister lives in Oslo."),
        ]
    )
    answer = ask(memory, "Where does Ana's sister live?", limit=1)
    assert (answer.status, answer.answer, ids(answer.citations)) == ("answered", "Oslo", ["3"])


def test_yesterday_is_the_day_before_the_turn_not_before_today(memory):
    memory.apply([turn(1, "I adopted a dog yesterday.", timestamp="2023-05-08T10:00:00Z")])
    assert ask(memory, "When did Ana adopt a dog?").answer == "7 May 2023"
    assert ask(memory, "In which year did Ana adopt a dog?").answer == "2023"


def test_a_list_is_gathered_across_memories_with_no_padding(memory):
    memory.apply(
        [
            turn(1, "I visited Spain in the spring."),
            turn(20, "I visited Japan with my brother.", "Ben"),
            turn(40, "My bike has a flat tyre."),
            turn(60, "Last month I visited Norway."),
            turn(80, "Spain was the best country I ever visited."),
        ]
    )
    answer = ask(memory, "Which countries has Ana visited?")
    assert sorted(answer.answer.split(", ")) == ["Norway", "Spain"]
    assert "60" in ids(answer.citations)
    assert set(ids(answer.citations)) <= {"1", "60", "80"}


@pytest.mark.parametrize("ann_spoke", [False, True])
def test_what_one_speaker_did_is_not_said_of_another(memory, ann_spoke):
    memory.apply([turn(1, "I started a pottery class on Monday.", "Ann")] * ann_spoke)
    memory.apply([turn(2, "Ann, I moved to Rome.", "Cy")])
    assert ask(memory, "Where did Cy move?").answer == "Rome"
    for asked in ("Where did Ann move?", "When did Ann move to Rome?"):
        answer = ask(memory, asked)
        assert (answer.status, answer.answer, answer.citations) == ("not_found", None, [])


def test_what_another_speaker_tells_of_someone_counts(memory):
    memory.apply(
        [turn(1, "I started a pottery class.", "Ann"), turn(2, "I hear Ann moved to Rome.", "Cy")]
    )
    assert ask(memory, "Where did Ann move?").answer == "Rome"


@pytest.mark.parametrize("rerank", [True, False])
@pytest.mark.parametrize(
    "asked", ["What is Ana's blood type?", "When did Ana get married?", "Which films has Ana seen?"]
)
def test_what_was_never_said_is_not_found(memory, asked, rerank):
    assert ask(memory, asked).status == "not_found"
    memory.apply([turn(1, "I bought a kiln yesterday."), turn(2, "My sister lives in Oslo.")])
    assert ask(memory, asked, rerank=rerank).status == "not_found"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("news", ["I moved to Berlin.", "I live in Berlin."])
def test_a_later_statement_supersedes_but_not_before_it_was_made(memory, order, news):
    memory.apply(
        [
            turn(1, "I live in Paris.", timestamp="2024-01-10"),
            turn(2, news, timestamp="2024-06-10"),
        ][::order]
    )
    assert ask(memory, "Where does Ana live?").answer == "Berlin"
    assert ask(memory, "Where does Ana live?", timestamp="2024-02-15").answer == "Paris"


def test_a_question_waits_for_its_turn(memory):
    after = {"conversation_id": "c", "turn_id": "1"}
    writer = threading.Timer(0.3, memory.apply, [[turn(1, "My sister lives in Oslo.")]])
    writer.start()
    deadline = datetime.now(UTC) + timedelta(minutes=5)
    assert (
        ask(memory, "Where does Ana's sister live?", after=after, deadline=deadline).answer
        == "Oslo"
    )
    writer.join()


def test_a_question_expires_at_its_deadline(memory):
    memory.apply([turn(1, "My sister lives in Oslo.")])
    soon = datetime.now(UTC) + timedelta(seconds=0.2)
    unmet = question("Oslo?", after={"conversation_id": "c", "turn_id": "9"}, deadline=soon)
    late = question("Oslo?", deadline="2020-01-01")
    assert [(a.status, a.memories) for a in memory.answer([unmet, late])] == [("expired", [])] * 2


def test_a_local_chat_model_can_be_the_reader(open_memory):
    memory = open_memory(reader="HuggingFaceTB/SmolLM2-135M-Instruct")
    memory.apply([turn(1, "My sister lives in Oslo.")])
    answer = ask(memory, "Where does Ana's sister live?")
    assert "Oslo" in answer.answer
    assert ids(answer.citations) == ["1"]


def test_the_multilingual_profile_finds_a_fact_across_languages(open_memory):
    memory = open_memory(profile="multilingual")
    decisions = memory.apply(
        [
            turn(1, "Ich habe gestern einen Hund adoptiert."),
            turn(20, "Mi hermana trabaja en un hospital de Sevilla."),
            turn(40, "我对花生过敏。"),
            turn(41, "Vielen Dank!", "Ben"),
        ]
    )
    assert [(d.op, d.reason) for d in decisions] == [("ADD", "router")] * 3 + [("NOOP", "router")]
    assert ids(recall(memory, "What is Ana allergic to?"))[0] == "40"
    assert ids(recall(memory, "Où travaille la sœur d'Ana ?"))[0] == "20"
    assert "--reader-url" in ask(memory, "When did Ana adopt a dog?").error.message
