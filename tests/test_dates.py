from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrouter.answering.kinds import kind_of
from memrouter.retrieval.dates import find_beginnings, find_dates

FRIDAY = date(2023, 6, 9)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("I went yesterday", "8 June 2023"),
        ("the day before yesterday", "7 June 2023"),
        ("see you tomorrow", "10 June 2023"),
        ("three days ago", "6 June 2023"),
        ("a few days ago", "a few days before 9 June 2023"),
        ("last week", "the week before 9 June 2023"),
        ("two weeks ago", "two weeks before 9 June 2023"),
        ("this weekend", "the weekend of 9 June 2023"),
        ("last month", "May 2023"),
        ("in 7 months", "January 2024"),
        ("last year", "2022"),
        ("a few years ago", "a few years before 2023"),
        ("last Friday", "the Friday before 9 June 2023"),
        ("we won on Tuesday", "6 June 2023"),
        ("I'll call on Tuesday", "13 June 2023"),
        ("last summer", "summer 2022"),
        ("it is due on the 3rd", "3 July 2023"),
        ("Friday 15 September", "15 September 2023"),
        ("we met on Dec. 2nd", "2 December 2022"),
        ("in May, 2021", "May 2021"),
        ("next June", "June 2024"),
        ("2020-02-29", "29 February 2020"),
        ("Ich habe gestern ein Fahrrad gekauft", "8 June 2023"),
        ("Ayer compré una bicicleta nueva", "8 June 2023"),
        ("Je suis arrivée il y a 3 jours", "6 June 2023"),
        ("我上周搬家了", "the week before 9 June 2023"),
    ],
)
def test_a_date_is_resolved_at_the_precision_said(text, label):
    assert [mention.span.label for mention in find_dates(text, FRIDAY)] == [label]


@pytest.mark.parametrize(
    "text",
    [
        "I may march in",
        "ask Jan",
        "I sat in the sun",
        "Guten Morgen, ich bin schon hier",
        "31 February",
    ],
)
def test_what_only_looks_like_a_date_is_none(text):
    assert find_dates(text, FRIDAY) == []


def test_a_lasting_state_points_to_its_beginning():
    [mention] = find_beginnings("I've had them for about three years now.", FRIDAY)
    assert mention.span.label == "2020"
    assert find_beginnings("I lived there for three years.", FRIDAY) == []


_WORDS = [
    "last",
    "next",
    "in",
    "99",
    "31st",
    "a few",
    "years",
    "ago",
    "week",
    "feb",
    "May",
    "the",
    "on",
    "Friday",
    "winter",
    "1999",
    "ſept",
    ".",
]


@given(
    st.lists(st.sampled_from(_WORDS), max_size=8), st.dates(date(1900, 1, 1), date(2200, 12, 31))
)
def test_mentions_are_ordered_stretches_that_do_not_overlap(words, today):
    end = 0
    for mention in find_dates(" ".join(words), today):
        assert end <= mention.start < mention.end
        assert mention.span.first <= mention.span.last
        end = mention.end


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ("When did Ana move?", "time"),
        ("In which month is the launch?", "time"),
        ("When Ana moved, who helped her?", "fact"),
        ("How many cats does Ben have?", "count"),
        ("Which cities has Ana visited?", "list"),
        ("What are Ben's hobbies?", "list"),
        ("What has Ana painted?", "list"),
        ("What class does Ana take?", "fact"),
        ("What is Ben's job?", "fact"),
        ("Would Ana enjoy a ski trip?", "inference"),
    ],
)
def test_the_kind_is_told_from_the_question(question, kind):
    assert kind_of(question) == kind
