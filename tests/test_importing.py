"""Chat logs in every format, as people really save them."""

import csv
import gzip
import io
import json
import re
import subprocess
import zipfile
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memrouter.errors import BadRecord, SetupError
from memrouter.formats.chat_log import read_events
from memrouter.formats.entries import ReadOptions
from memrouter.formats.local_dates import settle_order
from memrouter.formats.slack import plain_text
from memrouter.wire import Wire
from tests.support.chat import ROOT
from tests.support.programs import PROGRAM, environment, rows_of, run

HEADER = "conversation_id,turn_id,speaker,text,timestamp\n"
ROWS = [
    dict(zip(HEADER.strip().split(","), cells, strict=True))
    for cells in [
        ("c", "1", "Zoë", 'Hello, "you"; two\nlines', "2024-05-18T21:30:00"),
        ("c", "2", "Ben", "ok", "2024-06-01T09:05:00"),
    ]
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows([rows[0], *map(dict.values, rows)])
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return out.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Events, and a string for each refused row."""
    folder = tmp_path_factory.mktemp("logs")

    def reader(content, name="log", wire=None, **options):
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [
            f"{row.place}: {row.value}" if isinstance(row.value, BadRecord) else row.value
            for row in read_events(folder / name, wire or Wire(), ReadOptions(**options))
        ]

    return reader


def said(events):
    return [(event.speaker, event.text) for event in events]


def ids(events):
    return [(event.conversation_id, event.turn_id) for event in events]


SAME_CHAT = {
    "jsonl": JSONL,
    "jsonl, old Mac": JSONL.replace("\n", "\r"),
    "array": json.dumps(ROWS),
    "indented array": "\n" + json.dumps(ROWS, indent=2),
    "csv": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "title": 'Chat export, "May\n\nsep=,\n' + table(),
    "blank rows": table().replace("\nc,2", "\n\n,,,,\n  \nc,2") + ",,,,\n\n",
    "header as words": table().replace(
        HEADER, " Conversation ID ,Turn-Id,SPEAKER,Text ,Timestamp\n"
    ),
    "other names": table().replace(HEADER, "Channel,Message ID,Author,Message,Date\n"),
    "header again": table(ROWS[:1]) + table(ROWS[1:]),
    "accents apart": table().replace("ë", "e\u0308"),
    "ids as floats": table().replace("c,1,", "c,1.0,"),
    "day first": table()
    .replace("2024-05-18T21:30:00", "18.05.2024 21:30")
    .replace("2024-06-01T09:05:00", "01.06.2024 9:05"),
    "month first": table()
    .replace("2024-05-18T21:30:00", "5/18/24 9:30 PM")
    .replace("2024-06-01T09:05:00", "6/1/24 9:05:00 AM"),
    "month names": table()
    .replace("2024-05-18T21:30:00", '"May 18, 2024 9:30pm"')
    .replace("2024-06-01T09:05:00", "1 Jun 2024 09:05"),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "zip": lambda text: zipped({"a/chat.txt": text, "__MACOSX/a/._chat.txt": "\0"}),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", SAME_CHAT)
def test_every_form_gives_the_clean_result(read, form, saved):
    assert read(SAVED[saved](SAME_CHAT[form])) == [Wire().event(row) for row in ROWS]


@given(st.lists(st.text(st.sampled_from('a ,;"\n\\é{[:'), max_size=12), min_size=1, max_size=4))
def test_no_text_can_break_out_of_its_row(read, texts):
    rows = [ROWS[1] | {"turn_id": n, "text": text} for n, text in enumerate(texts)]
    for content in (table(rows, quoting=csv.QUOTE_ALL), json.dumps(rows)):
        assert [t.text.strip() for t in read(content)] == [text.strip() for text in texts]


@pytest.mark.parametrize("form", ["csv", "array", "whatsapp"])
def test_another_encoding_names_the_option_before_any_row_is_read(read, form):
    forms = {"csv": table(), "array": json.dumps(ROWS, ensure_ascii=False), "whatsapp": ANDROID}
    content = forms[form].encode("cp1252")
    with pytest.raises(SetupError, match="--encoding"):
        read(content)
    assert read(content, encoding="cp1252") == read(forms[form])


def test_in_json_lines_a_bad_row_spoils_no_other(read):
    content = b"# notes\n[]\n" + JSONL.encode("cp1252") + b'{"text": "' + b"x" * 2_000_000 + b'"}\n'
    *refused, good, large = read(content)
    assert [re.search(r"log:(\d)", each)[1] for each in refused] == ["1", "2", "3"]
    assert ("--encoding" in refused[2], good.turn_id, "exceeds" in large) == (True, "2", True)
    assert read("[]\n" + JSONL)[1:] == read(JSONL)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (HEADER + "c,1,Ana,secret,01/02/2024 10:00\n", "log:2: .* ambiguous; set --date-order"),
        (HEADER + "c,1,Ana,secret,Thu 01/02/2024 10:00\n", "log:2: .* ambiguous"),
        (HEADER + "c,1,A,x,13/02/2024\nc,2,A,x,02/13/2024\n", "log:2: .*line 3; set --date-order"),
        ("24/05/13, 10:00 - A: x\n24/05/14, 10:00 - B: y\n", "start with its year; set --date"),
        (HEADER + 'c,1,Ana,"secret,2024-01-02\nc,2,Ana,x,2024-01-02\n', "log:2: not CSV"),
        ("speaker,text,timestamp\nAna,secret,2024-01-02\n", "--conversation"),
        ("conversation,speaker,text,Date,Time\n", "Date and Time could each be timestamp"),
        ("name,note\nAna,secret\n", "no known format"),
        (JSONL.encode("utf-16-le"), "--encoding"),
        (gzip.compress(table().encode())[:-12], "damaged"),
        (zipped({"a.txt": "x"})[:-9], "damaged"),
        (zipped({"Zoe.txt": JSONL}).replace(b"Zoe", "Zoë".encode("cp437")), "names .* unpack it"),
        (zipped({"xl/workbook.xml": "<x/>"}), "as CSV"),
        ('[\n\n{"text": secret}\n]', "not valid JSON near line 3"),
        ('{\n"text": "secret"}', "one line"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_says_why(read, content, named):
    with pytest.raises(SetupError, match=named) as error:
        read(content)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ("c,1,Ana,well, secret,2024-01-02", "more cells than columns"),
        ("c,1.23457E+17,Ana,secret,2024-01-02", "rounded"),
        ("c,1,Ana,secret,45430.5", "ISO 8601"),
        ("c,1,Ana,secret,May 2024", "ISO 8601"),
        ("c,1,Ana,secret,3 May 2024 10:00 CST", "ISO 8601"),
        ("c,1,Ana,secret,18/05/2024 10:00 GMT+1", "ISO 8601"),
        ("c,1,Ana,secret,31/31/2024", "no such date"),
        ("c,1,Ana", "text"),
    ],
)
def test_a_bad_csv_row_is_refused_alone(read, cells, named):
    refused, good = read(f"{HEADER}{cells}\nc,2,Ben,ok,2024-01-02\n")
    assert re.search(f"log:2: .*{named}", refused)
    assert ("secret" not in refused, good.turn_id) == (True, "2")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Sat May 18 2024 21:30:00 GMT+0200", "2024-05-18T21:30:00+02:00"),
        ("Sat May 18 2024 21:30:00 GMT-0400 (Eastern Daylight Time)", "2024-05-18T21:30:00-04:00"),
        ("18 May 2024 21:30 UTC-5", "2024-05-18T21:30:00-05:00"),
        ("Thu 01/02/2024 10:00", "2024-02-01T10:00:00+00:00"),
        ("2024-05-18\xa021:30\xa0UTC", "2024-05-18T21:30:00+00:00"),
        # Its digits also spell 12 January 1701, 01:23.
        ("1701011200123", "2023-11-26T15:06:40.123000+00:00"),
    ],
)
def test_a_csv_timestamp_means_what_its_writer_meant(read, written, meant):
    [turn] = read(f"{HEADER}c,1,Ana,x,{written}\n", date_order="dmy")
    assert turn.timestamp.isoformat() == meant


def test_csv_holds_changes_and_a_typo_cannot_widen_one(read):
    edit, delete, forget, typo, no_tenant = read(
        "Type,tenant,conversation_id,turn_id,text,scope,speker\n"
        "Edit,t,c,1,new,,\ndelete,t,c,1,,,\nforget,t,c,,,conversation,\n"
        "forget,t,c,,,conversation,Ana\ndelete,,c,1,,,\n"
    )
    assert (edit.text, delete.turn_id, forget.scope) == ("new", "1", "conversation")
    assert ("speker" in typo, "tenant" in no_tenant) == (True, True)


def test_options_fill_in_only_what_a_row_lacks(read):
    rows = [
        {"speaker": "A", "text": "x", "turn_id": 1},
        ROWS[0] | {"tenant": "own"},
        {"type": "forget", "scope": "tenant"},
    ]
    events = read(rows, tenant="t", conversation="given")
    assert [(e.tenant, e.conversation_id) for e in events] == [
        ("t", "given"),
        ("own", "c"),
        ("t", None),
    ]
    ambiguous = HEADER + "c,1,Ana,x,01/02/2024 10:00\n"
    [turn] = read(ambiguous, date_order="mdy", wire=Wire(ZoneInfo("Asia/Tokyo")))
    assert turn.timestamp.isoformat() == "2024-01-02T10:00:00+09:00"


@given(st.lists(st.dates(date(2009, 1, 1), date(2040, 1, 1)), min_size=1), st.booleans())
def test_the_date_order_is_never_guessed_wrongly(days, day_first):
    written = [f"{day:%d/%m/%y}" if day_first else f"{day:%m/%d/%y}" for day in days]
    try:
        order = settle_order("log", enumerate(written))
    except SetupError as error:
        assert "year" in str(error) or all(day.day <= 12 for day in days)
    else:
        assert order == ("dmy" if day_first else "mdy") or all(d.day == d.month for d in days)


ANDROID = """\
1/2/24, 09:00 - Messages and calls are end-to-end encrypted.
1/2/24, 09:00 - Zoë changed the subject from "Trip" to "Trip: June"
1/2/24, 21:30 - Zoë: Packing list: boots

[1/2/24, 10:00:00] Cy: pasted from elsewhere
1/2/24, 21:31 - Ben: ok
1/2/24, 21:31 - Ben: ok
1/2/24, 21:32 - Ben: <Medien ausgeschlossen>
1/2/24, 21:33 - Zoë: This message was deleted
1/29/24, 00:05 - Ben: IMG-20240129-WA0001.jpg (file attached)
the summit <This message was edited>
"""
IOS = """\
[02.01.24, 9:00:00\u202fAM] Trip: \u200eMessages and calls are end-to-end encrypted.
[02.01.24, 9:30:07\u202fPM] Zoë: Packing list: boots
[02.01.24, 9:31:02\u202fPM] ~\u202fBen: ok \u200e<This message was edited>
\u200e[02.01.24, 9:32:00\u202fPM] ~\u202fBen: \u200eimage omitted
\u200e[29.01.24, 12:05:00\u202fAM] \u202a+44\xa07700\u202c: the summit \u200e<attached: 1.jpg>
"""


def test_whatsapp_on_android(read):
    turns = read(ANDROID)
    assert said(turns) == [
        ("Zoë", "Packing list: boots\n\n[1/2/24, 10:00:00] Cy: pasted from elsewhere"),
        ("Ben", "ok"),
        ("Ben", "ok"),
        ("Ben", "the summit"),
    ]
    # The last line settles the order of the first.
    assert turns[0].timestamp == datetime(2024, 1, 2, 21, 30, tzinfo=UTC)
    assert len(set(ids(turns))) == 4


def test_no_break_spaces_make_no_new_speaker_and_hide_no_placeholder(read):
    assert read(ANDROID.replace("was deleted", "was\xa0deleted")) == read(ANDROID)
    assert said(read(HEADER + "c,1,Ana\xa0Reis,x,2024-01-02\n")) == [("Ana Reis", "x")]


def test_whatsapp_on_ios(read):
    turns = read(zipped({"_chat.txt": IOS, "shared notes.txt": "x"}))
    assert said(turns) == [
        ("Zoë", "Packing list: boots"),
        ("Ben", "ok"),
        ("+44 7700", "the summit"),
    ]
    assert [f"{t.timestamp:%m-%d %H:%M:%S}" for t in turns] == [
        "01-02 21:30:07",
        "01-02 21:31:02",
        "01-29 00:05:00",
    ]


@pytest.mark.parametrize(
    "stamp",
    [
        "18/5/2024, 9:30 p.\xa0m. -",
        "18.05.24, 9:30 nachm. -",
        "18/05/2024 à 21:30 -",
        "18.5.2024 klo 21.30 -",
        "18-05-2024 21:30 -",
        "2024/5/18 下午9:30 -",
        "2024. 5. 18. 오후 9:30 -",
        "١٨\u200f/٥\u200f/٢٠٢٤، ٩:٣٠ م -",
        "[2024-05-18 21:30:00]",
    ],
)
def test_whatsapp_in_other_locales(read, stamp):
    [turn] = read(f"{stamp} Ana: hi\n")
    assert turn.timestamp == datetime(2024, 5, 18, 21, 30, tzinfo=UTC)


def test_an_unknown_word_for_the_afternoon_is_not_read_as_morning(read):
    [refused] = read("18/5/2024, 9:30 xyz - Ana: hi\n")
    assert "24-hour" in refused


@given(st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["ok", "no"])), max_size=8))
def test_a_longer_whatsapp_export_keeps_the_ids_of_a_shorter(read, later):
    lines = [
        f"1/29/24, 10:00 - {who}: {text}\n" for who, text in [("A", "ok"), ("B", "ok"), *later]
    ]
    whole = ids(read("".join(lines), "WhatsApp Chat (1).txt"))
    assert len(set(whole)) == len(lines)
    for length in range(2, len(lines)):
        assert ids(read("".join(lines[:length]), "_chat.txt")) == whole[:length]


def test_ids_made_from_content_never_change(read):
    """Stores hold them, so another hash would import every chat a second time."""
    assert ids(read(ANDROID))[2] == ("whatsapp-052d4ad4028d", "c2aebbfa8dad689efe2c-2")


def test_two_chats_with_one_file_name_and_one_greeting_stay_apart(read):
    chat = "31/12/24, 23:59 - Ana: Happy new year!\n01/01/25, 00:01 - {}: You too\n"
    one, other = (read(chat.format(name), "_chat.txt") for name in ("Ben", "Cy"))
    assert one[0].conversation_id != other[0].conversation_id
    # Under an id of the user's choice, a renamed contact changes nothing.
    one, other = (read(chat.format(name), conversation="c") for name in ("+44 7700", "Ben"))
    assert ids(one) == ids(other)


def message(id, sender, text, **more):
    fields = {"id": id, "type": "message", "date": "2024-05-18T21:30:00", "text": text}
    return fields | {"from": sender, "from_id": f"user{len(sender or '')}"} | more


TELEGRAM = {
    "name": "Ben",
    "type": "personal_chat",
    "id": 3,
    "messages": [
        {"id": 1, "type": "service", "actor": "Ben", "action": "phone_call", "text": ""},
        message(2, "Ben", "Oslo in June?", date_unixtime="1716060600"),
        message(
            3,
            "Anna",
            ["See ", {"type": "text_link", "text": "this", "href": "https://example.com"}],
            reply_to_message_id=2,
            edited="2024-05-18T21:35:00",
        ),
        message(4, "Ben", "", photo="photos/1.jpg"),
        message(5, None, "", poll={"question": "When?", "answers": [{"text": "June"}]}),
        message(6, "Ben", "liked", edited="2024-05-18T21:35:00", reactions=[{"emoji": "👍"}]),
        ["secret"],
    ],
}


def test_telegram_chat(read):
    first, reply, edit, poll, liked, refused = read(TELEGRAM)
    assert (first.conversation_id, first.speaker_id) == ("telegram-3-4", "user3")
    assert first.timestamp.isoformat() == "2024-05-18T21:30:00+02:00"
    assert (reply.text, reply.reply_to) == ("See this (https://example.com)", "2")
    assert (edit.type, edit.turn_id, edit.timestamp.minute) == ("edit", "3", 35)
    assert (poll.speaker, poll.attachments[0].description) == ("user0", "When? / June")
    assert (liked.text, "message 7" in refused, "secret" in refused) == ("liked", True, False)
    assert read(json.dumps(dict(reversed(TELEGRAM.items())))) == read(TELEGRAM)


def test_telegram_ids_written_as_floats_are_the_same_ids(read):
    assert read(json.loads(json.dumps(TELEGRAM), parse_int=float)) == read(TELEGRAM)


def test_telegram_account(read):
    group = {"messages": [message(2, "Ben", "hi all")], "id": 9, "type": "private_supergroup"}
    # What another person's export holds of their own chat with Ben.
    theirs = TELEGRAM | {"messages": [message(2, "Cyril", "hi")]}
    account = {
        "contacts": {"list": [{"id": 1}]},
        "chats": {"list": [group, {"id": 8, "messages": []}, theirs]},
        "left_chats": {"list": [group | {"id": 10}]},
    }
    assert ids(read(account)) == [("telegram-9", "2"), ("telegram-3-5", "2"), ("telegram-10", "2")]
    with pytest.raises(SetupError, match="would merge"):
        read(account, conversation="c")


def slack_export(*later):
    thread = "1716067800.000100"
    return {
        "users.json": [{"id": "U1", "name": "ana", "profile": {"real_name": "Ana Reis"}}],
        "channels.json": [{"id": "C1", "name": "général"}],
        "dms.json": [{"id": "D1"}],
        "D1/2024-05-18.json": [{"ts": thread, "user": "U9", "text": "My sister lives in Oslo."}],
        "général/2024-05-19.json": [
            {"ts": "1716150000.000010", "user": "U1", "text": "Porto", "thread_ts": thread},
            *later,
        ],
        "général/2024-05-18.json": [
            {"ts": "1716060000.000001", "subtype": "channel_join", "user": "U1", "text": "joined"},
            {"ts": thread, "thread_ts": thread, "user": "U1", "text": "<@U1> Q&amp;A in <#C1>?"},
            {
                "ts": "1716067900.000200",
                "subtype": "bot_message",
                "bot_id": "B1",
                "attachments": [{"fallback": "Build passed"}],
            },
        ],
    }


def test_slack_export(read, tmp_path):
    direct, question, bot, reply = events = read(zipped(slack_export()))
    assert ids(events)[:2] == [("D1", "1716067800.000100"), ("C1", "1716067800.000100")]
    assert (direct.speaker, question.reply_to, reply.reply_to) == ("U9", None, question.turn_id)
    assert said([question]) == [("Ana Reis", "@Ana Reis Q&A in #général?")]
    assert (bot.role, bot.attachments[0].description) == ("assistant", "Build passed")
    assert question.timestamp == datetime(2024, 5, 18, 21, 30, 0, 100, UTC)

    zipfile.ZipFile(io.BytesIO(zipped(slack_export()))).extractall(tmp_path / "export")
    assert [row.value for row in read_events(tmp_path, Wire())] == events
    damaged = read(zipped(slack_export() | {"D1/2024-05-18.json": "[{"}))
    assert ("18.json is not valid JSON" in damaged[0], damaged[1:]) == (True, events[1:])


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<!here> <!subteam^S1|@ops> <@U2|ben>", "@here @ops @ben"),
        ("<https://a.io|docs> <https://a.io>", "docs (https://a.io) https://a.io"),
        ("<http://a.io|a.io> <mailto:b@a.io|b@a.io>", "a.io b@a.io"),
        ("&lt;@U1&gt; &amp;lt;", "<@U1> &lt;"),
    ],
)
def test_slack_markup(markup, text):
    assert plain_text(markup, {"U1": "Ana"}) == text


def test_a_later_export_adds_only_what_is_new_and_applies_its_changes(read, keeper):
    for content in (ANDROID, TELEGRAM | {"messages": TELEGRAM["messages"][:-1]}):
        keeper.apply(read(content))
        before = list(keeper.export())
        keeper.apply(read(content))
        assert list(keeper.export()) == before
    keeper.apply(read(ANDROID + "1/30/24, 08:00 - Zoë: Home again\n"))
    assert [m.text for m in keeper.export() if m.text not in {b.text for b in before}] == [
        "Home again"
    ]
    assert len(list(keeper.export())) == len(before) + 1

    one, two = ({"ts": f"171615010{n}.000000", "user": "U1", "text": "Tuesday"} for n in (1, 2))
    keeper.apply(read(zipped(slack_export(one, two))))
    edited = one | {"text": "Thursday", "edited": {"ts": "1716150200.000000"}}
    keeper.apply(read(zipped(slack_export(edited, two | {"subtype": "tombstone"}))))
    assert [m.text for m in keeper.export(conversation_id="C1") if "day" in m.text] == ["Thursday"]


def test_ingest_reads_a_pipe_and_goes_on_past_a_file_that_it_refuses(tmp_path):
    (tmp_path / "unclear.csv").write_text(HEADER + "c,1,Ana,x,01/02/2024\n")
    result = subprocess.run(
        [PROGRAM, "ingest", "unclear.csv", "-", "--tenant", "t", "--threshold", "0"],
        input=gzip.compress(ANDROID.encode()),
        capture_output=True,
        cwd=tmp_path,
        env=environment(require_tenant=True),
    )
    memories = rows_of(run("export", cwd=tmp_path))
    assert (result.returncode, [m["tenant"] for m in memories]) == (1, ["t"] * 4)
    assert b"--date-order" in result.stderr
    assert f"-: conversation {memories[0]['conversation_id']}" in result.stderr.decode()


def test_the_demo_refuses_a_file_before_it_loads_models(tmp_path):
    result = run("demo", "-", stdin="1/2/24, 10:00 - Ana: hi\n", cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "--date-order" in line) == (1, True)


def test_the_example_in_the_docs(read):
    [example] = re.findall(r"```csv\n(.*?)```", (ROOT / "docs/importing.md").read_text(), re.DOTALL)
    assert [(t.speaker, t.timestamp.month) for t in read(example)] == [("Ana", 5), ("Ben", 6)]
