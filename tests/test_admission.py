import random
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memrouter.errors import SetupError, Unavailable
from memrouter.wire import Wire
from tests.support.chat import ask, corpus_rows, everything_stored, ids, recall, turn

JUNK = [
    *["ok", "thanks", "Thanks!", "okay", "lol", "👍", "sure", "np", "got it", "cool"],
    *["thank you so much", "haha", "k", "sounds good", "yep", "brb", "hi", "good morning"],
]
BOT_NOISE = [
    "Dana has joined the channel",
    "Please rate this conversation from 1 to 5.",
    "This is an automated message. Do not reply.",
    "Build #4312 passed",
    "Type /help for a list of commands",
    "Sorry, I didn't understand that.",
    "Are you still there?",
]


def test_junk_is_dropped_and_the_allergy_ranks_first(memory):
    noise = [(text, "Ana" if n % 2 else "Ben") for n, text in enumerate(JUNK)]
    lines = (noise + [(text, "bot") for text in BOT_NOISE]) * 2
    lines.insert(23, ("By the way, I'm allergic to penicillin.", "Ana"))
    decisions = memory.apply(turn(n, *line) for n, line in enumerate(lines))
    assert decisions[23].op == "ADD"
    assert sum(decision.op == "ADD" for decision in decisions) <= 1 + 5
    assert ids(recall(memory, "What is Ana allergic to?"))[0] == "23"


@pytest.mark.parametrize(
    ("fact", "word"),
    [
        ("我对花生过敏，吃了会呼吸困难。", "花生"),
        ("Ich bin gegen Erdnüsse allergisch.", "Erdnüsse"),
        ("Моя сестра живёт в Казани", "Казани"),
    ],
)
def test_an_unknown_language_is_kept_and_found(open_memory, fact, word):
    memory = open_memory(threshold=1)
    others = [turn(n, f"I have {n} cousins in Leeds.", remember="always") for n in range(2, 9)]
    decision = memory.apply([turn(1, fact), *others])[0]
    assert (decision.op, decision.reason) == ("ADD", "unknown_language")
    assert ids(recall(memory, word))[0] == "1"
    assert memory.counts()["share_unknown_language"] == 1 / 8


def test_facts_in_twelve_untrained_languages_are_kept(memory):
    rows = corpus_rows("multilingual")
    decisions = memory.apply(map(Wire().event, rows))
    kept = [
        d.op == "ADD" for d, r in zip(decisions, rows, strict=True) if r["label"]["op"] == "ADD"
    ]
    assert sum(kept) / len(kept) >= 0.97


def test_remember_overrides_the_router(memory):
    decisions = memory.apply(
        [
            turn(1, "My PIN is 9911 and I live at 4 Elm Road.", remember="never"),
            turn(2, "ok", remember="always"),
        ]
    )
    assert [(d.op, d.reason) for d in decisions] == [("NOOP", "remember"), ("ADD", "remember")]
    assert "9911" not in everything_stored(memory)


def test_a_rejected_turn_leaves_no_text_once_the_window_has_passed(memory):
    memory.apply([turn(0, "haha wonderful"), *(turn(n, "ok") for n in range(1, 10))])
    assert "wonderful" not in everything_stored(memory)


def test_a_fact_at_the_end_of_a_long_turn_is_kept_and_found(memory):
    filler = "Anyway, how are you? That sounds great, thanks so much for asking. " * 300
    memory.apply([turn(1, filler + "My daughter Ines was born in Porto in 2019.")])
    assert ask(memory, "Where was Ines born?").answer == "Porto"


def test_a_short_reply_is_judged_and_found_with_what_it_answers(memory):
    decisions = memory.apply(
        [
            turn(1, "Which city did you grow up in?", "Ben"),
            turn(2, "lol", "Cy"),
            turn(3, "Lisbon", reply_to="1"),
            turn(4, "I bought a red bicycle on Monday."),
        ]
    )
    [unprompted] = memory.apply([turn(3, "Lisbon", conversation_id="elsewhere")])
    assert (decisions[0].op, decisions[2].op) == ("NOOP", "ADD")
    assert decisions[2].score > unprompted.score
    answer = ask(memory, "Where did Ana grow up?")
    assert (answer.answer, answer.memories[0].context.turn_id) == ("Lisbon", "1")


def test_a_redelivered_turn_is_one_memory_and_the_same_words_later_are_two(keeper):
    first = turn(1, "I ran 5 km.", turn_id=None)
    decisions = keeper.apply([first, first]) + keeper.apply([first])
    assert decisions[0] == decisions[1] == decisions[2]
    assert len(list(keeper.export())) == 1
    keeper.apply([turn(1 + 24 * 60, "I ran 5 km.", turn_id=None)])
    assert len(list(keeper.export())) == 2


def test_another_encoder_of_the_same_width_is_refused(open_memory, tmp_path):
    store = str(tmp_path / "pinned")
    open_memory(keep_open=False, store=store).close()
    with pytest.raises(SetupError, match="rebuild"):
        open_memory(store=store, encoder="sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(SetupError, match="rebuild"):
        open_memory(store=store, profile="multilingual")
    assert open_memory(store=store, threshold=0.9).counts()["turns"] == 0


def sample_conversations():
    rows = corpus_rows("work", 400) + corpus_rows("long-answers", 6)
    chats = [list(chat)[:14] for _, chat in groupby(rows, lambda row: row["conversation_id"])]
    for chat in chats:
        # One reply reaches inside the window, and one behind it.
        chat[-1]["reply_to"], chat[-2]["reply_to"] = chat[1]["turn_id"], chat[-4]["turn_id"]
    return [[Wire().event(row) for row in chat] for chat in chats]


def test_memory_is_the_same_whatever_the_batches_restarts_and_neighbours(open_memory, tmp_path):
    chats = sample_conversations()
    alone = open_memory()
    expected = {
        (d.conversation_id, d.turn_id): d for chat in chats for t in chat for d in alone.apply([t])
    }
    assert {decision.op for decision in expected.values()} == {"ADD", "NOOP"}

    @settings(max_examples=6)
    @given(st.integers(0, 2**32))
    def check(seed):
        chance, store = random.Random(seed), str(tmp_path / f"run-{seed}")
        sources = [iter(chat) for chat in chats]
        order = [source for source, chat in zip(sources, chats, strict=True) for _ in chat]
        log = [next(source) for source in chance.sample(order, len(order))]
        position = 0
        while position < len(log):
            start, position = (
                chance.randint(position // 2, position),
                position + chance.randint(1, 40),
            )
            with open_memory(keep_open=False, store=store) as memory:
                for decision in memory.apply(log[start:position]):
                    assert decision == expected[decision.conversation_id, decision.turn_id]
                exported = list(memory.export())
        assert exported == list(alone.export())

    check()


def test_a_crash_between_points_and_window_is_mended_by_redelivery(open_memory, monkeypatch):
    [chat, *_] = sample_conversations()
    calm, crashed = open_memory(), open_memory()
    calm.apply(chat)

    def fail(states):
        raise Unavailable("down")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(crashed.store, "put_conversations", fail)
        crashed.apply(chat[:9])
    crashed.apply(chat[:4])
    crashed.apply(chat[4:])
    assert everything_stored(crashed) == everything_stored(calm)
